package engine

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// When the vendor refuses a tool's schema, the engine asks again without it, and says so only in its log.
// This flag and this variable make it log its errors, and nothing else, on its standard error.
const (
	errorLogFlag     = "--debug-to-stderr"
	errorLogVariable = "CLAUDE_CODE_DEBUG_LOG_LEVEL"
)

// logLineBytes is as much of a line as is read.
const logLineBytes = 1024

var (
	logLine       = regexp.MustCompile(`^\d{4}-\S+Z \[ERROR\] `)
	schemaRefused = regexp.MustCompile(`MCP server "([^"]*)" Tool "([^"]*)": the API refused this tool's input schema`)
)

// errorLog is an engine's standard error. It drops the lines of the log, which may quote
// the conversation, and passes on all else, such as the reason for a crash.
type errorLog struct {
	rest io.Writer
	// pipe is our end, and nil until open.
	pipe syscall.RawConn

	mu sync.Mutex // guards the fields below, and orders the reads of the pipe
	// line is the start of the log's line in progress.
	line    []byte
	notices []Notice
}

// open returns the engine's end of a pipe. Our end is read until every copy of that is closed.
func (l *errorLog) open() (*os.File, error) {
	ours, theirs, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	l.pipe, _ = ours.SyscallConn() // It fails only for a nil file.
	go func() {
		defer ours.Close()
		_ = l.pipe.Read(func(fd uintptr) (ended bool) { // The file has no deadline, and only we close it.
			for {
				if n, err := l.readPipe(fd); n <= 0 {
					return !errors.Is(err, syscall.EAGAIN)
				}
			}
		})
	}()
	return theirs, nil
}

// catchUp takes in all that the engine has written so far, which the pipe's reader may be slow to do.
func (l *errorLog) catchUp() {
	if l.pipe != nil {
		_ = l.pipe.Control(func(fd uintptr) { _, _ = l.readPipe(fd) }) // A pipe that has ended was read whole.
	}
}

// readPipe empties the pipe, and doesn't wait.
func (l *errorLog) readPipe(fd uintptr) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	waiting, _ := unix.IoctlGetInt(int(fd), unix.TIOCINQ) // The read says what is wrong, if anything.
	data := make([]byte, waiting+logLineBytes)
	n, err := unix.Read(int(fd), data)
	l.takeLocked(data[:max(n, 0)])
	return n, err
}

func (l *errorLog) takeLocked(p []byte) {
	for part := range bytes.Lines(p) {
		// The engine writes each line of its log at once, so what doesn't start as one isn't.
		if len(l.line) == 0 && !logLine.Match(part) {
			_, _ = l.rest.Write(part) // It is in memory.
			continue
		}
		l.line = append(l.line, part[:min(len(part), logLineBytes-len(l.line))]...)
		if bytes.HasSuffix(part, []byte("\n")) {
			l.noteLocked(l.line)
			l.line = l.line[:0]
		}
	}
}

func (l *errorLog) noteLocked(line []byte) {
	if names := schemaRefused.FindSubmatch(line); names != nil {
		l.notices = append(l.notices, Notice(fmt.Sprintf(
			"the vendor refused the schema of the tool %q of %q, so the model now sees it without its parameters", names[2], names[1])))
	}
}

// tell emits the notices that have not been told yet.
func (l *errorLog) tell(emit func(Output)) {
	l.catchUp()
	l.mu.Lock()
	notices := l.notices
	l.notices = nil
	l.mu.Unlock()
	for _, notice := range notices {
		emit(notice)
	}
}

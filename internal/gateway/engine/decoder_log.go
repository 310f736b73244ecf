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

// When the vendor rejects a tool's schema, the engine retries without the schema, and reports that only in its log.
// This flag and this variable make it log its errors, and nothing else, to standard error.
const (
	errorLogFlag     = "--debug-to-stderr"
	errorLogVariable = "CLAUDE_CODE_DEBUG_LOG_LEVEL"
)

// logLineBytes is how much of each log line is examined.
const logLineBytes = 1024

var (
	logLine       = regexp.MustCompile(`^\d{4}-\S+Z \[ERROR\] `)
	schemaRefused = regexp.MustCompile(`MCP server "([^"]*)" Tool "([^"]*)": the API refused this tool's input schema`)
)

// errorLog reads an engine's standard error. It discards log lines, which may quote the
// conversation, and forwards everything else, such as the reason for a crash.
type errorLog struct {
	rest io.Writer
	// pipe is the read end. It is nil until open has been called.
	pipe syscall.RawConn

	mu sync.Mutex // guards the fields below, and orders the reads of the pipe
	// line holds the start of the log line that is being read.
	line    []byte
	notices []Notice
}

// open creates a pipe and returns the engine's end. A goroutine reads our end until every copy of the engine's is closed.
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

// catchUp reads everything that the engine has written so far, since the background reader may lag.
func (l *errorLog) catchUp() {
	if l.pipe != nil {
		_ = l.pipe.Control(func(fd uintptr) { _, _ = l.readPipe(fd) }) // A pipe that is closed has already been read to its end.
	}
}

// readPipe drains the pipe without blocking.
func (l *errorLog) readPipe(fd uintptr) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	waiting, _ := unix.IoctlGetInt(int(fd), unix.TIOCINQ) // If something is wrong, the read reports it.
	data := make([]byte, waiting+logLineBytes)
	n, err := unix.Read(int(fd), data)
	l.takeLocked(data[:max(n, 0)])
	return n, err
}

func (l *errorLog) takeLocked(p []byte) {
	for part := range bytes.Lines(p) {
		// The engine writes each log line in a single write, so text that lacks the log's prefix is not part of the log.
		if len(l.line) == 0 && !logLine.Match(part) {
			_, _ = l.rest.Write(part) // A write to memory can't fail.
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

// tell emits the notices that have been collected since the last call.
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

package engine

import (
	"bytes"
	"fmt"
	"io"
	"regexp"
	"sync"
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

	// line is the start of the log's line in progress. Only Write uses it.
	line []byte

	mu      sync.Mutex // guards notices
	notices []Notice
}

func (l *errorLog) Write(p []byte) (int, error) {
	for part := range bytes.Lines(p) {
		// The engine writes each line of its log at once, so what doesn't start as one isn't.
		if len(l.line) == 0 && !logLine.Match(part) {
			if _, err := l.rest.Write(part); err != nil {
				return 0, err
			}
			continue
		}
		l.line = append(l.line, part[:min(len(part), logLineBytes-len(l.line))]...)
		if bytes.HasSuffix(part, []byte("\n")) {
			l.read(l.line)
			l.line = l.line[:0]
		}
	}
	return len(p), nil
}

func (l *errorLog) read(line []byte) {
	if names := schemaRefused.FindSubmatch(line); names != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.notices = append(l.notices, Notice(fmt.Sprintf(
			"the vendor refused the schema of the tool %q of %q, so the model now sees it without its parameters", names[2], names[1])))
	}
}

// tell emits the notices that have not been told yet.
func (l *errorLog) tell(emit func(Output)) {
	l.mu.Lock()
	notices := l.notices
	l.notices = nil
	l.mu.Unlock()
	for _, notice := range notices {
		emit(notice)
	}
}

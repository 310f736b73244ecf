// Package logging makes the structured log that subgate's services write.
package logging

import (
	"bytes"
	"io"
	"log/slog"
	"os"
)

// New returns a log on standard error, with one line for each record.
// Under the journal, which adds the time itself, the level becomes the line's priority.
func New() *slog.Logger {
	if os.Getenv("JOURNAL_STREAM") == "" {
		return slog.New(slog.NewTextHandler(os.Stderr, nil))
	}
	return newJournal(os.Stderr)
}

func newJournal(w io.Writer) *slog.Logger {
	dropTime := func(groups []string, attr slog.Attr) slog.Attr {
		if attr.Key == slog.TimeKey && len(groups) == 0 {
			return slog.Attr{}
		}
		return attr
	}
	return slog.New(slog.NewTextHandler(journalWriter{w}, &slog.HandlerOptions{ReplaceAttr: dropTime}))
}

// priorities are those of sd-daemon(3).
var priorities = map[string]string{"level=DEBUG": "<7>", "level=INFO": "<6>", "level=WARN": "<4>", "level=ERROR": "<3>"}

type journalWriter struct{ io.Writer }

func (w journalWriter) Write(line []byte) (int, error) {
	level, rest, _ := bytes.Cut(line, []byte(" "))
	_, err := w.Writer.Write(append([]byte(priorities[string(level)]), rest...))
	return len(line), err
}

// Package logging creates the structured logger of subgate's services.
package logging

import (
	"bytes"
	"io"
	"log/slog"
	"os"
)

// New returns a logger that writes one line per record to standard error. Under the systemd journal, which
// adds its own timestamps, it omits the time and turns the level into the line's priority.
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

// priorities maps each level to its prefix in sd-daemon(3).
var priorities = map[string]string{"level=DEBUG": "<7>", "level=INFO": "<6>", "level=WARN": "<4>", "level=ERROR": "<3>"}

type journalWriter struct{ io.Writer }

func (w journalWriter) Write(line []byte) (int, error) {
	level, rest, _ := bytes.Cut(line, []byte(" "))
	_, err := w.Writer.Write(append([]byte(priorities[string(level)]), rest...))
	return len(line), err
}

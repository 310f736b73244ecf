package transcripts

import (
	"bufio"
	"errors"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/google/uuid"
	"golang.org/x/sys/unix"

	"github.com/subgate/subgate/internal/gateway/engine"
	"github.com/subgate/subgate/internal/gateway/history"
)

// Writer writes one run's file, in the background so that no answer waits for the disk.
// Its methods may be called from several goroutines, but none after Close. A nil Writer keeps nothing.
type Writer struct {
	store *Store
	head  head
	jobs  chan func()
	done  sync.WaitGroup

	// The rest belongs to the writer's goroutine.
	codec   codec
	file    *os.File
	lines   *bufio.Writer
	bytes   int64
	entries int
	err     error
}

// Create starts the file of a run that goes on from past. It returns nil if the store keeps nothing.
func (s *Store) Create(request *Request, past *Past, engineVersion string) *Writer {
	if !s.keeps() {
		return nil
	}
	const backlog = 256
	id := strings.ReplaceAll(uuid.Must(uuid.NewV7()).String(), "-", "")
	w := &Writer{store: s, codec: codec{mask: newMask(request.Secrets)}, jobs: make(chan func(), backlog), head: head{
		Version: formatVersion, File: path.Join(request.Folder(), nameFor(request.History.End(), id, past.From.fileID()).String()),
		EngineVersion: engineVersion, Engine: request.Engine, Binding: request.Binding,
		From: past.From, Request: request.History.End(), Earlier: past.Earlier,
	}}
	w.done.Go(func() {
		w.err = w.open()
		w.write(record{Head: &w.head})
		for job := range w.jobs {
			job()
			if len(w.jobs) == 0 {
				w.flush()
			}
		}
	})
	return w
}

func (w *Writer) path() string { return filepath.Join(w.store.root, w.head.File) }

func (w *Writer) open() (err error) {
	// A sweep may remove the folder while it is still empty.
	for range 2 {
		if err = os.MkdirAll(filepath.Dir(w.path()), 0o700); err != nil {
			return err
		}
		if w.file, err = os.OpenFile(w.path(), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err == nil {
			w.lines = bufio.NewWriter(w.file)
			return unix.Flock(int(w.file.Fd()), unix.LOCK_EX)
		}
	}
	return err
}

func (w *Writer) write(r record) {
	if w.err != nil {
		return
	}
	line, err := w.codec.encode(r)
	if w.bytes += int64(len(line)); w.bytes > w.store.config.MaxBytes {
		err = errors.New("one run's transcript is larger than GATEWAY_KEEP_MIB")
	}
	if w.err = err; err == nil {
		_, w.err = w.lines.Write(line)
	}
}

func (w *Writer) flush() {
	if w.err == nil {
		w.err = w.lines.Flush()
	}
}

// Add keeps entries of the engine's transcript.
func (w *Writer) Add(entries []engine.Entry) {
	if w == nil {
		return
	}
	w.jobs <- func() {
		for i := range entries {
			if entries[i].Kind == engine.EntryGap {
				w.err = errors.New("the engine's transcript has a form that this version of subgate can't read")
			}
			w.write(record{Entry: &entries[i]})
		}
		w.entries += len(entries)
	}
}

// Note keeps a part of the answer. The engine tells of its transcript up to 100 ms late, and
// so these are all that a killed gateway has of the last tool calls.
func (w *Writer) Note(part history.Part) {
	if w != nil {
		w.jobs <- func() { w.write(record{Part: &part}) }
	}
}

// Sync reports whether all that the writer has been given is in its file.
func (w *Writer) Sync() bool {
	if w == nil {
		return false
	}
	written := make(chan bool)
	w.jobs <- func() {
		w.flush()
		written <- w.err == nil
	}
	return <-written
}

// Close ends the file, and returns the point at its end, or the zero Point if it isn't kept.
func (w *Writer) Close(answer *history.Answer, ending Ending) Point {
	if w == nil {
		return Point{}
	}
	w.jobs <- func() {
		w.write(record{End: ending})
		if w.flush(); w.err == nil {
			_ = w.file.Chmod(closedMode) // Not every file system has modes.
		}
	}
	w.wait()
	w.store.report(w.err)
	// No request goes on from a run that was cut short before any tool call, and the many of an outage would hide one that made some.
	idle := ending == CutShort && !slices.ContainsFunc(answer.Steps(), func(step history.Step) bool { return len(step.Calls()) > 0 })
	if w.err != nil || idle {
		_ = os.Remove(w.path()) // If it can't be removed either, it reads as a run that was cut short.
		return Point{}
	}
	end := Point{File: w.head.File, Entries: w.entries, HostLacksResults: w.head.From.HostLacksResults || answer.HostLacksResults()}
	if !end.HostLacksResults {
		w.store.expireWithCache(end.File)
		// A run that was cut short was kept for longer, in case its host would not echo the results.
		if path.Dir(w.head.From.File) == path.Dir(end.File) {
			w.store.expireWithCache(w.head.From.File)
		}
	}
	w.store.grew(w.bytes)
	return end
}

// Discard removes the file of a run that never began.
func (w *Writer) Discard() {
	if w != nil {
		w.wait()
		_ = os.Remove(w.path()) // It has no step, so no request would build on it.
	}
}

func (w *Writer) wait() {
	close(w.jobs)
	w.done.Wait()
	w.flush()
	if w.file != nil {
		w.err = errors.Join(w.err, w.file.Close())
	}
}

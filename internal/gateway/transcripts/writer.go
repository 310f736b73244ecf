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

// Writer writes one run's file in the background, so that an answer never waits for the disk. Its methods may
// be called from several goroutines, but not after Close. A nil Writer stores nothing.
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

// Create starts the file of a run that continues from past. It returns nil if the store is disabled.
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
		w.write(fileLine{Head: &w.head})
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
	// A sweep may remove the folder while it is still empty, so there are two attempts.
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

func (w *Writer) write(r fileLine) {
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

// Add stores entries of the engine's transcript.
func (w *Writer) Add(entries []engine.Entry) {
	if w == nil {
		return
	}
	w.jobs <- func() {
		for i := range entries {
			if entries[i].Kind == engine.EntryGap {
				w.err = errors.New("the engine's transcript has a form that this version of subgate can't read")
			}
			w.write(fileLine{Entry: &entries[i]})
		}
		w.entries += len(entries)
	}
}

// Note stores a part of the answer. The engine reports its transcript up to 100 ms late, so
// after a kill these parts are the only record of the last tool calls.
func (w *Writer) Note(part history.Part) {
	if w != nil {
		w.jobs <- func() { w.write(fileLine{Part: &part}) }
	}
}

// Sync waits for pending writes, and reports whether all of them reached the file.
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

// Close finishes the file, and returns the position of its end. It returns the zero Point if the file was not stored.
func (w *Writer) Close(answer *history.Answer, ending Ending) Point {
	if w == nil {
		return Point{}
	}
	w.jobs <- func() {
		w.write(fileLine{End: ending})
		if w.flush(); w.err == nil {
			_ = w.file.Chmod(closedMode) // Not every file system supports modes.
		}
	}
	w.wait()
	w.store.report(w.err)
	// No request resumes a run that was interrupted before any tool call. An outage
	// produces many such runs, which would hide one that did make calls.
	idle := ending == CutShort && !slices.ContainsFunc(answer.Steps(), func(step history.Step) bool { return len(step.Calls()) > 0 })
	if w.err != nil || idle {
		_ = os.Remove(w.path()) // A file that can't be removed is read as an interrupted run.
		return Point{}
	}
	end := Point{File: w.head.File, Entries: w.entries, HostLacksResults: w.head.From.HostLacksResults || answer.HostLacksResults()}
	if !end.HostLacksResults {
		w.store.expireWithCache(end.File)
		// An interrupted run was stored for longer, in case its host didn't echo the results.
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
		_ = os.Remove(w.path()) // The file has no steps, so no request would build on it anyway.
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

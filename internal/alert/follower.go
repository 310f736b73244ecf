package alert

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/printable"
	"github.com/subgate/subgate/internal/statefile"
)

const (
	// lookahead is how soon a reminder must be due for its session to be kept. The whole file is read again that often.
	lookahead = 30 * time.Minute
	// maxKeptBytes bounds what is kept of one agenda. It is room for thousands of sessions with held or failed work.
	maxKeptBytes = 4 << 20
	// maxWorkNames is how many pieces of work are named for one session.
	maxWorkNames = 3
)

// follower follows a home's agenda, and keeps only the parts from which a condition can arise.
type follower struct {
	home string
	uid  *int

	reader *statefile.Reader[agenda.Entry]
	// started is when reader was made.
	started time.Time
	kept    map[string]keptEntry
	// size is the sum of the sizes of the kept entries.
	size int
	// err is the first damage or excess in the file. It lasts until the file is read from its start again.
	err error
}

type keptEntry struct {
	agenda.Entry
	size int
}

// read fills in what the agenda says. After an error, that is whatever could be read.
func (f *follower) read(dsh *DSH) error {
	// The wall clock is used because reminders follow it, also across a suspend.
	if now := time.Now().Round(0); f.reader == nil || now.Sub(f.started).Abs() > lookahead {
		f.reader, f.started = agenda.File.NewReader(f.home), now
		f.reader.Owner = f.uid
	}
	switch err := f.reader.Read(f.reset, f.visit); {
	case errors.Is(err, statefile.ErrDamaged) && f.reader.Version() > 0:
		f.err = cmp.Or(f.err, err)
	case errors.Is(err, fs.ErrNotExist):
		f.reader = nil
		return err
	case err != nil:
		return err
	}
	dsh.Written, dsh.IsEarlierRelease = f.reader.Modified, f.reader.Version() < agenda.File.Version
	for _, key := range slices.Sorted(maps.Keys(f.kept)) {
		if entry := f.kept[key]; entry.Problem != nil {
			dsh.Problems = append(dsh.Problems, *entry.Problem)
		} else if dsh.Sessions = append(dsh.Sessions, *entry.Session); !dsh.Running {
			dsh.Sessions[len(dsh.Sessions)-1].EndTurn()
		}
	}
	return f.err
}

func (f *follower) reset() { f.kept, f.size, f.err = map[string]keptEntry{}, 0, nil }

func (f *follower) visit(key string, entry *agenda.Entry) {
	f.size -= f.kept[key].size
	delete(f.kept, key)
	kept := keptEntry{size: len(key)}
	switch {
	case entry == nil:
		return
	case entry.Problem != nil:
		kept.Problem = entry.Problem
		kept.shorten(maxIDRunes, &kept.Problem.Kind)
		kept.shorten(maxReasonRunes, &kept.Problem.Text, &kept.Problem.Advice)
	case entry.Session != nil && matters(entry.Session, f.started.Add(lookahead)):
		kept.keepSession(entry.Session)
	default:
		return
	}
	if f.size+kept.size > maxKeptBytes {
		f.err = fmt.Errorf("the agenda in %s lists more work than can be watched", f.home)
		return
	}
	f.kept[key] = kept
	f.size += kept.size
}

// matters reports whether a condition can arise from a session before the horizon, unless the session changes.
func matters(s *agenda.Session, horizon time.Time) bool {
	return s.Hold != nil || s.Busy || s.Question != nil || len(s.Failures) > 0 || s.Goal != nil && s.Goal.Running ||
		slices.ContainsFunc(s.Reminders, func(r agenda.Reminder) bool { return r.Due.Before(horizon) })
}

// keepSession keeps as much of a session as an alert can show.
func (k *keptEntry) keepSession(s *agenda.Session) {
	const sessionBytes = 300
	k.Session, k.size, s.Counts = s, k.size+sessionBytes, nil
	k.shorten(maxIDRunes, &s.ID)
	k.shorten(maxTitleRunes, &s.Title)
	slices.SortFunc(s.Reminders, func(a, b agenda.Reminder) int { return a.Due.Compare(b.Due) })
	s.Reminders = firstFew(s.Reminders)
	for r := range pointers(s.Reminders) {
		k.shorten(maxTitleRunes, &r.ID, &r.Text, &r.Repeats)
	}
	for f := range pointers(s.Failures) {
		k.shorten(maxDetailRunes, &f.ID, &f.Why, &f.Advice)
		k.shortenWork(&f.Work)
	}
	if h := s.Hold; h != nil {
		k.shorten(maxDetailRunes, &h.Reason, &h.Why)
		k.shortenWork(&h.Work)
	}
	if g := s.Goal; g != nil {
		k.shorten(maxTitleRunes, &g.Text, &g.State)
	}
	if t := s.Turn; t != nil {
		k.shorten(maxTitleRunes, &t.Cause, &t.Tool)
	}
	if q := s.Question; q != nil {
		k.shorten(maxTitleRunes, &q.About)
	}
}

func (k *keptEntry) shortenWork(work *[]string) {
	*work = firstFew(*work)
	k.shorten(maxDetailRunes, slices.Collect(pointers(*work))...)
}

// shorten cuts texts, and counts their size together with that of the structure around them.
func (k *keptEntry) shorten(limit int, texts ...*string) {
	const overhead = 32
	for _, text := range texts {
		*text = printable.Excerpt(*text, limit)
		k.size += overhead + len(*text)
	}
}

// firstFew returns a copy of the start of a list, so that the rest can be freed.
func firstFew[T any](list []T) []T { return append([]T(nil), list[:min(len(list), maxWorkNames)]...) }

func pointers[T any](list []T) iter.Seq[*T] {
	return func(yield func(*T) bool) {
		for i := range list {
			if !yield(&list[i]) {
				return
			}
		}
	}
}

// Package ledger records what each model call cost, and sums it up. It holds no word of a conversation.
//
// The ledger is a folder with a file for each of the machine's calendar days. Lines are only
// appended, each in one write, so a kill loses nothing and several gateways can share the folder.
package ledger

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	keptDays   = 400
	fileSuffix = ".tsv"
	// maxUnsaved bounds the records that wait in memory for a full or read-only folder.
	maxUnsaved = 20_000
	// maxLine is far above the longest record, whose labels are bounded.
	maxLine = 64 << 10
)

// Payer says how a gateway pays. Gateways that share a ledger and pay alike share the day's spending.
type Payer string

// The payers.
const (
	Plan   Payer = "plan"
	APIKey Payer = "api-key"
)

// Ledger is one gateway's use of a ledger's folder. If the folder can't be
// written, records wait in memory, still count, and are written when it can.
type Ledger struct {
	dir   string
	payer Payer
	now   func() time.Time

	mu          sync.Mutex // guards the rest, and orders this gateway's writes
	open        dayFile
	unsaved     []unsavedRecord // oldest first
	unsavedCost map[string]dayCost
	problem     error
}

// dayFile is what has been read of one day's file.
type dayFile struct {
	day  string
	read int64 // the length of the whole lines
	torn bool  // an unfinished line follows them
	cost dayCost
}

type unsavedRecord struct {
	day  string
	line []byte
	cost dayCost
}

type dayCost struct{ all, unattended nanoUSD }

func costOf(cost nanoUSD, attended bool) dayCost {
	if attended {
		return dayCost{all: cost}
	}
	return dayCost{all: cost, unattended: cost}
}

func (c dayCost) plus(sign int64, more dayCost) dayCost {
	return dayCost{c.all + sign*more.all, c.unattended + sign*more.unattended}
}

// Open returns the ledger in dir, which it creates for its owner alone. now gives local time.
func Open(dir string, payer Payer, now func() time.Time) *Ledger {
	l := &Ledger{dir: dir, payer: payer, now: now, unsavedCost: map[string]dayCost{}}
	l.problem = l.saveLocked()
	return l
}

// Today returns the dollars spent in this calendar day, and the part that wasn't [Attended].
func (l *Ledger) Today() (all, unattended float64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	day := dayOf(l.now())
	l.catchUpLocked(day)
	cost := l.open.cost.plus(1, l.unsavedCost[day])
	return toUSD(cost.all), toUSD(cost.unattended)
}

// Flush tries again to write what couldn't be written, and returns the reason if it still can't.
func (l *Ledger) Flush() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.problem != nil {
		l.problem = l.saveLocked()
	}
	return l.problem
}

func (l *Ledger) append(text [textFields]string, sum amount) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.now()
	text[fieldVersion], text[fieldTime], text[fieldPayer] = version, now.Format(timeLayout), string(l.payer)
	record := unsavedRecord{dayOf(now), format(text, sum), costOf(sum.cost, text[fieldAudience] == string(Attended))}
	l.unsavedCost[record.day] = l.unsavedCost[record.day].plus(1, record.cost)
	if len(l.unsaved) < maxUnsaved {
		l.unsaved = append(l.unsaved, record)
	}
	l.problem = l.saveLocked()
}

// saveLocked writes the unsaved records. If there are none, it finds out whether it could.
func (l *Ledger) saveLocked() error {
	if len(l.unsaved) == 0 {
		return l.writeLocked(dayOf(l.now()), nil)
	}
	for len(l.unsaved) > 0 {
		record := l.unsaved[0]
		if err := l.writeLocked(record.day, record.line); err != nil {
			return err
		}
		l.unsaved = l.unsaved[1:]
		l.unsavedCost[record.day] = l.unsavedCost[record.day].plus(-1, record.cost)
	}
	l.unsaved = nil
	return nil
}

func (l *Ledger) writeLocked(day string, line []byte) error {
	if l.catchUpLocked(day); l.open.torn {
		line = append([]byte(tornEnd), line...)
	}
	if err := os.MkdirAll(l.dir, 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(l.path(day), os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(line)
	return errors.Join(err, file.Close())
}

// catchUpLocked reads the lines that any gateway has added to a day's file since it last looked.
// It reports no error, since the next write meets the same one.
func (l *Ledger) catchUpLocked(day string) {
	if l.open.day != day {
		l.open = dayFile{day: day}
		l.prune(day)
	}
	file, err := os.Open(l.path(day))
	if err != nil {
		return
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || info.Size() == l.open.read {
		return
	}
	if info.Size() < l.open.read { // Someone has removed or cut the file.
		l.open.read = 0
	}
	rest := info.Size() - l.open.read
	whole, _, _ := scan(bufio.NewReaderSize(io.NewSectionReader(file, l.open.read, rest), int(min(rest+1, maxLine))), func(r *record) {
		if r.is(fieldPayer, string(l.payer)) {
			l.open.cost = l.open.cost.plus(1, costOf(r.cost, r.is(fieldAudience, string(Attended))))
		}
	})
	l.open.read, l.open.torn = l.open.read+whole, whole < rest
}

// scan gives each record to use. It returns the length of the whole lines, and how many of them are damaged.
func scan(lines *bufio.Reader, use func(*record)) (whole, damaged int64, err error) {
	var r record
	for long := int64(0); ; {
		line, err := lines.ReadSlice('\n')
		switch {
		case errors.Is(err, bufio.ErrBufferFull):
			long += int64(len(line))
			continue
		case errors.Is(err, io.EOF):
			return whole, damaged, nil
		case err != nil:
			return whole, damaged, err
		}
		whole += long + int64(len(line))
		if line = bytes.TrimRight(line, "\r\n"); long == 0 && r.parse(line) {
			use(&r)
		} else if len(line) > 0 {
			damaged++
		}
		long = 0
	}
}

// prune keeps the files of the last days before today, and removes the older ones.
// It counts files and not time, so that a clock that leaps ahead by mistake can't empty the ledger.
func (l *Ledger) prune(today string) {
	days, _ := l.days()
	past, _ := slices.BinarySearch(days, today)
	for _, day := range days[:max(0, past-keptDays)] {
		_ = os.Remove(l.path(day)) // The next day's pruning tries again.
	}
}

// days lists the days that have a file, in order.
func (l *Ledger) days() (days []string, err error) {
	entries, err := os.ReadDir(l.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		day, isOurs := strings.CutSuffix(entry.Name(), fileSuffix)
		if _, err := time.Parse(time.DateOnly, day); isOurs && err == nil {
			days = append(days, day)
		}
	}
	return days, nil
}

func (l *Ledger) path(day string) string { return filepath.Join(l.dir, day+fileSuffix) }

func dayOf(t time.Time) string { return t.Format(time.DateOnly) }

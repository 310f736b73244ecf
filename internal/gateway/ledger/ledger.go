// Package ledger records what each model call cost, and reports the sums. It stores no text of a conversation.
//
// The ledger is a folder with a file for each of the machine's calendar days. Lines are only
// appended, each in one write, so a kill loses nothing and several gateways can share the folder.
package ledger

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"sync"
	"time"
)

const (
	keptDays = 400
	// maxUnsaved bounds the records that wait in memory for a full or read-only folder.
	maxUnsaved = 20_000
	// maxWeekUSD keeps an absurd estimate within the digits that a record can hold.
	maxWeekUSD = 1e8
)

// Payer says what pays for a model call.
type Payer string

// The payers. A gateway's credential is a Plan or an APIKey.
const (
	Plan   Payer = "plan"
	APIKey Payer = "api-key"
	// extraUsage marks a call with a plan's credential that the vendor billed on top of the plan.
	extraUsage Payer = "extra-usage"
)

// Ledger is one gateway's use of a ledger's folder. While the folder can't be written,
// records wait in memory, where they still count. Gateways that share a folder and have
// the same kind of credential share the day's spending.
type Ledger struct {
	dir   string
	payer Payer
	now   func() time.Time

	mu          sync.Mutex // guards the rest, and orders this gateway's writes
	open        dayFile
	unsaved     []usageRecord       // oldest first
	unsavedCost map[string]*dayCost // by day
	problem     error
	week        nanoUSD
	prompts     promptTable
}

// dayFile is what has been read of one day's file.
type dayFile struct {
	day  string
	read int64 // the length of the complete lines
	torn bool  // whether an unfinished line follows them
	cost dayCost
}

// Open returns the ledger in dir, which it creates for its owner alone. now gives local time.
func Open(dir string, payer Payer, now func() time.Time) *Ledger {
	l := &Ledger{dir: dir, payer: payer, now: now, unsavedCost: map[string]*dayCost{}}
	l.problem = l.saveLocked()
	// If the files can't be read, the only loss is that each conversation's next rewrite goes unexplained.
	_, _ = readDays(context.Background(), dir, now().Add(-promptMemory), time.Time{}, l.prompts.note)
	return l
}

// SetWeekUSD takes the estimate of how many dollars at list price the plan's week holds, or 0 if there is none.
// Each record carries it, so that a report can give percents of the week when the gateway is gone.
func (l *Ledger) SetWeekUSD(usd float64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.week = toNano(min(usd, maxWeekUSD))
}

// Flush retries the writes that have failed, and returns the error if they still do.
func (l *Ledger) Flush() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.problem != nil {
		l.problem = l.saveLocked()
	}
	return l.problem
}

// append stamps a record with the version, the time and the week's size, and writes it.
func (l *Ledger) append(r *usageRecord) {
	l.mu.Lock()
	defer l.mu.Unlock()
	r.at, r.week = l.now(), l.week
	r.text[fieldVersion], r.text[fieldTime] = []byte(version), r.at.AppendFormat(nil, timeLayout)
	l.prompts.note(r)
	day := dayOf(r.at)
	l.unsavedCost[day] = cmp.Or(l.unsavedCost[day], &dayCost{})
	l.unsavedCost[day].add(1, r)
	if len(l.unsaved) < maxUnsaved {
		l.unsaved = append(l.unsaved, *r)
	}
	l.problem = l.saveLocked()
}

// saveLocked writes the unsaved records. If there are none, it checks that the folder can be written.
func (l *Ledger) saveLocked() error {
	if len(l.unsaved) == 0 {
		return l.writeLocked(dayOf(l.now()), nil)
	}
	for len(l.unsaved) > 0 {
		pending := &l.unsaved[0]
		day := dayOf(pending.at)
		if err := l.writeLocked(day, pending.format()); err != nil {
			return err
		}
		l.unsaved = l.unsaved[1:]
		l.unsavedCost[day].add(-1, pending)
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
	file, err := os.OpenFile(dayPath(l.dir, day), os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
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
	file, err := os.Open(dayPath(l.dir, day))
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
	whole, _, _ := scan(bufio.NewReaderSize(io.NewSectionReader(file, l.open.read, rest), int(min(rest+1, maxLine))), func(r *usageRecord) {
		if r.is(fieldPayer, string(APIKey)) == (l.payer == APIKey) {
			l.open.cost.add(1, r)
		}
	})
	l.open.read, l.open.torn = l.open.read+whole, whole < rest
}

// prune keeps the files of the last days before today, and removes the older ones.
// It counts files and not time, so that a clock that jumps ahead by mistake can't empty the ledger.
func (l *Ledger) prune(today string) {
	days, _ := listDays(l.dir)
	past, _ := slices.BinarySearch(days, today)
	for _, day := range days[:max(0, past-keptDays)] {
		_ = os.Remove(dayPath(l.dir, day)) // The next day's pruning tries again.
	}
}

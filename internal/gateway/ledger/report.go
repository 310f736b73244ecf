package ledger

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/subgate/subgate/agentstream"
)

// maxGroups bounds a report's memory. Past it the cheaper half is dropped from the rows, though not from the total.
const maxGroups = 100_000

// ErrGrouping means that a query names no known grouping.
var ErrGrouping = errors.New("by must be caller, conversation, cause, model, hour or day")

var groupings = map[agentstream.Grouping]func(*record) []byte{
	"":                         nil,
	agentstream.ByCaller:       func(r *record) []byte { return r.text[fieldCaller] },
	agentstream.ByConversation: func(r *record) []byte { return r.text[fieldConversation] },
	agentstream.ByCause:        func(r *record) []byte { return r.text[fieldCause] },
	agentstream.ByModel:        func(r *record) []byte { return r.text[fieldModel] },
	agentstream.ByHour:         func(r *record) []byte { return r.text[fieldTime][:len(hourLayout)] },
	agentstream.ByDay:          func(r *record) []byte { return r.text[fieldTime][:len(time.DateOnly)] },
}

// Report sums the records that a query picks, those of every gateway that shares the folder.
func (l *Ledger) Report(ctx context.Context, query agentstream.UsageQuery) (agentstream.UsageReport, error) {
	keyOf, known := groupings[query.By]
	if !known {
		return agentstream.UsageReport{}, fmt.Errorf("%w, not %.40q", ErrGrouping, query.By)
	}
	s := &summary{UsageQuery: query, keyOf: keyOf, groups: map[string]*group{}, lines: bufio.NewReaderSize(nil, maxLine)}
	days, err := l.days()
	if err != nil && !errors.Is(err, syscall.ENOTDIR) {
		return agentstream.UsageReport{}, err
	}
	for _, day := range days {
		if err := cmp.Or(ctx.Err(), s.addFile(day, l.path(day))); err != nil {
			return agentstream.UsageReport{}, err
		}
	}
	s.lines.Reset(bytes.NewReader(l.unsavedLines()))
	_, _, err = scan(s.lines, s.add)
	return agentstream.UsageReport{Total: s.total.spent(), Rows: s.rows(), Unreadable: s.damaged}, err
}

func (l *Ledger) unsavedLines() (lines []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, record := range l.unsaved {
		lines = append(lines, record.line...)
	}
	return lines
}

// summary is a report in the making.
type summary struct {
	agentstream.UsageQuery
	keyOf   func(*record) []byte
	lines   *bufio.Reader
	total   group
	groups  map[string]*group
	damaged int64
}

func (s *summary) addFile(day, path string) error {
	// The margin covers any time zone in which the file may have been written.
	const margin = 2
	if day < dayOf(s.Since.AddDate(0, 0, -margin)) || !s.Until.IsZero() && day > dayOf(s.Until.AddDate(0, 0, margin)) {
		return nil
	}
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // It was pruned meanwhile.
	} else if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	s.lines.Reset(io.LimitReader(file, info.Size()))
	_, damaged, err := scan(s.lines, s.add)
	s.damaged += damaged
	return err
}

func (s *summary) add(r *record) {
	if r.at.Before(s.Since) || !s.Until.IsZero() && !r.at.Before(s.Until) {
		return
	}
	s.total.count(r)
	if s.keyOf == nil {
		return
	}
	g := s.groups[string(s.keyOf(r))]
	if g == nil {
		if len(s.groups) == maxGroups {
			s.dropCheaperHalf()
		}
		g = &group{key: string(s.keyOf(r))}
		s.groups[g.key] = g
	}
	g.count(r)
}

func (s *summary) dropCheaperHalf() {
	costs := make([]nanoUSD, 0, len(s.groups))
	for _, g := range s.groups {
		costs = append(costs, g.cost)
	}
	slices.Sort(costs)
	maps.DeleteFunc(s.groups, func(_ string, g *group) bool { return g.cost <= costs[len(costs)/2] })
}

func (s *summary) rows() (rows []agentstream.UsageRow) {
	groups := slices.SortedFunc(maps.Values(s.groups), func(a, b *group) int {
		if a.cost != b.cost {
			return cmp.Compare(b.cost, a.cost)
		}
		return cmp.Compare(a.key, b.key)
	})
	for _, g := range groups[:min(len(groups), agentstream.MaxUsageRows)] {
		key, err := url.PathUnescape(g.key)
		if err != nil {
			key = g.key
		}
		rows = append(rows, agentstream.UsageRow{Key: key, Spent: g.spent()})
	}
	return rows
}

// group is the sum of some records.
type group struct {
	key string
	amount
	unattendedCost                nanoUSD
	done, held, cancelled, failed int64
}

func (g *group) count(r *record) {
	g.add(1, r.amount)
	if !r.is(fieldAudience, string(Attended)) {
		g.unattendedCost += r.cost
	}
	switch string(r.text[fieldOutcome]) {
	case "":
	case Done:
		g.done++
	case string(agentstream.CodeHeld):
		g.held++
	case Cancelled:
		g.cancelled++
	default:
		g.failed++
	}
}

func (g *group) spent() agentstream.Spent {
	return agentstream.Spent{
		// A turn's bill may fall in a later hour than the calls whose estimates it replaces.
		Calls: g.calls, CutCalls: g.cut, EstimatedCalls: max(0, g.estimated),
		Usage: g.Usage, USD: toUSD(g.cost), UnattendedUSD: toUSD(g.unattendedCost),
		Runs: g.done + g.held + g.cancelled + g.failed, HeldRuns: g.held, CancelledRuns: g.cancelled, FailedRuns: g.failed,
	}
}

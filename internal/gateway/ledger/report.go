package ledger

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/subgate/subgate/agentstream"
)

// maxGroups bounds a report's memory. Past it the cheaper half is dropped from the rows, though not from the totals.
const maxGroups = 100_000

// ErrGrouping means that a query names no known grouping.
var ErrGrouping = errors.New("by must be caller, conversation, cause, model, hour or day")

var groupings = map[agentstream.Grouping]func(*usageRecord) []byte{
	"":                         nil,
	agentstream.ByCaller:       func(r *usageRecord) []byte { return r.text[fieldCaller] },
	agentstream.ByConversation: func(r *usageRecord) []byte { return r.text[fieldConversation] },
	agentstream.ByCause:        func(r *usageRecord) []byte { return r.text[fieldCause] },
	agentstream.ByModel:        func(r *usageRecord) []byte { return r.text[fieldModel] },
	agentstream.ByHour:         func(r *usageRecord) []byte { return r.text[fieldTime][:len(hourLayout)] },
	agentstream.ByDay:          func(r *usageRecord) []byte { return r.text[fieldTime][:len(time.DateOnly)] },
}

// Read reports on the ledger in dir without changing it, for a gateway that isn't running.
func Read(ctx context.Context, dir string, query agentstream.UsageQuery) (agentstream.UsageReport, error) {
	return (&Ledger{dir: dir}).Report(ctx, query)
}

// Report sums the records that a query selects, including those of other gateways that share the folder.
func (l *Ledger) Report(ctx context.Context, query agentstream.UsageQuery) (agentstream.UsageReport, error) {
	keyOf, known := groupings[query.By]
	if !known {
		return agentstream.UsageReport{}, fmt.Errorf("%w, not %.40q", ErrGrouping, query.By)
	}
	s := &summary{UsageQuery: query, keyOf: keyOf, plan: newSection(false), billed: newSection(true)}
	damaged, err := readDays(ctx, l.dir, query.Since, query.Until, s.add)
	if err != nil {
		return agentstream.UsageReport{}, err
	}
	unsaved, week := l.snapshot()
	if _, _, err := scan(bufio.NewReaderSize(bytes.NewReader(unsaved), maxLine), s.add); err != nil {
		return agentstream.UsageReport{}, err
	}
	// The present estimate is the best one, except for a past period, in which the plan may have been another.
	if s.plan.week == 0 || query.Until.IsZero() {
		s.plan.week = cmp.Or(week, s.plan.week)
	}

	report := agentstream.UsageReport{Plan: s.plan.totals(), Billed: s.billed.totals(), Rows: s.rows(), Unreadable: damaged}
	all := s.plan.total
	all.merge(&s.billed.total)
	report.Total = all.spent()
	report.Total.WeekPercent = report.Plan.WeekPercent
	return report, nil
}

// snapshot returns the lines that have yet to be written, and the present estimate of the week.
func (l *Ledger) snapshot() (unsaved []byte, week nanoUSD) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, pending := range l.unsaved {
		unsaved = append(unsaved, pending.format()...)
	}
	return unsaved, l.week
}

// summary accumulates a report.
type summary struct {
	agentstream.UsageQuery
	keyOf        func(*usageRecord) []byte
	plan, billed *section
}

// section accumulates either the plan's weight or the billed money.
type section struct {
	billed bool
	total  group
	groups map[string]*group
	// rewrites holds the cost of rewriting by its reason, and renewals the cost of the calls that renewed a cache.
	rewrites [len(rewriteReasons)]nanoUSD
	renewals nanoUSD
	// week is the last estimate of the week's weight. It stays 0 for billed money.
	week nanoUSD
}

var rewriteReasons = [...]agentstream.RewriteReason{
	agentstream.RewriteOther, agentstream.RewriteExpired, agentstream.RewriteModel, agentstream.RewriteTools, agentstream.RewritePrompt,
}

func newSection(billed bool) *section { return &section{billed: billed, groups: map[string]*group{}} }

func (s *summary) add(r *usageRecord) {
	if r.at.Before(s.Since) || !s.Until.IsZero() && !r.at.Before(s.Until) {
		return
	}
	part := s.billed
	if !r.billed() {
		part = s.plan
		part.week = cmp.Or(r.week, part.week)
	}
	part.addToTotals(r)
	if s.keyOf == nil {
		return
	}
	g := part.groups[string(s.keyOf(r))]
	if g == nil {
		if len(part.groups) == maxGroups {
			part.dropCheaperHalf()
		}
		g = &group{key: string(s.keyOf(r)), section: part}
		part.groups[g.key] = g
	}
	g.count(r)
}

func (s *section) addToTotals(r *usageRecord) {
	s.total.count(r)
	if r.is(fieldCause, RenewalCause) {
		s.renewals += r.amount[numberCost]
	}
	if cost := r.amount[numberRewriteCost]; cost != 0 {
		reason := slices.IndexFunc(rewriteReasons[:], func(reason agentstream.RewriteReason) bool { return r.is(fieldRewrite, string(reason)) })
		s.rewrites[max(0, reason)] += cost
	}
}

func (s *section) dropCheaperHalf() {
	costs := make([]nanoUSD, 0, len(s.groups))
	for _, g := range s.groups {
		costs = append(costs, g.amount[numberCost])
	}
	slices.Sort(costs)
	maps.DeleteFunc(s.groups, func(_ string, g *group) bool { return g.amount[numberCost] <= costs[len(costs)/2] })
}

func (s *section) spent(g *group) agentstream.Spent {
	spent := g.spent()
	if s.week > 0 {
		spent.WeekPercent = 100 * float64(g.amount[numberCost]) / float64(s.week)
	}
	return spent
}

func (s *section) totals() agentstream.UsageTotals {
	totals := agentstream.UsageTotals{Spent: s.spent(&s.total), RenewalUSD: toUSD(s.renewals), SavedUSD: toUSD(s.total.amount[numberSavedCost])}
	for i, cost := range s.rewrites {
		if cost != 0 {
			totals.AddRewrite(rewriteReasons[i], toUSD(cost))
		}
	}
	return totals
}

func (s *summary) rows() (rows []agentstream.UsageRow) {
	groups := slices.AppendSeq(slices.Collect(maps.Values(s.plan.groups)), maps.Values(s.billed.groups))
	// A group is empty if all of its calls were moved to another model or payer.
	groups = slices.DeleteFunc(groups, func(g *group) bool { return g.amount == amount{} && g.runs() == 0 })
	slices.SortFunc(groups, func(a, b *group) int {
		if a.amount[numberCost] != b.amount[numberCost] {
			return cmp.Compare(b.amount[numberCost], a.amount[numberCost])
		}
		return cmp.Compare(a.key, b.key)
	})
	for _, g := range groups[:min(len(groups), agentstream.MaxUsageRows)] {
		rows = append(rows, agentstream.UsageRow{Key: unescape(g.key), Billed: g.section.billed, Spent: g.section.spent(g)})
	}
	return rows
}

// group is the sum of some records.
type group struct {
	key     string
	section *section
	amount
	unattendedCost                nanoUSD
	done, held, cancelled, failed int64
}

func (g *group) count(r *usageRecord) {
	g.add(1, &r.amount)
	if !r.is(fieldAudience, string(Attended)) {
		g.unattendedCost += r.amount[numberCost]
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

func (g *group) merge(more *group) {
	g.add(1, &more.amount)
	g.unattendedCost += more.unattendedCost
	g.done, g.held, g.cancelled, g.failed = g.done+more.done, g.held+more.held, g.cancelled+more.cancelled, g.failed+more.failed
}

func (g *group) runs() int64 { return g.done + g.held + g.cancelled + g.failed }

func (g *group) spent() agentstream.Spent {
	n := &g.amount
	return agentstream.Spent{
		// A turn's bill may fall in a later hour than the calls whose estimates it replaces.
		Calls: n[numberCalls], CutCalls: n[numberCut], EstimatedCalls: max(0, n[numberEstimated]),
		Usage: agentstream.Usage{
			InputTokens: n[numberInput], OutputTokens: n[numberOutput], CacheReadTokens: n[numberCacheRead], CacheWriteTokens: n[numberCacheWrite],
		},
		USD: toUSD(n[numberCost]), UnattendedUSD: toUSD(g.unattendedCost), RewriteUSD: toUSD(n[numberRewriteCost]),
		Runs: g.runs(), HeldRuns: g.held, CancelledRuns: g.cancelled, FailedRuns: g.failed,
	}
}

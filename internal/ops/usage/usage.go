// Package usage reports what the agents have spent, and pauses and resumes their gateways.
package usage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/gateway/ledger"
	"github.com/subgate/subgate/internal/gateway/settings"
	"github.com/subgate/subgate/internal/ops/instance"
)

// The groupings that a gateway doesn't know by these names.
const (
	ByAgent   = "agent"
	BySession = "session"
)

var groupings = map[string]agentstream.Grouping{
	ByAgent: "", BySession: agentstream.ByConversation, "cause": agentstream.ByCause, "model": agentstream.ByModel,
	"caller": agentstream.ByCaller, "hour": agentstream.ByHour, "day": agentstream.ByDay,
}

var errOldGateway = errors.New("its gateway runs an older release, which doesn't tell billed money from the plan's weight; restart it")

// Query selects the period of a report and the meaning of its rows.
type Query struct {
	// Since is included and Until is not. A zero Until means now.
	Since time.Time `json:"since"`
	Until time.Time `json:"until,omitzero"`
	// By is agent, session, cause, model, caller, hour or day.
	By string `json:"by"`
}

// Report is what some agents have spent.
type Report struct {
	Query
	// Agents names those that the report covers.
	Agents []string `json:"agents"`
	// Stopped names those among them whose spending was read from disk, because no gateway answered.
	Stopped []string `json:"stopped,omitempty"`
	// Plan, Billed and Total are as in [agentstream.UsageReport].
	Plan   agentstream.UsageTotals `json:"plan"`
	Billed agentstream.UsageTotals `json:"billed"`
	Total  agentstream.Spent       `json:"total"`
	// Rows has hours and days in order, and anything else with the most expensive first.
	Rows []*Row `json:"rows"`
	// Unreadable counts the ledgers' damaged lines.
	Unreadable int64 `json:"unreadable,omitzero"`
}

// Row is what one group spent.
type Row struct {
	// Agent is set for a session.
	Agent string `json:"agent,omitzero"`
	// Title is set for a session that the agent's agenda knows.
	Title string `json:"title,omitzero"`
	agentstream.UsageRow
}

// Select is [instance.Machine.Select], except that it also finds the removed agents whose ledger remains.
func Select(ctx context.Context, machine instance.Machine, own *settings.Settings, names []string) ([]*instance.Agent, error) {
	var removed []*instance.Agent
	if len(names) > 0 || os.Geteuid() == 0 {
		var err error
		if removed, err = Removed(ctx, machine); err != nil {
			return nil, err
		}
	}
	if len(names) > 0 {
		removed = slices.DeleteFunc(removed, func(a *instance.Agent) bool { return !slices.Contains(names, a.User) })
		names = slices.DeleteFunc(slices.Clone(names), func(name string) bool {
			return slices.ContainsFunc(removed, func(a *instance.Agent) bool { return a.User == name })
		})
		if len(names) == 0 {
			return removed, nil
		}
	}
	agents, err := machine.Select(ctx, own, names)
	if len(names) == 0 && len(removed) > 0 && !instance.HasPort(own) {
		// With no agent left, root is assumed to have a gateway of its own. One that has never spent anything isn't missed.
		agents = slices.DeleteFunc(agents, func(a *instance.Agent) bool { return a.Instance == nil && hasNoLedger(a) })
	}
	return append(agents, removed...), err
}

// Removed returns the agents that were removed from a machine, and whose ledger remains.
func Removed(ctx context.Context, machine instance.Machine) ([]*instance.Agent, error) {
	removed, err := machine.Removed(ctx)
	return slices.DeleteFunc(removed, hasNoLedger), err
}

func hasNoLedger(agent *instance.Agent) bool {
	_, err := os.Stat(ledgerDir(agent))
	return errors.Is(err, os.ErrNotExist)
}

func ledgerDir(agent *instance.Agent) string { return filepath.Join(agent.StateDir, ledger.Folder) }

// agentUsage is one agent's part of a report.
type agentUsage struct {
	agentstream.UsageReport
	fromDisk bool
}

// Gather reports on the agents. If it can cover only some of them, it returns both their report and an error.
func Gather(ctx context.Context, agents []*instance.Agent, query Query) (*Report, error) {
	query.By = strings.ToLower(query.By)
	grouping, known := groupings[query.By]
	if !known {
		return nil, fmt.Errorf("--by must be agent, session, cause, model, caller, hour or day, not %.40q", query.By)
	}
	answers, err := forEach(ctx, agents, func(ctx context.Context, agent *instance.Agent) (agentUsage, error) {
		return usageOf(ctx, agent, agentstream.UsageQuery{Since: query.Since, Until: query.Until, By: grouping})
	})
	if len(answers) == 0 {
		return nil, err
	}
	report, merged := &Report{Query: query}, map[rowKey]*Row{}
	for _, answer := range answers {
		report.add(answer, merged)
	}
	report.estimateWeek(answers)
	slices.SortStableFunc(report.Rows, func(a, b *Row) int {
		if report.isByTime() {
			return cmp.Compare(a.Key, b.Key)
		}
		return cmp.Compare(b.USD, a.USD)
	})
	return report, err
}

// usageOf asks an agent's gateway, which also knows the records that it couldn't write. If the
// gateway doesn't answer, usageOf reads the ledger itself, provided that the caller may.
func usageOf(ctx context.Context, agent *instance.Agent, query agentstream.UsageQuery) (agentUsage, error) {
	report, err := callGateway(ctx, agent, func(ctx context.Context, client *agentstream.Client) (agentstream.UsageReport, error) {
		return client.Usage(ctx, query)
	})
	if err == nil && report.Total.Calls != report.Plan.Calls+report.Billed.Calls {
		err = errOldGateway
	}
	// A gateway that was started by hand, and that does answer, may be someone else's, with another state folder.
	if err == nil || agent.StateDir == "" || agent.Instance == nil && agent.URL != "" && !errors.Is(err, syscall.ECONNREFUSED) {
		return agentUsage{UsageReport: report}, err
	}
	switch _, statErr := os.Stat(ledgerDir(agent)); {
	case errors.Is(statErr, os.ErrPermission):
		return agentUsage{}, errors.New("its gateway doesn't answer, and you may not read its ledger; use sudo")
	case statErr != nil:
		return agentUsage{}, err
	}
	report, err = ledger.Read(ctx, ledgerDir(agent), query)
	return agentUsage{report, true}, err
}

func (r *Report) isByTime() bool { return r.By == "hour" || r.By == "day" }

type rowKey struct {
	key    string
	billed bool
}

// add takes one agent's answer. merged holds the rows that all agents share.
func (r *Report) add(from answer[agentUsage], merged map[rowKey]*Row) {
	spent := from.value
	if r.Agents = append(r.Agents, from.name); spent.fromDisk && !isEmpty(spent.Total) {
		r.Stopped = append(r.Stopped, from.name)
	}
	r.Plan.Add(spent.Plan)
	r.Billed.Add(spent.Billed)
	r.Total.Add(spent.Total)
	r.Unreadable += spent.Unreadable
	switch r.By {
	case ByAgent:
		if billed := spent.Billed.Spent; !isEmpty(billed) {
			r.Rows = append(r.Rows, &Row{UsageRow: agentstream.UsageRow{Key: from.name, Billed: true, Spent: billed}})
		}
		if plan := spent.Plan.Spent; !isEmpty(plan) || isEmpty(spent.Total) && !spent.fromDisk {
			r.Rows = append(r.Rows, &Row{UsageRow: agentstream.UsageRow{Key: from.name, Spent: plan}})
		}
	case BySession:
		titles := titlesOf(from.agent)
		for _, row := range spent.Rows {
			r.Rows = append(r.Rows, &Row{Agent: from.name, Title: titles[row.Key], UsageRow: row})
		}
	default:
		for _, row := range spent.Rows {
			key := rowKey{row.Key, row.Billed}
			if merged[key] == nil {
				merged[key] = &Row{UsageRow: agentstream.UsageRow{Key: row.Key, Billed: row.Billed}}
				r.Rows = append(r.Rows, merged[key])
			}
			merged[key].Add(row.Spent)
		}
	}
}

func isEmpty(spent agentstream.Spent) bool { return spent == agentstream.Spent{} }

// estimateWeek converts all weights to percents of the week at one rate, which also serves the agents that have
// no estimate. It takes the lowest rate, because what others spend during an agent's calls can only raise its rate.
func (r *Report) estimateWeek(answers []answer[agentUsage]) {
	var percentPerUSD float64
	for _, answer := range answers {
		if plan := answer.value.Plan; plan.WeekPercent > 0 && (percentPerUSD == 0 || plan.WeekPercent/plan.USD < percentPerUSD) {
			percentPerUSD = plan.WeekPercent / plan.USD
		}
	}
	r.Plan.WeekPercent = r.Plan.USD * percentPerUSD
	r.Total.WeekPercent = r.Plan.WeekPercent
	for _, row := range r.Rows {
		if !row.Billed {
			row.WeekPercent = row.USD * percentPerUSD
		}
	}
}

// titlesOf returns the titles of an agent's sessions, by ID. An agent with no agenda has none.
func titlesOf(agent *instance.Agent) map[string]string {
	if agent.DSHHome == "" {
		return nil
	}
	published, err := agenda.Read(agent.DSHHome)
	if err != nil {
		return nil
	}
	return published.Titles()
}

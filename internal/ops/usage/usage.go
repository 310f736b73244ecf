// Package usage asks the agents' gateways what they have spent, shows it, and pauses them.
package usage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/ops/instance"
	"github.com/subgate/subgate/internal/printable"
)

// patience is how long a gateway has to answer. It reads a million records in under a second.
const patience = time.Minute

// The groupings that a gateway doesn't know by these names.
const (
	ByAgent   = "agent"
	BySession = "session"
)

var groupings = map[string]agentstream.Grouping{
	ByAgent: "", BySession: agentstream.ByConversation, "cause": agentstream.ByCause, "model": agentstream.ByModel,
	"caller": agentstream.ByCaller, "hour": agentstream.ByHour, "day": agentstream.ByDay,
}

// Report is what some agents have spent.
type Report struct {
	Since time.Time `json:"since"`
	By    string    `json:"by"`
	// Agents names those that answered.
	Agents []string          `json:"agents"`
	Total  agentstream.Spent `json:"total"`
	// Rows has hours and days in order, and anything else dearest first.
	Rows []*Row `json:"rows"`
	// Unreadable counts the ledgers' damaged lines.
	Unreadable int64 `json:"unreadable,omitzero"`
}

// Row is what one group spent.
type Row struct {
	// Agent and Title are set for a session: the title only if the agent's agenda has it.
	Agent string `json:"agent,omitzero"`
	Title string `json:"title,omitzero"`
	agentstream.UsageRow
}

// Gather asks the agents. If only some of them answer, it returns both their report and an error.
func Gather(ctx context.Context, agents []*instance.Agent, since time.Time, by string) (*Report, error) {
	by = strings.ToLower(by)
	grouping, known := groupings[by]
	if !known {
		return nil, fmt.Errorf("--by must be agent, session, cause, model, caller, hour or day, not %.40q", by)
	}
	answers, err := askEach(ctx, agents, func(ctx context.Context, client *agentstream.Client) (agentstream.UsageReport, error) {
		return client.Usage(ctx, agentstream.UsageQuery{Since: since, By: grouping})
	})
	if len(answers) == 0 {
		return nil, err
	}
	report, merged := &Report{Since: since, By: by}, map[string]*Row{}
	for _, answer := range answers {
		report.add(answer, merged)
	}
	slices.SortStableFunc(report.Rows, func(a, b *Row) int {
		if report.isByTime() {
			return cmp.Compare(a.Key, b.Key)
		}
		return cmp.Compare(b.USD, a.USD)
	})
	return report, err
}

func (r *Report) isByTime() bool { return r.By == "hour" || r.By == "day" }

// add takes one agent's answer. merged holds the rows that all agents share, by key.
func (r *Report) add(from answer[agentstream.UsageReport], merged map[string]*Row) {
	answer := from.value
	r.Agents = append(r.Agents, from.name)
	r.Total.Add(answer.Total)
	r.Unreadable += answer.Unreadable
	switch r.By {
	case ByAgent:
		r.Rows = append(r.Rows, &Row{UsageRow: agentstream.UsageRow{Key: from.name, Spent: answer.Total}})
	case BySession:
		titles := titlesOf(from.agent)
		for _, row := range answer.Rows {
			r.Rows = append(r.Rows, &Row{Agent: from.name, Title: titles[row.Key], UsageRow: row})
		}
	default:
		for _, row := range answer.Rows {
			if merged[row.Key] == nil {
				merged[row.Key] = &Row{UsageRow: agentstream.UsageRow{Key: row.Key}}
				r.Rows = append(r.Rows, merged[row.Key])
			}
			merged[row.Key].Add(row.Spent)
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

// nameOf returns an agent's user. A gateway that is known only by its port is asked for it.
func nameOf(ctx context.Context, agent *instance.Agent, client *agentstream.Client) string {
	if agent.User != "" {
		return agent.User
	}
	status, _ := client.Status(ctx) // If it won't say, its address serves.
	return cmp.Or(printable.Line(status.Process.User), agent.URL)
}

type answer[T any] struct {
	agent *instance.Agent
	name  string
	value T
}

// askEach puts a question to every agent's gateway at once. It returns the answers in order, and the failures of the rest.
func askEach[T any](ctx context.Context, agents []*instance.Agent, ask func(context.Context, *agentstream.Client) (T, error)) (answers []answer[T], _ error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	all, failures := make([]answer[T], len(agents)), make([]error, len(agents))
	var asking sync.WaitGroup
	for i, agent := range agents {
		if agent.URL == "" { // A client would take that for the default address.
			failures[i] = instance.ErrNoAddress
			continue
		}
		asking.Go(func() {
			client := agent.Client()
			defer client.Close()
			all[i].agent, all[i].name = agent, nameOf(ctx, agent, client)
			all[i].value, failures[i] = ask(ctx, client)
		})
	}
	asking.Wait()
	for i, agent := range agents {
		if failures[i] == nil {
			answers = append(answers, all[i])
		} else {
			failures[i] = fmt.Errorf("%s: %s", cmp.Or(agent.User, agent.URL), printable.Line(agent.Explain(failures[i]).Error()))
		}
	}
	return answers, errors.Join(failures...)
}

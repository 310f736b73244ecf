package status

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/alert"
	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/ops/instance"
	"github.com/subgate/subgate/internal/printable"
)

// Report says whether each agent can work, at one time.
type Report struct {
	Rows []Row
	// Unmatched is the caller's DSH, if it isn't that of any row's agent.
	Unmatched *DSH
	// Watcher says why the machine's alerts don't reach the owner, if they don't.
	Watcher string
	At      time.Time
}

// Row is one agent.
type Row struct {
	*Gateway
	// DSH is nil if the agent has none that we can see.
	DSH *DSH `json:"dsh,omitzero"`
	// Blocked says in a few words why the agent can't work, if it can't.
	Blocked string `json:"blocked,omitzero"`
	// Urgent has a line for each other kind of urgent condition that it is in.
	Urgent []string `json:"urgent,omitempty"`
}

// DSH is what systemd and the agenda say of a DSH.
type DSH struct {
	Home    string `json:"home"`
	Running bool   `json:"running"`
	// Due counts the sessions with work to do now, and Held those with work that waits.
	Due  int `json:"due"`
	Held int `json:"held"`
	// Holds says why each of those waits.
	Holds []agenda.Hold `json:"-"`
	// Problem says why it can't work, and Remedy what to do. Unknown says why its agenda couldn't be read.
	Problem string `json:"problem,omitzero"`
	Remedy  string `json:"remedy,omitzero"`
	Unknown string `json:"unknown,omitzero"`
	// Urgent is as in [Row], for a DSH that has no row.
	Urgent []string `json:"-"`
}

// Take asks the gateways, and reads their agents' agendas. The caller's own DSH home may be empty.
func Take(ctx context.Context, query Query, ownHome string) (*Report, error) {
	gateways, err := Survey(ctx, query)
	if err != nil {
		return nil, err
	}
	report := &Report{At: time.Now()}
	watched, _ := alert.ReadMemory(query.Machine.WatchDir(), nil) // Only root can read it.
	report.Watcher = watcherProblem(query.Machine, watched, report.At)
	for _, g := range gateways {
		var dsh *DSH
		if g.Found != nil {
			dsh = readDSH(g.Found.DSHHome, g.Instance, report.At)
		}
		row := NewRow(g, dsh, report.At)
		row.Urgent = urgentConditions(ctx, g.agent(), g, watched, report.At)
		report.Rows = append(report.Rows, row)
	}
	if !query.picks() && !slices.ContainsFunc(report.Rows, func(r Row) bool { return r.DSH != nil && r.DSH.Home == ownHome }) {
		if report.Unmatched = readDSH(ownHome, nil, report.At); report.Unmatched != nil {
			report.Unmatched.Urgent = urgentConditions(ctx, &instance.Agent{DSHHome: ownHome}, nil, watched, report.At)
		}
	}
	return report, nil
}

// NewRow returns the row of an agent with that gateway and DSH.
func NewRow(g *Gateway, dsh *DSH, now time.Time) Row {
	row := Row{Gateway: g, DSH: dsh}
	switch {
	case g.Health == nil:
		row.Blocked = "DOWN"
	case !g.Health.SDK:
		row.Blocked = "NO ENGINE"
	case g.Health.Token != agentstream.CredentialPresent:
		row.Blocked = "token " + string(g.Health.Token)
	case !g.Health.OK:
		row.Blocked = "UNHEALTHY"
	case g.Status != nil && isPlanFull(g.Status, dsh, now):
		row.Blocked = "PLAN FULL"
	case dsh != nil && dsh.Problem != "":
		row.Blocked = "DSH DOWN"
	}
	return row
}

// isPlanFull reports whether the plan refuses even a human's turn. One model's window leaves
// the agent the other models, so it counts only while it is seen to be in the way.
func isPlanFull(s *agentstream.Status, dsh *DSH, now time.Time) bool {
	n := len(s.LastErrors)
	// Any later model call would have brought newer windows.
	wasRefused := n > 0 && s.LastErrors[n-1].Code == agentstream.CodeRateLimit && !s.LastErrors[n-1].At.Before(s.WindowsAt)
	isFull := func(w agentstream.PlanWindow) bool {
		return w.Full && (w.Model == "" || wasRefused || dsh.waitsFor(w)) && !hasReset(w, now)
	}
	holdsHumans := func(h agentstream.Hold) bool { return h.Attended && h.Model == "" }
	return slices.ContainsFunc(s.Windows, isFull) && !s.ExtraUsage.Available || slices.ContainsFunc(s.Holds, holdsHumans)
}

// waitsFor reports whether the plan holds work for as long as a window lasts.
func (d *DSH) waitsFor(window agentstream.PlanWindow) bool {
	const rounding = time.Minute
	return d != nil && slices.ContainsFunc(d.Holds, func(h agenda.Hold) bool {
		byPlan := h.Reason == alert.HoldRateLimit || h.Reason == string(agentstream.HoldReserve)
		return byPlan && (h.Until.IsZero() || h.Until.Add(rounding).After(window.ResetsAt))
	})
}

func hasReset(window agentstream.PlanWindow, now time.Time) bool {
	return !window.ResetsAt.IsZero() && !window.ResetsAt.After(now)
}

// readDSH returns nil if systemd runs no DSH for the instance, which may be nil, and home has no agenda that we may read.
func readDSH(home string, i *instance.Instance, now time.Time) *DSH {
	dsh := &DSH{Home: home}
	published, err := &agenda.Agenda{}, fs.ErrNotExist
	if home != "" {
		published, err = agenda.Read(home)
	}
	isManaged := i != nil && i.DSH != nil && i.DSH.Unit.State != ""
	switch {
	case err == nil:
		dsh.Running, dsh.Due, dsh.Held = published.Running, len(published.Due(now)), len(published.Held())
		for _, session := range published.Held() {
			dsh.Holds = append(dsh.Holds, *session.Hold)
		}
	case !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission):
		dsh.Unknown = err.Error()
	case !isManaged:
		return nil
	}
	switch {
	case isManaged && !i.DSH.Unit.IsActive():
		dsh.Problem = instance.DSHUnitName(i.User) + " is " + i.DSH.Unit.State
		dsh.Remedy = "start it with `sudo subgate agent add " + i.User + "`"
	// The bridge writes an agenda as it starts. Only root knows for sure in which home.
	case isManaged && !dsh.Running && (err == nil || errors.Is(err, fs.ErrNotExist) && i.DSH.File != nil):
		dsh.Problem = "subgate's bridge isn't running in DSH"
		dsh.Remedy = "see `journalctl -u " + instance.DSHUnitName(i.User) + "`"
	case !dsh.Running && dsh.Due > 0:
		dsh.Problem, dsh.Remedy = "DSH is not running, and work is due in "+printable.Count(dsh.Due, "session"), "start it"
	case isManaged:
		dsh.Running = true
	}
	return dsh
}

// Verdict returns an error unless every agent can work, nothing is urgent, and alerts get through.
func (r *Report) Verdict() error {
	var blocked, urgent, faults []string
	add := func(name string, isBlocked bool, conditions []string) {
		if isBlocked {
			blocked = append(blocked, name)
		} else if len(conditions) > 0 {
			urgent = append(urgent, name)
		}
	}
	for _, row := range r.Rows {
		add(cmp.Or(row.Agent, "the gateway at "+row.URL), row.Blocked != "", row.Urgent)
	}
	if d := r.Unmatched; d != nil {
		add("the DSH of "+d.Home, d.Problem != "", d.Urgent)
	}
	if len(blocked) > 0 {
		faults = append(faults, strings.Join(blocked, ", ")+" can't work")
	}
	if len(urgent) > 0 {
		faults = append(faults, "something is urgent for "+strings.Join(urgent, ", "))
	}
	if len(faults) > 0 {
		faults = append(faults, "`subgate doctor` and `subgate agenda` say more")
	}
	if r.Watcher != "" {
		faults = append(faults, r.Watcher)
	}
	if len(faults) == 0 {
		return nil
	}
	return errors.New(printable.Line(strings.Join(faults, "; ")))
}

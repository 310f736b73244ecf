package alert

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/fileio"
	"github.com/subgate/subgate/internal/peer"
)

// statusTimeout is how long a gateway has to answer.
const statusTimeout = 8 * time.Second

// Agent is what is true of one agent at one time. The caller sets the first group of fields, and
// [Agent.Observe] sets the second. A copy is a snapshot that later observations leave alone.
type Agent struct {
	// Name is the agent's OS user.
	Name string
	// Destinations receive the agent's alerts, and those about the whole machine.
	Destinations []Destination
	// IsManaged means that `subgate agent add` made the agent, and can change its settings.
	IsManaged bool
	// MustRun means that its DSH should run even when no work is due.
	MustRun bool
	// MayRestart means that its gateways and DSH are not reported when they are down, as during an upgrade.
	MayRestart bool
	// UID, if set, is the user who must own the files that are read from the DSH home.
	UID *int

	// Gateway is the agent's own, and Guests serves its guests. Either is nil if there is none to watch.
	Gateway, Guests *Gateway
	// DSH is nil if the agent has no DSH home.
	DSH *DSH

	follower *follower
}

// Gateway is what a gateway has said.
type Gateway struct {
	// User is the OS user as whom it runs.
	User string
	// Status is nil if it gave no answer, and Problem then says why. Both are empty if it has not been asked.
	Status  *agentstream.Status
	Problem string
	// IsCovered means that another watcher reports its conditions.
	IsCovered bool
	// Usage asks it who has spent the plan. It may be nil.
	Usage func(context.Context, agentstream.UsageQuery) (agentstream.UsageReport, error)
}

// DSH is what a DSH home shows.
type DSH struct {
	// Agenda has the problems, and at least the sessions that have something wrong or due soon.
	agenda.Agenda
	Home string
	// Unreadable says why some or all of the agenda can't be read, and Unwritable why the home can't be written.
	Unreadable, Unwritable string
	// IsCovered means that another watcher reports the conditions of its sessions.
	IsCovered bool
	// IsEarlierRelease means that the agenda was written by a bridge that knows of no other watcher.
	IsEarlierRelease bool
}

// Observe asks an agent's gateways and reads its DSH home. Either client may be nil, and home may be empty.
// It reads only what has changed since the last call.
func (a *Agent) Observe(ctx context.Context, gateway, guests *agentstream.Client, home string) {
	var asking sync.WaitGroup
	asking.Go(func() { a.Gateway = ask(ctx, gateway) })
	asking.Go(func() { a.Guests = ask(ctx, guests) })
	defer asking.Wait()

	if a.DSH = nil; home == "" {
		return
	}
	if a.follower == nil || a.follower.home != home {
		a.follower = &follower{home: home, uid: a.UID}
	}
	// A bridge saves its agenda before it lets go of its claim, so the claim is read first.
	a.DSH = &DSH{Home: home, Agenda: agenda.Agenda{Running: agenda.IsRunning(home), Unsaved: agenda.IsUnsaved(home)}}
	switch err := a.follower.read(a.DSH); {
	case errors.Is(err, fs.ErrNotExist) && !a.MustRun && !a.DSH.Running:
		a.DSH = nil
		return
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		a.DSH.Unreadable = err.Error()
	}
	a.DSH.Unwritable = fileio.WhyUnwritable(home)
}

func ask(ctx context.Context, client *agentstream.Client) *Gateway {
	if client == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	g := &Gateway{User: client.Owner, Usage: client.Usage}
	if user, err := peer.ParseUser(client.Owner); err == nil {
		g.User = user.String()
	}
	status, err := client.Status(ctx)
	if failed, isURLError := errors.AsType[*url.Error](err); isURLError {
		err = failed.Err
	}
	switch {
	case errors.Is(err, unix.ECONNREFUSED):
		g.Problem = "nothing listens at " + client.URL
	case errors.Is(err, context.DeadlineExceeded):
		g.Problem = fmt.Sprintf("%s gave no answer in %s", client.URL, statusTimeout)
	case err != nil:
		g.Problem = err.Error()
	default:
		g.Status = &status
	}
	return g
}

// gateways returns those of the agent's gateways whose conditions are this watcher's to report.
func (a *Agent) gateways() []*Gateway {
	return slices.DeleteFunc([]*Gateway{a.Gateway, a.Guests}, func(g *Gateway) bool { return g == nil || g.IsCovered })
}

// gatewayOf returns the gateway that serves a session, or nil.
func (a *Agent) gatewayOf(s *agenda.Session) *Gateway {
	if s.Guest && a.Guests != nil {
		return a.Guests
	}
	return a.Gateway
}

// session returns the session with an ID, or an empty one if the snapshot lacks it.
func (a *Agent) session(id string) agenda.Session {
	if a.DSH != nil {
		if at := slices.IndexFunc(a.DSH.Sessions, func(s agenda.Session) bool { return s.ID == id }); at >= 0 {
			return a.DSH.Sessions[at]
		}
	}
	return agenda.Session{ID: id}
}

// command returns a subgate command as the owner types it for this agent.
func (a *Agent) command(name string) string { return a.commandFor(a.Name, name) }

// commandFor is [Agent.command] for one of the agent's gateways, which may be another user's.
func (a *Agent) commandFor(user, name string) string {
	if a.IsManaged {
		name += " " + user
	}
	return a.machineCommand(name)
}

// setting says how to give a gateway a setting, as a clause that starts with a verb.
func (a *Agent) setting(g *Gateway, assignment string) string {
	if !a.IsManaged {
		return "start the gateway with " + assignment
	}
	return fmt.Sprintf("run `sudo subgate agent add %s --set %s`", g.User, assignment)
}

// dshLog says where DSH's log is, as a noun phrase.
func (a *Agent) dshLog() string {
	if !a.MustRun {
		return "DSH's log"
	}
	return "`journalctl -u subgate-dsh@" + a.Name + "`"
}

// machineCommand returns a subgate command as the owner types it for all agents.
func (a *Agent) machineCommand(name string) string {
	if !a.IsManaged {
		return "`subgate " + name + "`"
	}
	return "`sudo subgate " + name + "`"
}

package dsh

import (
	"context"
	"os"
	"sync"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/adapter"
	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/dsh/guard"
	"github.com/subgate/subgate/internal/dsh/hold"
	"github.com/subgate/subgate/internal/dsh/host"
	"github.com/subgate/subgate/internal/dsh/notify"
	"github.com/subgate/subgate/internal/dsh/policy"
	"github.com/subgate/subgate/internal/dsh/rpc"
)

// What plugin/limits*.js tells and asks the guard.
var (
	noteEvents    = rpc.NewNotification[guard.Digest](rpc.Bridge, "limits/events")
	noteClosed    = rpc.NewNotification[aboutSession](rpc.Bridge, "limits/closed")
	noteReminders = rpc.NewNotification[[]guard.StoredReminder](rpc.Bridge, "limits/reminders")
	methodCheck   = rpc.NewMethod[limitedCall, string](rpc.Bridge, "limits/check")
	methodAdmit   = rpc.NewMethod[aboutSession, guard.Admission](rpc.Bridge, "limits/admit")
	methodRespond = rpc.NewMethod[aboutSession, guard.Response](rpc.Bridge, "limits/respond")
)

// What the guard tells and asks the plugin.
var (
	methodCatchUp  = rpc.NewMethod[rpc.None, catchUp](rpc.Plugin, "limits/catchUp")
	noteKeepPolicy = rpc.NewNotification[policy.Snapshot](rpc.Plugin, "limits/keepPolicy")
	methodReady    = rpc.NewMethod[rpc.None, bool](rpc.Plugin, "limits/ready")
	methodStored   = rpc.NewMethod[rpc.None, []guard.Stored](rpc.Plugin, "limits/stored")
	methodRead     = rpc.NewMethod[aboutSession, guard.Digest](rpc.Plugin, "limits/read")
	methodRevive   = rpc.NewMethod[aboutSession, rpc.None](rpc.Plugin, "limits/revive")
	methodDescribe = rpc.NewMethod[aboutSession, host.Session](rpc.Plugin, "limits/describe")
	methodDeliver  = rpc.NewMethod[guard.Delivery, bool](rpc.Plugin, "limits/deliver")
	methodNote     = rpc.NewMethod[placedNote, bool](rpc.Plugin, "limits/note")
	methodCompact  = rpc.NewMethod[aboutSession, rpc.None](rpc.Plugin, "limits/compact")
)

type aboutSession struct {
	Session string `json:"session" ts:"dsh-session.SessionId"`
}

type limitedCall struct {
	aboutSession
	Tool string         `json:"tool"`
	Args jsontext.Value `json:"args"`
}

type placedNote struct {
	guard.Position
	Note hold.Note `json:"note"`
}

// catchUp is what the plugin knew before this process started.
type catchUp struct {
	Live   []guard.Digest  `json:"live"`
	Policy policy.Snapshot `json:"policy"`
}

// startLimits starts the guard, and registers its methods. ctx lasts as long as the process serves,
// and stop is called after the last handler has returned.
func startLimits(ctx context.Context, dsh *host.Host) (limits adapter.Limits, stop func()) {
	config := dsh.Config
	teller := notify.New(notify.Options{Home: config.Home, NoticeDir: config.HeartbeatNoticeDir, Command: config.AlertCommand, Log: dsh.Log})
	published := agenda.Open(config.Home, dsh.Log)
	gateways := adapter.NewGateways(config)
	status := func(ctx context.Context, guest bool) (agentstream.Status, error) {
		client, err := gateways.Client(guest)
		if err != nil {
			return agentstream.Status{}, err
		}
		return client.Status(ctx)
	}

	// This fails only if DSH is gone, and the process then ends.
	known, _ := methodCatchUp.Call(ctx, dsh.Conn, rpc.None{})
	g := guard.New(guard.Options{
		Host: guardHost{dsh}, Teller: teller, Agenda: published, Status: status, Log: dsh.Log,
		Home: config.Home, PolicyDir: config.LimitsDir, Agent: config.LimitsAgent,
		KeptPolicy: known.Policy, Process: guard.ProcessName(os.Getppid()),
	})
	for _, digest := range known.Live {
		g.Follow(digest)
	}
	serveLimits(dsh.Conn, g)

	var running sync.WaitGroup
	running.Go(func() { g.Run(ctx) })
	running.Go(func() { g.WatchPolicy(ctx) })
	// A DSH that only uses other providers has no gateway to watch.
	watchGateway := sync.OnceFunc(func() {
		running.Go(func() {
			teller.WatchGateway(ctx, func(ctx context.Context) (agentstream.Status, error) { return status(ctx, false) })
		})
	})
	return guardLimits{g, watchGateway}, func() {
		running.Wait()
		published.Close()
		teller.Close()
		gateways.Close()
	}
}

func serveLimits(conn *rpc.Conn, g *guard.Guard) {
	noteEvents.Listen(conn, g.Follow)
	noteClosed.Listen(conn, func(ref aboutSession) { g.Forget(ref.Session) })
	noteReminders.Listen(conn, g.SetReminders)
	methodCheck.Handle(conn, func(_ context.Context, call limitedCall) (string, error) {
		return g.Check(call.Session, call.Tool, call.Args), nil
	})
	methodAdmit.Handle(conn, func(ctx context.Context, ref aboutSession) (guard.Admission, error) { return g.Admit(ctx, ref.Session) })
	methodRespond.Handle(conn, func(ctx context.Context, ref aboutSession) (guard.Response, error) {
		return g.Respond(ctx, ref.Session)
	})
}

// guardLimits is the guard as the adapter sees it.
type guardLimits struct {
	guard *guard.Guard
	// onUse is called for each request to the provider.
	onUse func()
}

func (l guardLimits) Rewrite(_ context.Context, session host.Session, tool string, args jsontext.Value) host.Rewrite {
	delayed, note := l.guard.Delay(session.ID, tool, args)
	return host.Rewrite{Args: delayed, Note: note}
}

func (l guardLimits) Demand(_ context.Context, session host.Session, purpose string) host.Demand {
	l.onUse()
	cause, unattended := l.guard.Cause(session.ID, purpose)
	return host.Demand{Cause: cause, Unattended: unattended}
}

func (l guardLimits) AwaitUnattended(ctx context.Context, session host.Session) error {
	return l.guard.AwaitUnattended(ctx, session.ID)
}

// guardHost is DSH as the guard sees it.
type guardHost struct{ *host.Host }

func (h guardHost) Ready(ctx context.Context) (stays bool, err error) {
	return methodReady.Call(ctx, h.Conn, rpc.None{})
}

func (h guardHost) Stored(ctx context.Context) ([]guard.Stored, error) {
	return methodStored.Call(ctx, h.Conn, rpc.None{})
}

func (h guardHost) Read(ctx context.Context, session string) (guard.Digest, error) {
	return methodRead.Call(ctx, h.Conn, aboutSession{session})
}

func (h guardHost) Revive(ctx context.Context, session string) error {
	_, err := methodRevive.Call(ctx, h.Conn, aboutSession{session})
	return err
}

func (h guardHost) IsGuest(ctx context.Context, session string) (bool, error) {
	described, err := methodDescribe.Call(ctx, h.Conn, aboutSession{session})
	return err != nil || h.Guest(described) != nil, err
}

func (h guardHost) Deliver(ctx context.Context, delivery guard.Delivery) (bool, error) {
	return methodDeliver.Call(ctx, h.Conn, delivery)
}

func (h guardHost) Note(ctx context.Context, at guard.Position, note hold.Note) (bool, error) {
	return methodNote.Call(ctx, h.Conn, placedNote{at, note})
}

func (h guardHost) Compact(ctx context.Context, session string) error {
	_, err := methodCompact.Call(ctx, h.Conn, aboutSession{session})
	return err
}

func (h guardHost) KeepPolicy(snapshot policy.Snapshot) {
	_ = noteKeepPolicy.Send(h.Conn, snapshot) // It fails only if DSH is gone, and then no policy matters.
}

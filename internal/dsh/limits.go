package dsh

import (
	"context"
	"path/filepath"
	"sync"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/internal/dsh/config"
	"github.com/subgate/subgate/internal/dsh/guard"
	"github.com/subgate/subgate/internal/dsh/host"
	"github.com/subgate/subgate/internal/dsh/policy"
	"github.com/subgate/subgate/internal/dsh/rpc"
)

// limitsQuestion is what plugin/limits.js asks about: a session and, for some methods, its call or its input.
type limitsQuestion struct {
	Session  host.Session    `json:"session"`
	Tool     string          `json:"tool"`
	Args     jsontext.Value  `json:"args"`
	Messages []guard.Message `json:"messages"`
}

// startLimits registers the limits' methods. ctx lasts as long as the process serves,
// and stop is called after the last handler has returned.
func startLimits(ctx context.Context, dsh *host.Host) (rewrite host.Rewriter, stop func()) {
	home, _ := config.Home() // The config was read with it.
	g := guard.New(guardHost{dsh.Conn}, guard.Options{
		PolicyDir:    dsh.Config.LimitsDir,
		Agent:        dsh.Config.LimitsAgent,
		Log:          dsh.Log,
		NoticeDir:    dsh.Config.HeartbeatNoticeDir,
		AlertCommand: dsh.Config.AlertCommand,
		AlertRecord:  filepath.Join(home, "subgate-alerts.json"),
	})
	who := func(s host.Session) guard.Session {
		return guard.Session{ID: s.ID, SubAgent: s.IsSubagent(), Guest: dsh.Guest(s) != nil}
	}

	rpc.Handle(dsh.Conn, "limits/follow", func(ctx context.Context, q limitsQuestion) (any, error) {
		return nil, g.Follow(ctx, who(q.Session))
	})
	rpc.Handle(dsh.Conn, "limits/check", func(ctx context.Context, q limitsQuestion) (string, error) {
		return g.Check(ctx, who(q.Session), q.Tool, q.Args)
	})
	rpc.Handle(dsh.Conn, "limits/admit", func(ctx context.Context, q limitsQuestion) ([]int, error) {
		return g.Admit(ctx, who(q.Session), q.Messages)
	})
	rpc.Handle(dsh.Conn, "limits/endTurn", func(ctx context.Context, q limitsQuestion) (any, error) {
		return nil, g.EndTurn(ctx, who(q.Session))
	})
	rpc.Listen(dsh.Conn, "limits/forget", func(q limitsQuestion) { g.Forget(q.Session.ID) })

	var watching sync.WaitGroup
	watching.Go(func() { g.Watch(ctx) })
	rewrite = func(ctx context.Context, session host.Session, tool string, args jsontext.Value) host.Rewrite {
		delayed, note := g.Delay(ctx, who(session), tool, args)
		return host.Rewrite{Args: delayed, Note: note}
	}
	return rewrite, func() {
		watching.Wait()
		g.Close()
	}
}

// guardHost is DSH as the guard sees it.
type guardHost struct{ conn *rpc.Conn }

func (h guardHost) Events(ctx context.Context, session string, skip int) ([]policy.Event, error) {
	return rpc.Call[[]policy.Event](ctx, h.conn, "limits/events", map[string]any{"session": session, "skip": skip})
}

func (h guardHost) Reminders(ctx context.Context, session string) ([]jsontext.Value, error) {
	return rpc.Call[[]jsontext.Value](ctx, h.conn, "limits/reminders", map[string]any{"session": session})
}

func (h guardHost) Remove(ctx context.Context, session, id string) error {
	_, err := rpc.Call[any](ctx, h.conn, "limits/remove", map[string]any{"session": session, "id": id})
	return err
}

// KeepPolicy and KeptPolicy fail only if DSH is gone, and then no policy matters.
func (h guardHost) KeepPolicy(snapshot policy.Snapshot) {
	_ = h.conn.Notify("limits/keepPolicy", snapshot)
}

func (h guardHost) KeptPolicy() policy.Snapshot {
	snapshot, _ := rpc.Call[policy.Snapshot](context.Background(), h.conn, "limits/keptPolicy", nil)
	return snapshot
}

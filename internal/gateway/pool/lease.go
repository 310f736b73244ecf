package pool

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/engine"
	"github.com/subgate/subgate/internal/gateway/history"
	"github.com/subgate/subgate/internal/gateway/hosttools"
	"github.com/subgate/subgate/internal/jsonx"
)

// requestTime is ample for an engine that has begun a turn to call the model.
const requestTime = 100 * time.Millisecond

// Request is what an engine is needed for.
type Request struct {
	Kind    engine.Kind
	Session engine.Session
	Tools   *hosttools.Catalog
	History *history.History
	// Owner, Guest and ConversationID keep conversations apart: an engine never serves two values of any.
	Owner          string
	Guest          bool
	ConversationID string
	// ForkOf names another of the owner's conversations, which this one may continue.
	ForkOf string
	// OneShot keeps the engine from serving any other request.
	OneShot bool
}

// conversation is what a live engine has been given.
type conversation struct {
	// settings is a digest of all that is fixed for the engine's life.
	settings [sha256.Size]byte
	memory   *history.Memory
	warnings []string
}

// Lease is the use of an engine whose turn has begun. It must end with Keep or Discard.
type Lease struct {
	Engine *engine.Engine
	Warmth agentstream.Warmth
	Turn   engine.TurnStarted
	// Memory must be told all that the engine says.
	Memory *history.Memory
	// Warnings names the tools that the engine was not given.
	Warnings []string

	allowRefill func()
	pool        *Pool
	request     Request
	settings    [sha256.Size]byte
}

// Begin starts a turn on the warmest engine that fits. An idle engine that turns out
// to be broken has called no model yet, so the next best takes its place.
func (p *Pool) Begin(ctx context.Context, request Request) (*Lease, error) {
	lease := &Lease{pool: p, request: request, Memory: request.History.Remember(), allowRefill: func() {}}
	hash := sha256.New()
	settings := []any{request.Kind, request.Session, request.Tools.Tools(), request.Owner, request.Guest, request.ConversationID}
	if err := json.MarshalWrite(hash, settings, jsonx.Options, json.Deterministic(true)); err != nil {
		return nil, fmt.Errorf("digest the request's settings: %w", err)
	}
	hash.Sum(lease.settings[:0])

	if s, news := p.claimLive(lease); s != nil {
		lease.Warmth, lease.Warnings = agentstream.EngineLive, s.conversation.warnings
		if p.try(ctx, lease, s, func() error { return lease.followUp(ctx, news) }) {
			return lease, nil
		}
	}

	lease.allowRefill = p.holdRefill()
	if err := p.beginAfresh(ctx, lease); err != nil {
		lease.allowRefill()
		return nil, err
	}
	p.mu.Lock()
	p.endBackoff()
	p.mu.Unlock()
	time.AfterFunc(requestTime, lease.allowRefill)
	return lease, nil
}

// beginAfresh gives the history to an engine that has seen none of it.
func (p *Pool) beginAfresh(ctx context.Context, lease *Lease) (err error) {
	request, messages := lease.request, lease.request.History.Replay()
	past := engine.WorthResuming(messages)
	if past == 0 && ctx.Err() == nil {
		if s := p.claimSpare(request.Kind); s != nil {
			lease.Warmth = agentstream.EngineSpare
			if p.try(ctx, lease, s, func() error { return lease.claim(ctx, messages) }) {
				return nil
			}
		}
	}

	lease.Warmth = agentstream.EngineCold
	if past > 0 {
		if lease.Engine, err = p.resume(ctx, request, messages[:past]); err == nil {
			err = lease.replay(ctx, messages[past:])
		}
	} else if lease.Engine, err = p.start(ctx, request.Kind); err == nil {
		err = lease.claim(ctx, messages)
	}
	if err != nil && lease.Engine != nil {
		lease.Discard()
	}
	return err
}

// try reports whether begin succeeded on the engine of s.
func (p *Pool) try(ctx context.Context, lease *Lease, s *slot, begin func() error) bool {
	var err error
	if lease.Engine, err = p.take(ctx, s); err == nil {
		if err = begin(); err != nil {
			p.discard(s)
		}
	}
	if err != nil && ctx.Err() == nil {
		p.log.Warn("an idle engine failed, and another takes its place", "engine", lease.Warmth, "reason", err)
	}
	return err == nil
}

func (l *Lease) followUp(ctx context.Context, news agentstream.Content) (err error) {
	l.Turn, err = l.Engine.Prompt(ctx, []agentstream.Message{{Role: agentstream.RoleUser, Content: news}})
	return err
}

func (l *Lease) claim(ctx context.Context, messages []agentstream.Message) error {
	l.Engine.Claim(l.request.Session, l.request.Tools.Usable)
	return l.replay(ctx, messages)
}

func (l *Lease) replay(ctx context.Context, messages []agentstream.Message) (err error) {
	l.request.Tools.Usable() // The engine is busy with its session meanwhile.
	l.Turn, err = l.Engine.Prompt(ctx, messages)
	l.Warnings = l.request.Tools.Warnings(l.Turn.Tools)
	return err
}

// claimLive takes the one live engine that the request continues, if there is just one:
// two with the same words may have made different tool calls.
func (p *Pool) claimLive(lease *Lease) (match *slot, news agentstream.Content) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.useCredential(lease.request)
	for _, s := range p.live {
		if s.conversation.settings != lease.settings {
			continue
		}
		if rest, ok := lease.request.History.Continues(s.conversation.memory); ok {
			if match != nil {
				return nil, nil
			}
			match, news = s, rest
		}
	}
	remove(&p.live, match)
	return match, news
}

// useCredential retires the engines that hold a credential other than the request's.
func (p *Pool) useCredential(request Request) {
	if request.Kind.APIKey != p.apiKey {
		p.evictAll(&p.spares)
	}
	if request.Kind.APIKey != p.apiKey || request.Session.Token != p.token {
		p.evictAll(&p.live)
	}
	p.apiKey, p.token = request.Kind.APIKey, request.Session.Token
}

// Keep ends the lease of an engine whose turn went well, and holds it for a follow-up.
func (l *Lease) Keep() {
	if l.request.OneShot {
		l.Discard()
		return
	}
	l.allowRefill()
	p := l.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	idle, wake := context.WithTimeout(p.ctx, p.config.LiveIdle)
	p.watch(idle, &p.live, &slot{
		engine: l.Engine, wake: wake,
		conversation: &conversation{settings: l.settings, memory: l.Memory, warnings: l.Warnings},
	})
	if len(p.live) > p.config.MaxLive {
		p.evict(&p.live, p.live[0])
	}
}

// Discard ends the lease and stops the engine, with its model call and its tools.
func (l *Lease) Discard() {
	l.allowRefill()
	e := l.Engine
	l.pool.workers.Go(func() { l.pool.stop(e) })
}

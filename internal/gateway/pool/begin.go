package pool

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/engine"
	"github.com/subgate/subgate/internal/gateway/history"
	"github.com/subgate/subgate/internal/gateway/hosttools"
	"github.com/subgate/subgate/internal/gateway/redact"
	"github.com/subgate/subgate/internal/gateway/transcripts"
	"github.com/subgate/subgate/internal/jsonx"
)

const (
	// requestTime is more than enough for an engine that has begun a turn to send its model request.
	requestTime = 400 * time.Millisecond

	// A spare runs a whole turn, except for the model call, for each exchange that is replayed to it. These are the history
	// lengths, in messages, from which loading a transcript is faster: on a parked engine, and on one that has yet to start.
	resumeParkedFrom = 24
	resumeColdFrom   = 112
)

// Request describes the engine and the conversation that a run needs.
type Request struct {
	Kind    engine.Kind
	Setup   engine.Setup
	Tools   *hosttools.Catalog
	History *history.History
	// Owner, Guest and ConversationID isolate conversations: an engine never serves requests that differ in any of them.
	Owner          string
	Guest          bool
	ConversationID string
	// ForkOf names another of the owner's conversations, which this one may continue.
	ForkOf string
	// OneShot prevents the engine from being reused for another request.
	OneShot bool
	// Secrets are kept out of the transcripts on disk.
	Secrets redact.Secrets
}

// binding returns a digest of everything that is fixed for an engine's life, except for its credential.
func (r *Request) binding() (string, error) {
	hash, setup := sha256.New(), r.Setup
	fixed := []any{r.Kind.BuiltinTools, r.Kind.SearchOnly, setup.Cwd, setup.System, setup.Model, setup.Effort, setup.Servers, setup.ToolServer, r.Tools.Tools()}
	if err := json.MarshalWrite(hash, fixed, jsonx.Options, json.Deterministic(true)); err != nil {
		return "", fmt.Errorf("digest the request's settings: %w", err)
	}
	return fmt.Sprintf("%x", hash.Sum(nil)[:16]), nil
}

// Begin starts a turn on the suitable engine that needs the least preparation. An idle engine that turns
// out to be broken has not called the model yet, so Begin falls back to the next best.
func (p *Pool) Begin(ctx context.Context, request Request) (*Lease, error) {
	binding, err := request.binding()
	if err != nil {
		return nil, err
	}
	l := &Lease{pool: p, request: request, allowRefill: func() {}, kept: &transcripts.Request{
		Owner: request.Owner, ConversationID: request.ConversationID, ForkOf: request.ForkOf, History: request.History,
		Binding: binding, Secrets: request.Secrets, Engine: shape{request.Kind, request.Setup.Place()}.use(),
	}}
	l.home = home{l.kept.Folder(), request.Guest}

	if !p.followUp(ctx, l) {
		l.allowRefill = p.holdRefill()
		if err := p.beginAfresh(ctx, l); err != nil {
			l.allowRefill()
			return nil, err
		}
		time.AfterFunc(requestTime, l.allowRefill)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if l.Warmth != agentstream.EngineLive {
		p.endBackoffLocked()
	}
	if !request.Kind.SearchOnly {
		p.demand.note(l.kept.Engine, request.OneShot)
	}
	p.balanceLocked()
	return l, nil
}

// followUp tries to begin the turn on a live engine, and reports whether it did.
func (p *Pool) followUp(ctx context.Context, l *Lease) bool {
	s, words := p.claimLive(l)
	if s == nil {
		return false
	}
	if s.engine.Outdated() {
		p.retire(s)
		return false
	}
	c := s.conversation
	l.Warmth, l.Warnings, l.toolWarnings, l.holdsMore = agentstream.EngineLive, c.warnings, c.warnings, c.holdsMore
	return p.try(ctx, l, s, func() error {
		// If the earlier turns weren't stored, a file with only this turn would be mistaken for the whole conversation.
		l.open(ctx, &transcripts.Past{From: c.end}, c.end.File != "")
		return l.ask(ctx, []agentstream.Message{{Role: agentstream.RoleUser, Content: words}})
	})
}

// beginAfresh gives the conversation to an engine that has seen none of it.
func (p *Pool) beginAfresh(ctx context.Context, l *Lease) error {
	l.holdsMore = false
	p.awaitPredecessors(ctx, l)
	if l.request.Guest {
		return p.beginFrom(ctx, l, &transcripts.Past{Rest: l.request.History.Replay()})
	}
	past := p.store.Find(l.kept)
	err := p.beginFrom(ctx, l, past)
	if err == nil || past.From.File == "" || ctx.Err() != nil {
		return err
	}
	p.log.Warn("a kept transcript could not be resumed, so the conversation is being rebuilt", "reason", err)
	return p.beginFrom(ctx, l, p.store.Rebuild(l.kept))
}

func (p *Pool) beginFrom(ctx context.Context, l *Lease, past *transcripts.Past) error {
	rest, warnings, err := fitImages(ctx, past.Rest)
	if err != nil {
		return err
	}
	wanted, begin := shape{l.request.Kind, l.request.Setup.Place()}, l.resume
	short := len(rest) < resumeParkedFrom || len(rest) < resumeColdFrom && !p.hasSpare(wanted)
	if past.From.File == "" && short {
		wanted, begin = shape{Kind: l.request.Kind}, l.claim
	}

	l.Warmth = agentstream.EngineSpare
	onSpare := func() error {
		if l.process.Outdated() {
			return errors.New("the engine's settings have changed since it started")
		}
		return begin(ctx, past, rest)
	}
	if s := p.claimSpare(wanted); s == nil || !p.try(ctx, l, s, onSpare) {
		l.Warmth = agentstream.EngineCold
		if l.process, err = p.start(ctx, wanted); err != nil {
			return err
		}
		if err := begin(ctx, past, rest); err != nil {
			l.abandon()
			return err
		}
	}
	l.toolWarnings = l.request.Tools.Warnings(l.Turn.Tools)
	l.Warnings = slices.Concat(l.toolWarnings, warnings)
	return nil
}

// fitImages applies [history.FitImages] to everything except the user's last message, whose images the engine resizes faster.
func fitImages(ctx context.Context, messages []agentstream.Message) ([]agentstream.Message, []string, error) {
	if len(messages) == 0 {
		return nil, nil, context.Cause(ctx)
	}
	last := messages[len(messages)-1].Content
	results := len(last)
	for results > 0 && last[results-1].Type != agentstream.BlockToolResult {
		results--
	}
	messages = append(slices.Clone(messages[:len(messages)-1]), agentstream.Message{Role: agentstream.RoleUser, Content: last[:results]})
	fitted, warnings, err := history.FitImages(ctx, messages)
	if err == nil {
		fitted[len(fitted)-1].Content = append(fitted[len(fitted)-1].Content, last[results:]...)
	}
	return fitted, warnings, err
}

// try runs begin on the engine of s, and reports whether it succeeded.
func (p *Pool) try(ctx context.Context, l *Lease, s *slot, begin func() error) bool {
	var err error
	if l.process, err = p.take(ctx, s); err == nil {
		if err = begin(); err != nil {
			l.abandon()
		}
	}
	if err != nil && ctx.Err() == nil {
		p.log.Warn("an idle engine failed, so another is used instead", "engine", l.Warmth, "reason", err)
	}
	return err == nil
}

// claim begins the turn on a spare, and replays the messages to it.
func (l *Lease) claim(ctx context.Context, past *transcripts.Past, messages []agentstream.Message) error {
	if err := l.process.Claim(ctx, l.request.Setup, l.request.Tools.Usable); err != nil {
		return err
	}
	l.open(ctx, past, true)
	return l.ask(ctx, messages)
}

// resume begins the turn on a parked engine, which receives everything before the user's last message as a transcript.
func (l *Lease) resume(ctx context.Context, past *transcripts.Past, messages []agentstream.Message) error {
	added, words := transcripts.Split(messages)
	added = slices.Concat(past.Added, added)
	if err := l.process.Resume(ctx, l.request.Setup, l.request.Tools.Usable, slices.Concat(past.Entries, added)); err != nil {
		return err
	}
	if version := l.process.Version(); past.From.File != "" && version != past.EngineVersion {
		return fmt.Errorf("it was written by engine version %s, and this engine is version %s", past.EngineVersion, version)
	}
	l.open(ctx, past, true)
	l.file.Add(added)
	return l.ask(ctx, []agentstream.Message{{Role: agentstream.RoleUser, Content: words}})
}

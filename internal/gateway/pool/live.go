package pool

import (
	"context"
	"slices"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/history"
	"github.com/subgate/subgate/internal/gateway/transcripts"
)

// briefIdle is how long an engine waits for a follow-up if another engine could resume its conversation without loss.
const briefIdle = 3 * time.Minute

// credential is the secret with which an engine pays. It never changes during the engine's life.
type credential struct{ apiKey, token string }

func (r *Request) credential() credential { return credential{r.Kind.APIKey, r.Setup.Token} }

// conversation is the state of a live engine.
type conversation struct {
	home       home
	binding    string
	credential credential
	answer     *history.Answer
	// end is the end of the engine's transcript in the store. It is zero if the transcript isn't stored.
	end transcripts.Point
	// holdsMore means that the engine has state that a transcript can't restore: either results that it saved in
	// files, or an external MCP server that the model has called and that may have something open.
	holdsMore bool
	warnings  []string
}

// replaceable reports whether the stored transcript holds all of the engine's state.
func (c *conversation) replaceable() bool { return c.end.File != "" && !c.holdsMore }

// claimLive takes the live engine that the request continues, and returns the user's new content. It takes
// none if several match, because engines with the same text may have made different tool calls. If the
// conversation has an ID, its other engines are out of date and are stopped.
func (p *Pool) claimLive(l *Lease) (found *slot, words agentstream.Content) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.useCredentialLocked(l.request.credential())
	own := slices.DeleteFunc(slices.Clone(p.live), func(s *slot) bool { return s.conversation.home != l.home })
	fits := 0
	for _, s := range own {
		match := l.request.History.Match(s.conversation.answer, false)
		if s.conversation.binding == l.kept.Binding && match != nil && match.Whole && len(match.Rest) == 1 {
			found, words, fits = s, match.Rest[0].Content, fits+1
		}
	}
	if fits != 1 {
		found = nil
	}
	remove(&p.live, found)
	for _, s := range own {
		if s != found && l.request.ConversationID != "" {
			p.evictLocked(&p.live, s)
		}
	}
	return found, words
}

// retire stops a live engine that was claimed but can't be used.
func (p *Pool) retire(s *slot) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.evictLocked(&p.live, s)
}

// useCredentialLocked stops the idle engines that hold any other credential. A run that outlasted a
// rotation of the credential may have added such an engine since the last request.
func (p *Pool) useCredentialLocked(c credential) {
	if c.apiKey != p.apiKey {
		p.apiKey = c.apiKey
		p.evictAllLocked(&p.spares)
	}
	for _, s := range slices.Clone(p.live) {
		if s.conversation.credential != c {
			p.evictLocked(&p.live, s)
		}
	}
}

// keepLive keeps an engine for a follow-up. If the pool is full, it evicts the oldest replaceable engine, or else the oldest.
func (p *Pool) keepLive(e process, c *conversation) {
	limit := p.config.LiveIdle
	if c.replaceable() {
		limit = min(limit, briefIdle)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	idle, wake := context.WithTimeout(p.ctx, limit)
	p.watchLocked(idle, &p.live, &slot{engine: e, wake: wake, conversation: c})
	if len(p.live) > p.config.MaxLive {
		p.evictLocked(&p.live, p.live[max(0, slices.IndexFunc(p.live, func(s *slot) bool { return s.conversation.replaceable() }))])
	}
}

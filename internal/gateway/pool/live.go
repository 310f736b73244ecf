package pool

import (
	"context"
	"slices"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/history"
	"github.com/subgate/subgate/internal/gateway/transcripts"
)

// briefIdle is how long an engine waits for a follow-up if another could resume its conversation and lose nothing.
const briefIdle = 3 * time.Minute

// credential is what an engine pays with. It has one for life.
type credential struct{ apiKey, token string }

func (r *Request) credential() credential { return credential{r.Kind.APIKey, r.Setup.Token} }

// conversation is what a live engine has been given.
type conversation struct {
	home       home
	binding    string
	credential credential
	answer     *history.Answer
	// end is the end of its transcript in the store. It is zero if that isn't kept.
	end transcripts.Point
	// holdsMore means that the engine has what no transcript does: an external MCP server
	// that the model has called, which may have something open, or results that it saved in files.
	holdsMore bool
	warnings  []string
}

// replaceable reports whether a kept transcript holds all that the engine does.
func (c *conversation) replaceable() bool { return c.end.File != "" && !c.holdsMore }

// claimLive takes the one live engine that the request continues, if there is just one: two with
// the same words may have made different tool calls. It returns the user's words that are new to it.
// The other engines of a conversation with an ID are out of date, and go.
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

// retire stops a live engine that has been claimed and can't be used.
func (p *Pool) retire(s *slot) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.evictLocked(&p.live, s)
}

// useCredentialLocked retires the idle engines that hold any other. A run that
// outlasted a rotation may have left one since the last request.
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

// hold keeps an engine for a follow-up. If there is no room, the oldest goes of those that another can replace.
func (p *Pool) hold(e process, c *conversation) {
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

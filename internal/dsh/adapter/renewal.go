package adapter

import (
	"cmp"
	"context"
	"crypto/rand"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/host"
	"github.com/subgate/subgate/internal/dsh/warm"
)

// mostBytesPerToken turns a size into a number of tokens that is sure not to be too high.
const mostBytesPerToken = 6

// cacheUse follows what a run's model calls leave in the vendor's cache.
type cacheUse struct {
	// last is zero until a model call has been answered.
	last warm.Prompt
	// nextCallAt is no later than the start of the next model call.
	nextCallAt time.Time
}

func (u *cacheUse) add(usage agentstream.Usage) {
	u.last = warm.Prompt{
		UsedAt: u.nextCallAt, LifeSeconds: cmp.Or(usage.CacheSeconds, u.last.LifeSeconds),
		Tokens: usage.CacheReadTokens + usage.CacheWriteTokens, AnswerTokens: usage.OutputTokens,
	}
	u.nextCallAt = time.Now()
}

// reportCache tells the keeper what a run that has ended has left in the cache. One that made no model call has changed nothing.
func (a *Adapter) reportCache(r *run, c *conversation) {
	prompt := r.cache.last
	if prompt.UsedAt.IsZero() || a.host.Guest(r.session) != nil {
		return
	}
	c.cacheSeconds = cmp.Or(prompt.LifeSeconds, c.cacheSeconds)
	prompt.LifeSeconds = c.cacheSeconds
	if r.engineToolRan && !r.isDone {
		prompt = warm.Prompt{} // DSH's history lacks those calls, and only the run that continues this one gets them back.
	}
	a.keeper.Cached(r.session.ID, prompt)
}

// reportCompaction tells the keeper that DSH is replacing an idle session's history by a summary, which
// it asked for at the given time. Only the system prompt and the tools are still worth renewing.
func (a *Adapter) reportCompaction(session host.Session, askedAt time.Time) {
	var prompt warm.Prompt
	a.conversations.betweenSteps(session.ID, func(c *conversation) {
		if c.run.Load() == nil && a.host.Guest(session) == nil {
			c.revision, c.history, c.answer = 0, nil, ""
			size := len(c.system) + sizeOfTools(a.catalog(session, c.tools))
			prompt = warm.Prompt{UsedAt: askedAt, LifeSeconds: c.cacheSeconds, Tokens: int64(size / mostBytesPerToken)}
		}
	})
	a.keeper.Cached(session.ID, prompt)
}

// LastRequest implements [warm.Provider].
func (a *Adapter) LastRequest(session string) (request *agentstream.Request) {
	a.conversations.betweenSteps(session, func(c *conversation) {
		request = a.newRequest(c.session, &c.prompt)
		if c.answer != "" {
			request.Messages = append(request.Messages, agentstream.AssistantText(c.answer))
		}
		request.ForkOf, request.BuiltinTools = session, a.builtinTools(request)
		if tools := c.shownTools.Load(); tools != nil {
			request.Bridge = &agentstream.Bridge{Name: a.host.Config.ServerName, Tools: *tools}
		}
	})
	return request
}

// Renew implements [warm.Provider]. The request names its session only as the one that it forks,
// so the gateway leaves that session's engine and transcript as they are.
func (a *Adapter) Renew(ctx context.Context, request *agentstream.Request) (*agentstream.Answer, error) {
	defer a.conversations.touch()
	request.OneShot, request.ToolUse, request.MaxTurns = true, agentstream.ToolsRefuse, 1
	request.Cause, request.Unattended, request.Scheduled = warm.Cause, true, true
	if request.Bridge != nil {
		request.Bridge.URL, request.Bridge.Ticket = a.tickets.URL(), rand.Text() // No call is accepted on this ticket.
	}
	client, err := a.gateways.Client(false)
	if err != nil {
		return &agentstream.Answer{}, err
	}
	return client.Ask(ctx, request)
}

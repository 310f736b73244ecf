package warm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/subgate/subgate/agentstream"
)

const (
	// Cause is the ledger's label for a renewal.
	Cause = "warm"

	// question ends each renewal's request. It holds the time because no two may be the same: the
	// second would read the cache entry that the first wrote, and the session's own would expire.
	question = "It is %s. This automatic message only keeps the prompt cache alive. Reply with the word OK, and do nothing else."

	// retriesInMargin is how often a renewal is tried before the prompt expires, while the gateway or the vendor is down.
	retriesInMargin = 10
)

// renew makes one renewal, and records what came of it.
func (k *Keeper) renew(ctx context.Context, provider Provider, session string, e *entry) {
	startedAt := time.Now().UTC()
	var calls []agentstream.Usage
	request, err := k.store.loadRequest(e.Request)
	mayRetry := err == nil
	if err == nil {
		request.Messages = append(request.Messages, agentstream.UserText(fmt.Sprintf(question, startedAt.Format(time.RFC3339))))
		var answer *agentstream.Answer
		answer, err = provider.Renew(ctx, request)
		calls = agentstream.EventsOf[agentstream.Usage](answer)
	}
	if failure, ok := errors.AsType[*agentstream.Error](err); ok {
		mayRetry = failure.Passing && failure.Code != agentstream.CodeHeld
	}

	k.mu.Lock()
	var suspension string
	switch {
	case k.entries[session] != e:
	case len(calls) > 0:
		suspension = k.recordLocked(session, e, startedAt, calls[0])
	case mayRetry:
		e.retryAt = time.Now().Add(e.margin() / retriesInMargin)
		k.log.Info("a renewal of the prompt cache failed, and is retried", "session", session, "error", err)
	default:
		k.dropLocked(session)
		k.log.Info("the prompt cache is not renewed in this sleep", "session", session, "reason", err)
	}
	k.mu.Unlock()
	if suspension != "" {
		k.notice(suspension)
	}
}

// recordLocked takes in the usage of a renewal. If that suspends renewals, it returns the notice for the owner.
func (k *Keeper) recordLocked(session string, e *entry, startedAt time.Time, usage agentstream.Usage) (suspension string) {
	log := k.log.With("session", session, "read", usage.CacheReadTokens, "written", usage.CacheWriteTokens)
	if e.isHit(usage) {
		e.UsedAt, e.Renewals = startedAt, e.Renewals+1
		// A read renews a prompt for the life with which it was written, and the vendor may have shortened that since.
		e.LifeSeconds = min(e.LifeSeconds, cmp.Or(usage.CacheSeconds, e.LifeSeconds))
		k.store.prompts.Set(session, e.savedPrompt)
		k.store.misses.Delete(missesKey)
		log.Info("the prompt cache was renewed")
		return ""
	}

	k.dropLocked(session)
	log.Warn("a renewal missed the prompt cache, so there are no more in this sleep", "expected", e.Tokens)
	before, _ := k.store.misses.Get(missesKey)
	misses := before.extended(time.Now())
	k.store.misses.Set(missesKey, misses)
	if misses.SuspendedUntil.Equal(before.SuspendedUntil) {
		return ""
	}
	return fmt.Sprintf("%d renewals of the prompt cache in a row found that it was already gone, so renewals are suspended until %s. "+
		"Work continues as usual, but a wake-up may cost more. To turn renewals off, set keepWarm: false in the policy.",
		misses.Count, misses.SuspendedUntil.Format("2006-01-02 15:04 MST"))
}

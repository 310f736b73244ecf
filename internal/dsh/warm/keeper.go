package warm

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/subgate/subgate/agentstream"
)

// Provider makes a session's model calls.
type Provider interface {
	// LastRequest returns the session's latest request, with the model's answer to it, or nil if that isn't at hand. It may block.
	LastRequest(session string) *agentstream.Request
	// Renew posts such a request, with a question added, so that no tool runs and nothing is kept. It returns what has come of the answer.
	Renew(ctx context.Context, request *agentstream.Request) (*agentstream.Answer, error)
}

// Keeper renews the prompts of one agent's sleeping sessions. It is safe for concurrent use,
// and only [Keeper.Run] waits for the disk or the gateway.
type Keeper struct {
	store  store
	notice func(text string)
	log    *slog.Logger
	// changed wakes the loop of [Keeper.Run].
	changed chan struct{}

	mu sync.Mutex // guards the rest, and each entry
	// sleeps has the sessions for which something is due.
	sleeps map[string]Sleep
	// entries has the sessions whose prompt is in the vendor's cache.
	entries map[string]*entry
	// obsolete lists the saved requests that are yet to be removed.
	obsolete []string
}

// entry is one prompt. A session's next real call replaces its entry, and work on the old one then has no effect.
type entry struct {
	savedPrompt
	// stopTask is set while the request is being saved, or a renewal is under way.
	stopTask context.CancelFunc
	// retryAt is the end of the back-off after a renewal that failed.
	retryAt time.Time
}

// task is slow work on an entry.
type task func(ctx context.Context, provider Provider, session string, e *entry)

// Open returns a keeper that resumes from the state in DSH's home. notice tells the owner when renewals are suspended.
func Open(home string, notice func(text string), log *slog.Logger) *Keeper {
	return &Keeper{
		store: openStore(home, log), notice: notice, log: log, changed: make(chan struct{}, 1),
		sleeps: map[string]Sleep{}, entries: map[string]*entry{},
	}
}

// Close saves the keeper's state. [Keeper.Run] must have returned.
func (k *Keeper) Close() {
	k.removeObsolete()
	k.store.close()
}

// Sleep says when a session will next call the model.
func (k *Keeper) Sleep(session string, sleep Sleep) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.sleeps[session] == sleep {
		return
	}
	if k.sleeps[session] = sleep; sleep == (Sleep{}) {
		delete(k.sleeps, session)
	}
	k.wake()
}

// Cached says what a session's last real model call has left in the vendor's cache. The zero Prompt means nothing of use.
func (k *Keeper) Cached(session string, prompt Prompt) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.dropLocked(session)
	prompt.UsedAt = prompt.UsedAt.UTC() // This drops the monotonic reading, which stands still while the machine is suspended.
	k.entries[session] = &entry{savedPrompt: savedPrompt{Prompt: prompt}}
}

// dropLocked ends the renewals of a session's present prompt.
func (k *Keeper) dropLocked(session string) {
	if e := k.entries[session]; e != nil && e.stopTask != nil {
		e.stopTask()
	}
	if saved, isSaved := k.store.prompts.Get(session); isSaved {
		k.store.prompts.Delete(session)
		k.obsolete = append(k.obsolete, saved.Request)
	}
	delete(k.entries, session)
	k.wake()
}

func (k *Keeper) wake() {
	select {
	case k.changed <- struct{}{}:
	default:
	}
}

// Run makes the renewals until ctx ends.
func (k *Keeper) Run(ctx context.Context, provider Provider) {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	start := func(do task, session string, e *entry) {
		// A model call that began after the expiry would only write the prompt again.
		ctx, stop := context.WithTimeout(ctx, time.Until(e.expiresAt()))
		e.stopTask = stop
		tasks.Go(func() {
			do(ctx, provider, session, e)
			stop()
			k.mu.Lock()
			defer k.mu.Unlock()
			e.stopTask = nil
			k.wake()
		})
	}
	for ctx.Err() == nil {
		// Another DSH on this home may have renewed a prompt that would otherwise look expired.
		_ = k.store.prompts.Load() // The table's next save reports a failure.
		timer := time.NewTimer(k.review(time.Now(), start))
		k.removeObsolete()
		select {
		case <-timer.C:
		case <-k.changed:
		case <-ctx.Done():
		}
		timer.Stop()
	}
}

// review drops the prompts that have expired, and calls start, under the lock, for each task that is due.
// It returns how long it is until the next review.
func (k *Keeper) review(now time.Time, start func(do task, session string, e *entry)) (wait time.Duration) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for session, saved := range k.store.prompts.All() {
		if e := k.entries[session]; e == nil || saved.UsedAt.After(e.UsedAt) {
			k.entries[session] = &entry{savedPrompt: saved}
		}
	}
	misses, _ := k.store.misses.Get(missesKey)
	wait = firstSuspension
	for session, e := range k.entries {
		at, isPlanned := e.nextRenewal(k.sleeps[session], now)
		if at.Before(e.retryAt) {
			at = e.retryAt
		}
		switch {
		case e.stopTask != nil:
		case !now.Before(e.expiresAt()):
			k.dropLocked(session)
		case !isPlanned || at.Before(misses.SuspendedUntil):
			wait = min(wait, e.expiresAt().Sub(now))
		case e.Request == "":
			start(k.save, session, e)
		case now.Before(at):
			wait = min(wait, at.Sub(now))
		default:
			start(k.renew, session, e)
		}
	}
	return wait
}

func (k *Keeper) removeObsolete() {
	k.mu.Lock()
	names := k.obsolete
	k.obsolete = nil
	k.mu.Unlock()
	for _, name := range names {
		k.store.removeRequest(name)
	}
}

// save stores the request that a session's renewals will send. If it can't, there are none in this sleep.
func (k *Keeper) save(_ context.Context, provider Provider, session string, e *entry) {
	name, err := "", errors.New("it is no longer in memory")
	if request := provider.LastRequest(session); request != nil {
		name, err = k.store.saveRequest(request)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	switch isCurrent := k.entries[session] == e; {
	case err == nil && isCurrent:
		e.Request = name
		k.store.prompts.Set(session, e.savedPrompt)
	case err == nil:
		k.obsolete = append(k.obsolete, name)
	case isCurrent:
		k.dropLocked(session)
		k.log.Warn("the prompt cache is not renewed in this sleep, because the request can't be saved", "session", session, "error", err)
	}
}

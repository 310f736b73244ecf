package warm_test

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/warm"
	"github.com/subgate/subgate/internal/rig/testbed"
)

const (
	tokens = 150_000
	day    = 24 * time.Hour
)

// rig is a keeper on a provider whose answers the test decides.
type rig struct {
	*warm.Keeper
	t         *testing.T
	home      string
	startedAt time.Time
	stop      func()

	mu sync.Mutex // guards the rest
	// answer decides each renewal. By default it is a hit.
	answer    func(context.Context) (agentstream.Usage, error)
	minutes   []float64 // of each renewal, since startedAt
	questions []string
	notices   []string
}

func test(t *testing.T, name string, run func(*rig)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		synctest.Test(t, func(t *testing.T) {
			r := &rig{t: t, home: t.TempDir(), startedAt: time.Now(), answer: hit}
			r.start()
			defer func() { r.stop() }()
			run(r)
		})
	})
}

func hit(context.Context) (agentstream.Usage, error) {
	return agentstream.Usage{CacheReadTokens: tokens, CacheWriteTokens: 100}, nil
}

// miss finds only the system prompt and the tools, which other sessions keep alive.
func miss(context.Context) (agentstream.Usage, error) {
	return agentstream.Usage{CacheReadTokens: 8000, CacheWriteTokens: tokens}, nil
}

func (r *rig) start() {
	keeper := warm.Open(r.home, func(text string) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.notices = append(r.notices, text)
	}, slog.New(slog.DiscardHandler))
	ctx, cancel := context.WithCancel(r.t.Context())
	var running sync.WaitGroup
	running.Go(func() { keeper.Run(ctx, r) })
	r.Keeper, r.stop = keeper, func() {
		cancel()
		running.Wait()
		keeper.Close()
	}
}

func (r *rig) LastRequest(session string) *agentstream.Request {
	return &agentstream.Request{ForkOf: session, Messages: []agentstream.Message{agentstream.UserText("Hello.")}}
}

func (r *rig) Renew(ctx context.Context, request *agentstream.Request) (*agentstream.Answer, error) {
	r.mu.Lock()
	r.minutes = append(r.minutes, time.Since(r.startedAt).Minutes())
	r.questions = append(r.questions, request.Messages[1].Content[0].Text)
	decide := r.answer
	r.mu.Unlock()
	if len(request.Messages) != 2 || request.Messages[0].Content[0].Text != "Hello." {
		r.t.Errorf("a renewal has the messages %+v, want the saved one and a question", request.Messages)
	}
	usage, err := decide(ctx)
	if usage == (agentstream.Usage{}) {
		return &agentstream.Answer{}, err
	}
	return &agentstream.Answer{Events: []agentstream.Event{usage}}, err
}

func (r *rig) answerWith(answer func(context.Context) (agentstream.Usage, error)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.answer = answer
}

// sleepFor ends a turn of the session "s" on a plan, after which a reminder is due.
func (r *rig) sleepFor(d time.Duration) {
	r.Cached("s", warm.Prompt{UsedAt: time.Now(), LifeSeconds: 3600, Tokens: tokens})
	r.Sleep("s", warm.Sleep{Until: time.Now().Add(d)})
}

func (r *rig) wait(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// expect checks the times of the renewals since the last check.
func (r *rig) expect(minutes ...float64) {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	testbed.Equal(r.t, "the minutes of the renewals", r.minutes, minutes)
	r.minutes, r.startedAt = nil, time.Now()
}

func (r *rig) savedRequests() int {
	files, _ := os.ReadDir(filepath.Join(r.home, "subgate-warm"))
	return len(files)
}

func TestWhichSleepsAreRenewed(t *testing.T) {
	t.Parallel()
	plan, key := warm.Prompt{LifeSeconds: 3600, Tokens: tokens}, warm.Prompt{LifeSeconds: 300, Tokens: tokens}
	for name, c := range map[string]struct {
		prompt    warm.Prompt
		until     time.Duration
		awaitsJob bool
		renewals  int
	}{
		"nothing is due":                     {prompt: plan},
		"the cache outlasts the sleep":       {prompt: plan, until: 59 * time.Minute},
		"the wake-up races the expiry":       {prompt: plan, until: time.Hour - time.Second, renewals: 1},
		"two hours":                          {prompt: plan, until: 2 * time.Hour, renewals: 2},
		"the longest sleep that pays":        {prompt: plan, until: 12*time.Hour + 50*time.Minute, renewals: 13},
		"a longer one":                       {prompt: plan, until: 13 * time.Hour},
		"a job":                              {prompt: plan, awaitsJob: true, renewals: 3},
		"a job, and a reminder that is far":  {prompt: plan, until: day, awaitsJob: true, renewals: 3},
		"a job, and a reminder that is near": {prompt: plan, until: 30 * time.Minute, awaitsJob: true},
		"an API key":                         {prompt: key, until: 30 * time.Minute, renewals: 6},
		"an API key, and an hour":            {prompt: key, until: time.Hour},
		"the life is unknown":                {prompt: warm.Prompt{Tokens: tokens}, until: 2 * time.Hour},
		"each would write a long answer":     {prompt: warm.Prompt{LifeSeconds: 3600, Tokens: tokens, AnswerTokens: 50_000}, until: 2 * time.Hour},
	} {
		test(t, name, func(r *rig) {
			sleep := warm.Sleep{AwaitsJob: c.awaitsJob}
			if c.until > 0 {
				sleep.Until = time.Now().Add(c.until)
			}
			c.prompt.UsedAt = time.Now()
			r.Cached("s", c.prompt)
			r.Sleep("s", sleep)
			r.wait(time.Second)
			testbed.Equal(r.t, "the saved requests", r.savedRequests(), min(c.renewals, 1))
			r.wait(2 * day)
			var want []float64
			for i := range c.renewals {
				want = append(want, (time.Duration(int64(i+1)*c.prompt.LifeSeconds) * time.Second * 11 / 12).Minutes())
			}
			r.expect(want...)
			testbed.Equal(r.t, "the distinct questions", len(slices.Compact(r.questions)), c.renewals)
			testbed.Equal(r.t, "the requests that outlived the cache", r.savedRequests(), 0)
		})
	}
}

func TestRenewals(t *testing.T) {
	t.Parallel()
	test(t, "end when the reminder is deleted", func(r *rig) {
		r.sleepFor(5 * time.Hour)
		r.wait(time.Hour)
		r.Sleep("s", warm.Sleep{})
		r.wait(day)
		r.expect(55)
	})

	test(t, "end when a hold that keeps growing is no longer worth them", func(r *rig) {
		r.sleepFor(6 * time.Hour)
		for range 4 {
			r.wait(5 * time.Hour)
			r.Sleep("s", warm.Sleep{Until: time.Now().Add(6 * time.Hour)})
		}
		r.expect(55, 110, 165, 220, 275, 330, 385, 440, 495, 550)
	})

	test(t, "give way to the session's next call", func(r *rig) {
		r.answerWith(func(ctx context.Context) (agentstream.Usage, error) {
			<-ctx.Done()
			return miss(ctx)
		})
		r.sleepFor(2 * time.Hour)
		r.wait(56 * time.Minute)
		r.answerWith(hit)
		r.sleepFor(90 * time.Minute)
		r.wait(time.Second)
		testbed.Equal(r.t, "the saved requests", r.savedRequests(), 1)
		r.wait(day)
		r.expect(55, 56+55)
	})

	test(t, "survive a restart, but not one that outlasts the cache", func(r *rig) {
		until := time.Now().Add(10 * time.Hour)
		r.sleepFor(10 * time.Hour)
		for _, down := range []time.Duration{52 * time.Minute, 2 * time.Hour} {
			r.wait(time.Hour)
			r.stop()
			r.wait(down)
			r.start()
			r.wait(time.Minute) // DSH takes a while to read its sessions.
			r.Sleep("s", warm.Sleep{Until: until})
		}
		r.wait(day)
		r.expect(55, 113, 168)
	})

	test(t, "are left alone by a second DSH on the home", func(r *rig) {
		r.sleepFor(3 * time.Hour)
		r.wait(time.Minute)
		second := &rig{t: r.t, home: r.home}
		second.start()
		defer second.stop()
		r.wait(day)
		r.expect(55, 110, 165)
		second.expect()
	})

	test(t, "are retried while the gateway is down, until the cache expires", func(r *rig) {
		r.answerWith(func(context.Context) (agentstream.Usage, error) { return agentstream.Usage{}, errors.New("down") })
		r.sleepFor(5 * time.Hour)
		r.wait(55*time.Minute + 45*time.Second)
		down := r.answer
		r.answerWith(hit)
		r.wait(time.Minute)
		r.answerWith(down)
		r.wait(day)
		r.expect(55, 55.5, 56, 111, 111.5, 112, 112.5, 113, 113.5, 114, 114.5, 115, 115.5)
	})

	test(t, "end when scheduled work is held", func(r *rig) {
		r.answerWith(func(context.Context) (agentstream.Usage, error) {
			return agentstream.Usage{}, &agentstream.Error{Code: agentstream.CodeHeld, Passing: true}
		})
		r.sleepFor(5 * time.Hour)
		r.wait(day)
		r.expect(55)
	})

	test(t, "count although the model then tries a tool", func(r *rig) {
		r.answerWith(func(ctx context.Context) (agentstream.Usage, error) {
			usage, _ := hit(ctx)
			return usage, &agentstream.Error{Code: agentstream.CodeMaxTurns}
		})
		r.sleepFor(2 * time.Hour)
		r.wait(day)
		r.expect(55, 110)
	})

	test(t, "end when the vendor shortens the cache's life", func(r *rig) {
		r.answerWith(func(context.Context) (agentstream.Usage, error) {
			return agentstream.Usage{CacheReadTokens: tokens, CacheSeconds: 300}, nil
		})
		r.sleepFor(5 * time.Hour)
		r.wait(day)
		r.expect(55)
	})

	test(t, "are suspended by misses in a row", func(r *rig) {
		sleeps := func(count int, answer func(context.Context) (agentstream.Usage, error)) {
			r.answerWith(answer)
			for range count {
				r.sleepFor(10 * time.Hour)
				r.wait(10 * time.Hour)
			}
		}
		sleeps(2, miss)
		r.expect(55, 655)
		sleeps(1, hit)
		r.expect(55, 110, 165, 220, 275, 330, 385, 440, 495, 550)
		sleeps(3, miss)
		r.expect(55, 655, 1255)
		if len(r.notices) != 1 || !strings.Contains(r.notices[0], "3 renewals") {
			r.t.Errorf("the notices are %q, want one of three misses", r.notices)
		}
		r.stop()
		r.start()
		sleeps(8, miss)
		r.expect(2*600+55, 7*600+55)
	})

	test(t, "go on from the files of version 1", func(r *rig) {
		r.stop()
		testbed.Must(r.t, os.CopyFS(r.home, os.DirFS("testdata/v1")))
		r.answerWith(miss)
		r.start()
		testbed.Equal(r.t, "the requests that have a row", r.savedRequests(), 1)
		r.Sleep("s", warm.Sleep{Until: time.Now().Add(3 * time.Hour)})
		r.wait(day)
		r.expect(25)
		testbed.Equal(r.t, "the notices after a third miss", len(r.notices), 1)
	})
}

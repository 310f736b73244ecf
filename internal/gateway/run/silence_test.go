package run_test

import (
	"errors"
	"testing"
	"time"

	"github.com/subgate/subgate/internal/gateway/engine"
)

func TestSilenceIsBounded(t *testing.T) {
	for want, c := range map[string]struct {
		before func(r *rig)
		bound  time.Duration
	}{
		"upstream: the vendor did not begin its answer for 5 minutes passing=true": {func(*rig) {}, 5 * time.Minute},
		"upstream: the vendor sent nothing more of its answer for 10 minutes":      {func(r *rig) { r.begin("1", a) }, 10 * time.Minute},
		"upstream: the vendor sent nothing more of its answer for 10 minutes passing=true": {func(r *rig) {
			// Each attempt starts well, and then stalls until the engine abandons it.
			r.begin("1")
			time.Sleep(6*time.Minute + time.Second)
			r.say(engine.StreamEnded{Cut: true}, engine.Requesting{})
			r.begin("2")
			r.want("permit")
		}, 4 * time.Minute},
		"upstream: the vendor sent nothing to a sub-agent or a search for 30 minutes": {func(r *rig) {
			r.message("1", delegate)
			r.say(bySubagent(shell))
			r.endBatch("sub", shell)
			r.want("tool agent", "tool sh", "permit", "continue")
		}, 30 * time.Minute},
		"engine_failed: the engine gave no sign of life for 1m0s, and was stopped passing=true": {func(r *rig) {
			r.message("1", shell)
			r.want("tool sh")
			r.engine.Freeze()
		}, time.Minute},
	} {
		t.Run(want, func(t *testing.T) {
			scenario(t, nil, func(r *rig) {
				c.before(r)
				time.Sleep(c.bound - time.Second)
				r.want()
				time.Sleep(time.Second)
				r.want("error " + want)
			})
		})
	}
}

func TestLongWorkIsNoSilence(t *testing.T) {
	scenario(t, nil, func(r *rig) {
		r.say(engine.Compacting{})
		for _, piece := range []engine.Output{engine.StreamStarted{MessageID: "1"}, engine.Delta{Text: "hm"}, engine.Progress{}, engine.Progress{}} {
			time.Sleep(9 * time.Minute)
			r.say(piece)
		}
		r.message("1", shell, a)
		time.Sleep(24 * time.Hour)
		r.ask(a)
		time.Sleep(24 * time.Hour)
		r.reply("a")
		r.setPermit(func() error { time.Sleep(time.Hour); return nil })
		r.endBatch("", shell, a)
		time.Sleep(time.Hour + time.Minute)
		r.say(finished)
		r.want("tool sh", "tool a", "posted", "answer a", "permit", "continue", "done")
	})
}

func TestRetriesAreBounded(t *testing.T) {
	scenario(t, nil, func(r *rig) {
		for attempt := 1; attempt <= 3; attempt++ {
			r.say(engine.Retry{Attempt: attempt, MaxRetries: 4, DelayMs: 20_000, Status: 529, Kind: "overloaded"})
			time.Sleep(20 * time.Second)
		}
		r.want("warning the model call failed (HTTP 529, overloaded); retry 1", "warning",
			"error overloaded: the model call failed (HTTP 529, overloaded), and the next try is 20 s away passing=true")
	})
}

func TestACrashIsPassing(t *testing.T) {
	scenario(t, nil, func(r *rig) {
		r.engine.Crash(errors.New("killed"))
		r.want("error engine_failed: killed passing=true")
	})
}

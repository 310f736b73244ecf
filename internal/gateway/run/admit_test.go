package run_test

import (
	"testing"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/engine"
	"github.com/subgate/subgate/internal/gateway/run"
)

var (
	shell    = use("sh", "Bash", `{"command":"make"}`)
	delegate = use("agent", "Agent", `{"model":"haiku"}`)
)

func TestEachLaterCallIsPermittedOnce(t *testing.T) {
	scenario(t, nil, func(r *rig) {
		r.begin("1", delegate)
		r.check(delegate)
		r.want("tool agent")
		r.say(engine.StreamEnded{})
		r.want("permit haiku", "allow agent")

		r.endBatch("sub", shell)
		r.want("tool sh", "permit sub", "continue")
		r.endBatch("", delegate)
		r.say(engine.Requesting{})
		r.want("permit main", "continue")

		r.message("2")
		r.say(engine.Requesting{}) // The engine continues by itself.
		r.want("permit main")
		r.say(finished)
		r.want("done")
	})
}

func TestAHoldLetsTheCommandsFinish(t *testing.T) {
	scenario(t, nil, func(r *rig) {
		r.message("1", delegate, shell)
		r.check(delegate)
		r.want("tool agent", "tool sh", "permit haiku", "allow agent")
		r.hold()
		r.endBatch("sub")
		r.check(shell)
		time.Sleep(time.Hour)
		r.want("permit sub", "stop", "allow sh")

		r.setPermit(func() error { return nil })
		r.check(use("late", "WebSearch", `{}`))
		r.endBatch("", delegate, shell)
		r.want("deny late: Stopped by the gateway", "stop")
		r.say(stopped)
		r.want("error held:  passing=true")
		if r.outcome.Failure(held).Retryable {
			t.Error("a run that ran tools is retryable")
		}
	})
}

func TestSubagentsTakeTurnsToCallTheModel(t *testing.T) {
	scenario(t, func(job *run.Job) { job.OneCallAtATime = func() bool { return true } }, func(r *rig) {
		second, third := use("second", "Agent", `{}`), use("third", "WebSearch", `{}`)
		r.message("1", delegate, second, third)
		r.check(delegate)
		r.check(second)
		r.check(third)
		r.want("tool agent", "tool second", "tool third", "permit haiku", "allow agent")

		r.checkFor(delegate.ID, shell)
		r.endBatch(delegate.ID, shell)
		r.want("permit main", "allow second", "allow sh", "tool sh")
		search := use("search", "WebSearch", `{}`)
		r.checkFor(second.ID, search)
		r.want("permit main", "allow third")
		r.say(engine.DelegationEnded{CallID: third.ID})
		r.want("permit agent", "continue")
		r.say(engine.DelegationEnded{CallID: delegate.ID})
		r.want("permit second", "allow search")
		r.hold()
		r.endBatch(second.ID, search)
		r.want("tool search", "permit second", "stop")
	})
}

func TestAHiddenAgentWorksWithinAnothersTurn(t *testing.T) {
	scenario(t, func(job *run.Job) { job.OneCallAtATime = func() bool { return true } }, func(r *rig) {
		r.message("1", delegate)
		r.check(delegate)
		r.want("tool agent", "permit haiku", "allow agent")

		search := use("search", "WebSearch", `{}`)
		r.checkFor("compactor", search)
		r.endBatch("compactor", search)
		r.want("permit compactor", "allow search", "tool search", "permit compactor", "continue")
	})
}

func TestAHoldEndsAContinuationAtOnce(t *testing.T) {
	scenario(t, nil, func(r *rig) {
		r.message("1")
		r.hold()
		r.say(engine.Requesting{})
		r.want("permit main", "error held")
	})
}

func TestAnInterjectionNeedsAPermitToo(t *testing.T) {
	call := use("a", echo, `{}`)
	for name, isHeld := range map[string]bool{"permitted": false, "held": true} {
		t.Run(name, func(t *testing.T) {
			scenario(t, nil, func(r *rig) {
				r.message("1", call)
				r.ask(call)
				r.reply("a", agentstream.UserText("use blue"))
				r.want("tool a", "posted", `answer a: "a" end=true`)
				if isHeld {
					r.hold()
				}
				r.say(finished)
				if isHeld {
					r.want("permit main", "error held")
				} else {
					r.say(engine.Requesting{}, finished)
					r.want("permit main", "done")
				}
				if prompts := r.engine.Prompts(); (len(prompts) == 0) != isHeld {
					t.Errorf("the engine was prompted with %v", prompts)
				}
			})
		})
	}
}

func TestTheLimitCountsEarlierRuns(t *testing.T) {
	scenario(t, func(job *run.Job) { job.EarlierCalls = job.MaxTurns - 1 }, func(r *rig) {
		r.message("1", shell)
		r.endBatch("", shell)
		r.say(stopped)
		r.want("tool sh", "stop", "error max_turns: stopped unfinished after 10 model calls; the limit is 10 (GATEWAY_MAX_TURNS")
	})
}

func TestAFullContextIsNotContinued(t *testing.T) {
	scenario(t, nil, func(r *rig) {
		r.message("1")
		r.say(engine.Requesting{ContextFull: true})
		r.want("error context_overflow")
	})
}

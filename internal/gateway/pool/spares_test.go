package pool

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/subgate/subgate/agentstream"
)

const (
	live  = agentstream.EngineLive
	spare = agentstream.EngineSpare
	cold  = agentstream.EngineCold
)

var errBroken = errors.New("broken")

func TestSparesAreOnlyOfTheKindsInUse(t *testing.T) {
	withPool(t, func(f *fixture) {
		f.wait(2 * inUseFor)
		f.wantRunning("before any conversation", "spare tools")

		f.want("the first engine", f.chat("a").turn(), spare)
		f.wait(10 * time.Minute)
		f.wantRunning("after a conversation", "parked tools in /work", "spare tools", "spare tools")

		other := f.chat("b")
		other.Kind.BuiltinTools, other.Setup.Cwd = false, "/other"
		f.want("the engine of a kind that wasn't in use", other.turn(), cold)
		f.wait(10 * time.Minute)
		f.wantRunning("after one of each kind", "parked none in /other", "parked tools in /work", "spare none", "spare none", "spare tools", "spare tools")

		f.wait(24 * time.Hour)
		f.wantRunning("a day later", "parked none in /other", "spare none", "spare none")
	})
}

func TestATitleKeepsNoEngineAndOnlyBrieflyASpare(t *testing.T) {
	withPool(t, func(f *fixture) {
		f.chat("a").turn()
		f.wait(10 * time.Minute)
		title := f.chat("")
		title.Kind.BuiltinTools, title.OneShot = false, true
		title.turn()
		f.wantRunning("after a title", "parked tools in /work", "spare none", "spare tools", "spare tools")
		f.wait(askedFor + time.Minute)
		f.wantRunning("later", "parked tools in /work", "spare tools", "spare tools")
	})
}

func TestManyConversationsLeaveAsFewEnginesAsTwo(t *testing.T) {
	withPool(t, func(f *fixture) {
		for i := range 100 {
			c := f.chat(string(rune('a' + i)))
			c.Setup.Cwd = []string{"/x", "/y", "/z"}[i%3]
			c.turn("Bash")
		}
		f.wait(10 * time.Minute)
		f.wantRunning("ten minutes later", "parked tools in /x", "parked tools in /z", "spare tools", "spare tools")
	})
}

func TestAfterARestartAnEngineIsParkedForTheLastConversation(t *testing.T) {
	withPool(t, func(f *fixture) {
		c := f.chat("a")
		c.turn("Bash")
		f.restart()
		f.want("the engine, and the calls recalled", []any{c.turn(), c.recalledCalls()}, []any{spare, 1})
	})
}

func TestWithNoSparesOneEngineIsTriedAndStopped(t *testing.T) {
	withPool(t, func(f *fixture) {
		<-f.Probed()
		f.want("starts", len(f.launches), 1)
		f.want("engines", f.running(), nil)
		f.want("the engine", f.chat("a").turn(), cold)
		f.wantRunning("after a turn", "live tools")
	}, func(c *Config) { c.Spares = 0 })
}

func TestStartsBackOffWhileTheyFailAndTheStatusSaysWhy(t *testing.T) {
	withPool(t, func(f *fixture) {
		f.failLaunches(errBroken)
		for _, e := range f.alive() {
			e.Crash(errBroken)
		}
		last := time.Now()
		f.wait(2 * time.Minute)
		var gaps []float64
		for _, at := range slices.CompactFunc(f.launches, time.Time.Equal) {
			gaps, last = append(gaps, at.Sub(last).Seconds()), at
		}
		f.want("seconds between starts", gaps, []float64{0.25, 0.5, 1, 2, 4, 8, 16, 30, 30})
		counts, _ := f.Status()
		f.want("the problem", counts.Problem, "broken")

		c := f.chat("a")
		c.messages = []agentstream.Message{agentstream.UserText("hi")}
		_, err := c.post()
		f.want("a request gets the reason", errors.Is(err, errBroken), true)

		f.failLaunches(nil)
		f.want("the engine once they start again", c.turn(), cold)
		counts, _ = f.Status()
		f.want("the status, with no wait for the back-off", counts, agentstream.EngineCounts{Spares: 2, Parked: 1, Live: 1})
	})
}

func TestALostParkedEngineIsNotStartedOverAndOver(t *testing.T) {
	withPool(t, func(f *fixture) {
		f.chat("a").turn()
		f.wait(10 * time.Minute)
		for _, e := range f.alive() {
			if e.shape.parked() {
				e.Crash(errBroken)
			}
		}
		f.wait(10 * time.Minute)
		counts, _ := f.Status()
		f.want("the status", counts, agentstream.EngineCounts{Spares: 2})
	})
}

func TestAnIdleEngineThatRefusesItsPromptIsReplaced(t *testing.T) {
	withPool(t, func(f *fixture) {
		c := f.chat("a")
		c.turn("Bash")
		for _, e := range f.alive() {
			e.refusal = errBroken
		}
		f.want("the engine, and the calls recalled", []any{c.turn(), c.recalledCalls()}, []any{cold, 1})
	})
}

func TestARequestThatIsSlowToSetUpKeepsNoSpareFromStarting(t *testing.T) {
	withPool(t, func(f *fixture) {
		for _, e := range f.alive() {
			e.promptTime = 10 * time.Second
		}
		go f.chat("slow").turn()
		f.wait(longestHold)
		counts, _ := f.Status()
		f.want("spares", counts.Spares, 1)
		f.wait(11 * time.Second)
		f.wantRunning("once it has been answered", "live tools", "parked tools in /work", "spare tools", "spare tools")
	})
}

func TestSparesWaitForARequestThatIsSettingUp(t *testing.T) {
	withPool(t, func(f *fixture) {
		c := f.chat("a")
		lease := c.begin()
		f.wait(requestTime / 2)
		f.wantRunning("as the model is called", "live tools")
		f.wait(time.Second)
		f.wantRunning("while it answers", "live tools", "parked tools in /work", "spare tools", "spare tools")
		c.finish(lease)
	})
}

package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/rig/scripted"
)

// count prints the measures that aren't times to first text.
func (b *bench) count() (err error) {
	if !b.only.MatchString("Counts") {
		return nil
	}
	stage, baseline, err := b.newContest(scenario{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, baseline.stop(), stage.Close()) }()

	var ours, theirs counts
	if ours, err = b.countOne(stage, overHTTP{stage.Client}, stage.PID()); err != nil {
		return err
	}
	if theirs, err = b.countOne(stage, baseline, baseline.cmd.Process.Pid); err != nil {
		return err
	}
	hangUp, err := b.timeHangUp(stage)
	if err != nil {
		return err
	}
	fmt.Println("| Counts | subgate | Baseline |")
	fmt.Println("|---|--:|--:|")
	fmt.Printf("| Upstream bytes after the cached prefix, 10th turn of 5 kB | %d | %d |\n", ours.uncached, theirs.uncached)
	fmt.Printf("| Model calls for a turn with no tool | %.1f | %.1f |\n", ours.calls, theirs.calls)
	fmt.Printf("| Own memory, idle after those turns, MiB | %.1f | %.1f |\n", ours.idle, theirs.idle)
	fmt.Printf("| Own memory, idle after every input above, MiB | %.1f | %.1f |\n", ours.afterAll, theirs.afterAll)
	fmt.Printf("| From a hang-up to the model call's end, ms | %.0f | |\n", hangUp)
	return nil
}

type counts struct {
	uncached              int
	calls, idle, afterAll float64
}

func (b *bench) countOne(stage stage, c contender, pid int) (n counts, err error) {
	const turns, turnBytes = 10, 5000
	stage.Model.Play(scripted.Steps(scripted.Say("Yes.")))
	request := scenario{}.opening()
	for range turns {
		request.Messages = append(request.Messages, agentstream.UserText(prose(turnBytes)))
		answer, err := c.send(b.ctx, request, func() {})
		if err != nil {
			return n, err
		}
		request.Messages = append(request.Messages, agentstream.AssistantText(answer))
	}
	uncached, err := scripted.UncachedBytes(stage.Model.Calls())
	if err != nil {
		return n, err
	}
	n.uncached, n.calls = uncached[len(uncached)-1], float64(len(uncached))/turns
	time.Sleep(trimTime)
	if n.idle, _, err = memory(pid); err != nil {
		return n, err
	}

	for _, s := range slices.DeleteFunc(slices.Clone(scenarios), func(s scenario) bool { return s.viaAsk }) {
		attempt := b.newAttempt(s, stage)
		err := attempt.sample(&series{contender: c})
		if attempt.close(); err != nil {
			return n, fmt.Errorf("%s: %w", s.name, err)
		}
	}
	time.Sleep(trimTime)
	n.afterAll, _, err = memory(pid)
	return n, err
}

func (b *bench) timeHangUp(stage stage) (float64, error) {
	var times []float64
	stage.Model.Play(scripted.Steps(scripted.Reply{Blocks: agentstream.Content{agentstream.TextBlock("Well")}, Fault: scripted.Stall}))
	for range b.samples {
		if err := stage.settle(b.ctx); err != nil {
			return 0, err
		}
		ctx, hangUp := context.WithCancel(b.ctx)
		request := &agentstream.Request{Stream: true, Messages: []agentstream.Message{agentstream.UserText("Go on.")}}
		_, err := overHTTP{stage.Client}.send(ctx, request, hangUp)
		hungUp := time.Now()
		if hangUp(); !errors.Is(err, context.Canceled) {
			return 0, fmt.Errorf("a stalled answer ended by itself: %w", err)
		}
		<-stage.Model.LastCall().Done()
		times = append(times, milliseconds(time.Since(hungUp)))
	}
	return median(times), nil
}

// Package run follows one request's turn on an engine, and tells it as events.
package run

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/credential"
	"github.com/subgate/subgate/internal/gateway/engine"
	"github.com/subgate/subgate/internal/gateway/hosttools"
	"github.com/subgate/subgate/internal/gateway/redact"
)

// Engine is what a run needs of an [*engine.Engine].
type Engine interface {
	Next(context.Context) (engine.Output, error)
	Prompt(context.Context, []agentstream.Message) (engine.TurnStarted, error)
	Probe()
}

// Job is a turn that has begun, and how to tell it.
type Job struct {
	Engine Engine
	Turn   engine.TurnStarted
	Tools  *hosttools.Catalog
	Host   *hosttools.Host
	// Auth decides what advice a refused credential gets.
	Auth    credential.Kind
	Secrets redact.Secrets

	// MaxTurns bounds the main agent's model calls, and SubagentTurns those of each sub-agent.
	MaxTurns, SubagentTurns int
	// EarlierCalls is how many of MaxTurns the turn has used in earlier runs.
	EarlierCalls int
	// Stream sends text as it comes, and not in whole blocks.
	Stream bool
	// Parallel posts the bridged calls of one message together.
	Parallel bool
	// OneCallAtATime reports whether sub-agents and searches must take turns to call the model, so
	// that each call is permitted in the light of the last. Their tools still run side by side.
	OneCallAtATime func() bool
	// RefuseTools lets no tool run.
	RefuseTools bool

	// Emit takes every event but the last. It may be called from several goroutines.
	Emit func(agentstream.Event)
	// Observe sees each of the engine's outputs before the run acts on it.
	Observe func(engine.Output)
	// Permit is asked before each model call after the first. Its error ends the run, once the tools
	// that are running have finished. It may block, and the run observes nothing meanwhile.
	Permit func(ctx context.Context, model string) error
	// Waiting is told true when the run begins to wait for nothing but its host, and false
	// when that is over. The two alternate, and the last is false.
	Waiting func(bool)
}

// run belongs to the goroutine that calls [Follow]. The goroutines
// of the bridged calls use only Job, interjection and hostWaits.
type run struct {
	Job
	outcome Outcome

	answer answer
	// streamID and countedID are those of the main agent's last message that was streamed, and counted.
	streamID, countedID string
	phase               phase
	unreported          agentstream.Usage // since the last result
	failingSince        time.Time
	silence             silence

	// permitted means that the main agent's next model call has been admitted.
	permitted     bool
	modelCalls    int
	subagentCalls map[string]int
	// ending, once set, admits no more model calls, and is the run's error.
	ending  error
	refused bool // by the vendor's safeguards

	calls map[string]*call // by ID, until their batch ends
	// lastCall is the main agent's latest, in its current message.
	lastCall *call
	// deferred holds the requests that wait for the end of the stream.
	deferred     []func()
	invocations  sync.WaitGroup
	hostWaits    hostWaits
	interjection interjection
	delegations  delegationQueue
}

// phase is where the main agent is in a model call.
type phase int

const (
	betweenCalls phase = iota
	requesting
	streaming
)

// Follow reads the turn to its end. The error is an [*agentstream.Error] unless the engine broke or ctx ended.
func Follow(ctx context.Context, job Job) (Outcome, error) {
	r := &run{
		Job: job, answer: answer{emit: job.Emit}, hostWaits: hostWaits{tell: job.Waiting},
		permitted: true, modelCalls: job.EarlierCalls, subagentCalls: map[string]int{}, calls: map[string]*call{},
	}
	ctx, cancel := context.WithCancel(ctx)
	err := r.follow(ctx)
	cancel()
	r.invocations.Wait()
	r.outcome.Usage.Add(r.unreported)
	return r.outcome, err
}

func (r *run) follow(ctx context.Context) error {
	for {
		output, err := r.next(ctx)
		if err != nil {
			return err
		}
		r.Observe(output)
		switch output := output.(type) {
		case engine.Requesting:
			err = r.requesting(ctx, output)
		case engine.Compacting:
			r.phase = betweenCalls
		case engine.StreamStarted:
			r.streamID, r.phase = output.MessageID, streaming
		case engine.Delta:
			if r.Stream {
				r.answer.delta(output.Type, output.Text)
			}
		case engine.Block:
			r.block(output)
		case engine.StreamEnded:
			r.streamEnded(output)
		case engine.ToolCheck:
			r.toolCheck(ctx, output)
		case engine.ToolRequest:
			r.afterStream(func() { r.toolRequest(ctx, output) })
		case engine.BatchEnded:
			r.batchEnded(ctx, output)
		case engine.DelegationEnded:
			r.delegations.answered(output.CallID)
		case engine.Retry:
			err = r.retry(output)
		case engine.Notice:
			r.warn("%s", output)
		case engine.PlanLimits:
			r.planLimits(output)
		case engine.Result:
			if over, err := r.result(ctx, output); over {
				return err
			}
		}
		if err != nil {
			return err
		}
	}
}

func (r *run) block(block engine.Block) {
	if !block.Subagent && block.MessageID != r.countedID {
		r.countedID, r.lastCall = block.MessageID, nil
		r.modelCalls++
		if block.MessageID != r.streamID {
			r.phase = betweenCalls
			r.usage(block.Usage)
		}
	}
	switch {
	case block.Type == agentstream.BlockToolUse:
		r.toolUse(block)
	case block.Subagent:
	case block.Type == agentstream.BlockText, block.Type == agentstream.BlockThinking:
		r.answer.whole(block.Type, block.Text)
	}
}

func (r *run) streamEnded(end engine.StreamEnded) {
	r.answer.retract()
	r.usage(end.Usage)
	r.phase = betweenCalls
	if end.Refused {
		r.refused, r.ending = true, engine.Refusal.Failure()
	}
	for _, act := range r.deferred {
		act()
	}
	r.deferred = nil
}

// afterStream acts now or, if the main agent's message is still streaming, at its end.
// Only then is it known whether the message stands, and only then has the host its text and usage.
func (r *run) afterStream(act func()) {
	if r.phase == streaming {
		r.deferred = append(r.deferred, act)
		return
	}
	act()
}

func (r *run) usage(usage agentstream.Usage) {
	r.unreported.Add(usage)
	r.Emit(usage)
}

// result reports whether the run is over. It isn't if the user has cut in.
func (r *run) result(ctx context.Context, result engine.Result) (over bool, err error) {
	r.outcome.Usage.Add(result.Usage())
	r.unreported = agentstream.Usage{}
	if ending, failed := result.Ending(); failed {
		return true, r.fail(ending)
	}
	words := r.interjection.take()
	if len(words) > 0 && !r.permitted {
		r.admitMain(ctx)
	}
	if r.ending != nil {
		return true, r.ending
	}
	if len(words) == 0 {
		if warning := result.Warning(); warning != "" {
			r.warn("%s", warning)
		}
		return true, nil
	}
	_, err = r.Engine.Prompt(ctx, []agentstream.Message{{Role: agentstream.RoleUser, Content: words}})
	return err != nil, err
}

func (r *run) warn(format string, args ...any) {
	r.Emit(agentstream.Warning{Message: fmt.Sprintf(format, args...)})
}

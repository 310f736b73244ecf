// Package run follows one request's turn on an engine, and reports it as events.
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

// Engine is the part of an [*engine.Engine] that a run uses.
type Engine interface {
	Next(context.Context) (engine.Output, error)
	Prompt(context.Context, []agentstream.Message) (engine.TurnStarted, error)
	Probe()
}

// Job describes a turn that has begun, its limits, and where its events go.
type Job struct {
	Engine Engine
	Turn   engine.TurnStarted
	Tools  *hosttools.Catalog
	Host   *hosttools.Host
	// Auth determines the advice that is given when the vendor rejects the credential.
	Auth    credential.Kind
	Secrets redact.Secrets

	// MaxTurns bounds the main agent's model calls, and SubagentTurns those of each sub-agent.
	MaxTurns, SubagentTurns int
	// EarlierCalls is how many of MaxTurns the turn has used in earlier runs.
	EarlierCalls int
	// Stream sends text as it arrives, rather than in complete blocks.
	Stream bool
	// Parallel posts the bridged calls of one message together.
	Parallel bool
	// OneCallAtATime reports whether sub-agents and searches must take turns to call the model, so
	// that each call is permitted in the light of the last. Their tools still run side by side.
	OneCallAtATime func() bool
	// RefuseTools prevents every tool from running.
	RefuseTools bool

	// Emit receives every event except the last. It may be called from several goroutines.
	Emit func(agentstream.Event)
	// Observe sees each of the engine's outputs before the run acts on it.
	Observe func(engine.Output)
	// Permit is called before each model call after the first. Its error ends the run once the running
	// tools have finished. It may block, and the run reads no outputs meanwhile.
	Permit func(ctx context.Context, model string) error
	// Waiting is called with true when the run starts to wait only for its host, and with false when
	// that wait ends. The two alternate, and the last call is always false.
	Waiting func(bool)
}

// run is the state of one turn. It belongs to the goroutine that calls [Follow]. The
// goroutines of bridged calls use only Job, interjection and hostWaits.
type run struct {
	Job
	outcome Outcome

	answer answer
	// streamID is the ID of the main agent's last streamed message, and countedID is that of its last counted message.
	streamID, countedID string
	phase               phase
	unreported          agentstream.Usage // usage since the last result
	failingSince        time.Time
	silence             silence

	// permitted means that the main agent's next model call has been admitted.
	permitted     bool
	modelCalls    int
	subagentCalls map[string]int
	// ending, once it is set, denies all further model calls and becomes the run's error.
	ending  error
	refused bool // whether the vendor's safeguards stopped an answer

	calls map[string]*call // by ID, until their batch ends
	// lastCall is the latest tool call in the main agent's current message.
	lastCall *call
	// deferred holds the requests that wait for the end of the stream.
	deferred     []func()
	invocations  sync.WaitGroup
	hostWaits    hostWaits
	interjection interjection
	delegations  delegationQueue
}

// phase is the main agent's position within a model call.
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

// afterStream calls act now or, if the main agent's message is still streaming, at the end of that message. Only then is
// it certain that the message is valid, and only then has the host received its text and usage.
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

// result handles the end of a turn, and reports whether the run is over. It is not over if the user has sent a message meanwhile.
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

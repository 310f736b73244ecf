// Package run follows one request's turn on an engine, and tells it as events.
package run

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/engine"
	"github.com/subgate/subgate/internal/gateway/history"
	"github.com/subgate/subgate/internal/gateway/hosttools"
)

// Engine is what a run needs of an [*engine.Engine].
type Engine interface {
	Next(context.Context) (engine.Output, error)
	Prompt(context.Context, []agentstream.Message) (engine.TurnStarted, error)
}

// Job is a turn that has begun, and how to tell it.
type Job struct {
	Engine Engine
	Memory *history.Memory
	Tools  *hosttools.Catalog
	Host   *hosttools.Host

	// MaxTurns bounds the main agent's model calls, and SubagentTurns those of each sub-agent.
	MaxTurns, SubagentTurns int
	// Stream sends text as it comes, and not in whole blocks.
	Stream bool
	// Parallel posts the bridged calls of one message together.
	Parallel bool

	// Emit takes every event but the last. It may be called from several goroutines.
	Emit func(agentstream.Event)
	// Observe sees each of the engine's outputs before the run acts on it.
	Observe func(engine.Output)
	// Permit is asked before each model call after the first. It may block, and its error ends the run.
	Permit func(ctx context.Context, model string) error
	// Waiting is told true when the run begins to wait for nothing but its host, and false
	// when that is over. The two alternate, and the last is false.
	Waiting func(bool)
}

type run struct {
	Job
	outcome Outcome

	answer answer
	// streamID and countedID are those of the last message that was streamed, and counted.
	streamID, countedID string
	streaming           bool
	modelCalls          int
	subagentCalls       map[string]int
	limited             bool // the turn was stopped at MaxTurns
	unreported          agentstream.Usage
	failingSince        time.Time
	limitResets         time.Time

	announced, mainCalls map[string]bool
	held                 []engine.ToolRequest
	invocations          sync.WaitGroup
	interjection         interjection
}

// Follow reads the turn to its end. The error is an [*agentstream.Error] if the model
// or the turn limit ended it. After any error the engine must be stopped.
func Follow(ctx context.Context, job Job) (Outcome, error) {
	r := &run{
		Job: job, answer: answer{emit: job.Emit},
		subagentCalls: map[string]int{}, announced: map[string]bool{}, mainCalls: map[string]bool{},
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
		output, err := r.Engine.Next(ctx)
		if err != nil {
			return err
		}
		r.Observe(output)
		switch output := output.(type) {
		case engine.StreamStarted:
			r.streamID, r.streaming = output.MessageID, true
			err = r.checkTurnLimit()
		case engine.Delta:
			if r.Stream {
				r.answer.delta(output.Type, output.Text)
			}
		case engine.Block:
			err = r.block(output)
		case engine.StreamEnded:
			r.answer.retract()
			r.usage(output.Usage)
			r.streaming = false
			r.releaseCalls(ctx)
		case engine.ToolRequest:
			r.held = append(r.held, output)
			r.releaseCalls(ctx)
		case engine.BatchEnded:
			r.batchEnded(output)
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

func (r *run) block(block engine.Block) error {
	if !block.Subagent && block.MessageID != r.countedID {
		if err := r.checkTurnLimit(); err != nil {
			return err
		}
		r.countedID = block.MessageID
		r.modelCalls++
		if block.MessageID != r.streamID {
			r.usage(block.Usage)
		}
	}
	switch {
	case block.Type == agentstream.BlockToolUse:
		r.toolUse(block)
	case block.Subagent:
	case block.Type == agentstream.BlockText:
		r.Memory.Said(block.Text)
		r.answer.whole(block.Type, block.Text)
	case block.Type == agentstream.BlockThinking:
		r.answer.whole(block.Type, block.Text)
	}
	return nil
}

func (r *run) usage(usage agentstream.Usage) {
	r.unreported.Add(usage)
	r.Emit(usage)
}

// result reports whether the run is over. It isn't if the user has cut in.
func (r *run) result(ctx context.Context, result engine.Result) (over bool, err error) {
	r.outcome.Usage.Add(result.Usage())
	r.unreported = agentstream.Usage{}
	if failure := result.Failure(); failure != nil {
		r.outcome.CredentialRefused = result.CredentialRefused()
		if failure.Code == agentstream.CodeRateLimit {
			failure.RetryAfterSeconds = seconds(time.Until(r.limitResets))
		}
		return true, failure
	}
	words := r.interjection.take()
	if len(words) == 0 && !r.limited {
		if !result.Completed() {
			r.warn("the engine ended the turn early: %s", result.TerminalReason)
		}
		return true, nil
	}
	if err := r.checkTurnLimit(); err != nil {
		return true, err
	}
	r.Memory.Interjected(words)
	_, err = r.Engine.Prompt(ctx, []agentstream.Message{{Role: agentstream.RoleUser, Content: words}})
	return err != nil, err
}

func (r *run) warn(format string, args ...any) {
	r.Emit(agentstream.Warning{Message: fmt.Sprintf(format, args...)})
}

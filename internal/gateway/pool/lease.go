package pool

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/engine"
	"github.com/subgate/subgate/internal/gateway/history"
	"github.com/subgate/subgate/internal/gateway/transcripts"
)

// Lease is the exclusive use of an engine whose turn has begun. It wraps the engine, so that
// it can record what the run's host is told. The caller must call End.
type Lease struct {
	Warmth agentstream.Warmth
	Turn   engine.TurnStarted
	// Warnings names the tools and images that the engine was not given.
	Warnings []string

	pool        *Pool
	request     Request
	kept        *transcripts.Request
	home        home
	allowRefill func()

	process process
	tenant  *tenant
	file    *transcripts.Writer
	// holdsMore has the same meaning as in [conversation].
	holdsMore bool
	// toolWarnings are the Warnings that stay true for as long as the engine lives.
	toolWarnings []string

	mu     sync.Mutex // guards answer, since a tool's result may come from any goroutine
	answer *history.Answer
}

// open starts recording a run that continues from past. keepable is false if past is not the whole earlier conversation.
func (l *Lease) open(ctx context.Context, past *transcripts.Past, keepable bool) {
	p, request := l.pool, l.request
	l.answer = &history.Answer{Request: request.History.End(), Earlier: past.Earlier}
	if keepable && !request.Guest && (!request.OneShot || request.ConversationID != "") {
		l.file = p.store.Create(l.kept, past, l.process.Version())
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	l.tenant = p.admitLocked(ctx, l.home)
	if l.file != nil {
		l.tenant.request = l.answer.Request
	}
}

// ask starts the turn.
func (l *Lease) ask(ctx context.Context, messages []agentstream.Message) (err error) {
	l.process.Record(l.file.Add)
	l.Turn, err = l.process.Prompt(ctx, messages)
	return err
}

// abandon stops an engine whose turn failed to begin.
func (l *Lease) abandon() {
	process, tenant := l.process, l.tenant
	process.Record(nil)
	l.file.Discard()
	l.file, l.tenant = nil, nil
	if tenant != nil {
		tenant.leave()
	}
	l.pool.workers.Go(func() {
		l.pool.stop(process)
		l.pool.dismiss(tenant)
	})
}

// Next wraps [engine.Engine.Next], and records the output.
func (l *Lease) Next(ctx context.Context) (engine.Output, error) {
	output, err := l.process.Next(ctx)
	switch output := output.(type) {
	case engine.Block:
		l.noteBlock(output)
	case engine.ToolRequest:
		l.note(history.Part{Kind: history.Bridged, Call: output.CallID})
		answer := output.Answer
		output.Answer = func(result engine.ToolResult) {
			returned := history.Part{Kind: history.Returned, Call: output.CallID}
			for _, block := range result.Content {
				returned.Bytes += len(block.Text) + len(block.Data)
			}
			if !result.Substitute { // Otherwise the host's own result replaces it, if a later request has one.
				l.note(returned)
			}
			answer(result)
		}
		return output, nil
	}
	return output, err
}

func (l *Lease) noteBlock(block engine.Block) {
	isCall := block.Type == agentstream.BlockToolUse
	if isCall && strings.HasPrefix(block.Name, "mcp__") && !strings.HasPrefix(block.Name, l.request.Tools.Prefix()) {
		l.holdsMore = true
	}
	switch {
	case isCall && block.Subagent:
		l.note(history.Part{Kind: history.Delegated, Call: block.ID})
	case isCall, block.Type == agentstream.BlockText && !block.Subagent:
		l.note(history.Part{Kind: history.Said, Message: block.MessageID, Block: block.Block})
	}
}

// Prompt wraps [engine.Engine.Prompt], and records the messages as ones that the user sent during the run.
func (l *Lease) Prompt(ctx context.Context, messages []agentstream.Message) (engine.TurnStarted, error) {
	for _, message := range messages {
		for _, block := range message.Content {
			l.note(history.Part{Kind: history.Interjected, Block: block})
		}
	}
	return l.process.Prompt(ctx, messages)
}

// Probe wraps [engine.Engine.Probe].
func (l *Lease) Probe() { l.process.Probe() }

func (l *Lease) note(part history.Part) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.answer.Parts = append(l.answer.Parts, part)
	l.file.Note(part)
}

// End finishes the lease with the run's error. Call it once every tool call has been answered or abandoned.
//
// If err is nil, the engine stays alive for a follow-up. Otherwise it is stopped, together with its model call and its tools, and
// End reports whether posting the same messages again would resume from the run's last complete model call.
func (l *Lease) End(err error) (kept bool) {
	l.allowRefill()
	p := l.pool
	if err != nil {
		l.tenant.leave()
		ending := l.ending(err)
		kept = l.file.Sync() && ending != transcripts.Rejected && (l.request.ConversationID != "" || canRetrySoon(err))
		p.workers.Go(func() {
			p.stop(l.process) // The engine may add to its transcript as it exits.
			l.closeFile(ending)
			p.dismiss(l.tenant)
		})
		return kept
	}

	l.answer.Finished = true
	end := l.closeFile(transcripts.Finished)
	if !l.request.OneShot {
		p.keepLive(l.process, &conversation{
			home: l.home, binding: l.kept.Binding, credential: l.request.credential(),
			answer: l.answer, end: end, holdsMore: l.holdsMore || l.process.SavedResults(), warnings: l.toolWarnings,
		})
		p.dismiss(l.tenant)
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	l.tenant.request = history.Mark{}
	l.tenant.leave()
	p.workers.Go(func() {
		p.stop(l.process)
		p.dismiss(l.tenant)
	})
	return false
}

// canRetrySoon reports whether the cause of an error can be expected to end within [transcripts.UnnamedRetryWindow].
func canRetrySoon(err error) bool {
	failure, ok := errors.AsType[*agentstream.Error](err)
	if !ok {
		return true
	}
	wait := time.Duration(failure.RetryAfterSeconds) * time.Second
	return wait < transcripts.UnnamedRetryWindow && (wait > 0 || failure.Code != agentstream.CodeHeld)
}

func (l *Lease) closeFile(ending transcripts.Ending) transcripts.Point {
	l.process.Record(nil)
	return l.file.Close(l.answer, ending)
}

// ending classifies a run that failed with err.
func (l *Lease) ending(err error) transcripts.Ending {
	failure, ok := errors.AsType[*agentstream.Error](err)
	if ok && len(l.answer.Parts) == 0 && (failure.Code == agentstream.CodeInvalidRequest || failure.Code == agentstream.CodeContextOverflow) {
		return transcripts.Rejected
	}
	return transcripts.CutShort
}

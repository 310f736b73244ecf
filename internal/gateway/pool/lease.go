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

// Lease is the use of an engine whose turn has begun. It stands in for that engine, and so learns
// what the run's host is told. It must end with End.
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
	// holdsMore is as for a [conversation].
	holdsMore bool
	// toolWarnings are those of Warnings that hold for as long as the engine lives.
	toolWarnings []string

	mu     sync.Mutex // guards answer, since a tool's result may come from any goroutine
	answer *history.Answer
}

// open starts the record of a run that goes on from past. keepable is false if past isn't the whole of it.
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

// abandon lets go of an engine whose turn didn't begin.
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

// Next is as for [engine.Engine].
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
			l.note(returned)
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

// Prompt is as for [engine.Engine]. It takes what the user has said in mid-run.
func (l *Lease) Prompt(ctx context.Context, messages []agentstream.Message) (engine.TurnStarted, error) {
	for _, message := range messages {
		for _, block := range message.Content {
			l.note(history.Part{Kind: history.Interjected, Block: block})
		}
	}
	return l.process.Prompt(ctx, messages)
}

// Probe is as for [engine.Engine].
func (l *Lease) Probe() { l.process.Probe() }

func (l *Lease) note(part history.Part) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.answer.Parts = append(l.answer.Parts, part)
	l.file.Note(part)
}

// End takes the run's error, once every tool call has been answered or given up. Without one, the engine
// is held for a follow-up. With one it is stopped, with its model call and its tools, and End reports
// whether the run is kept, so that the same messages would go on from its last whole model call.
func (l *Lease) End(err error) (kept bool) {
	l.allowRefill()
	p := l.pool
	if err != nil {
		l.tenant.leave()
		ending := l.ending(err)
		kept = l.file.Sync() && ending != transcripts.Rejected && (l.request.ConversationID != "" || canRetrySoon(err))
		p.workers.Go(func() {
			p.stop(l.process) // It may add to its transcript as it ends.
			l.closeFile(ending)
			p.dismiss(l.tenant)
		})
		return kept
	}

	l.answer.Finished = true
	end := l.closeFile(transcripts.Finished)
	if !l.request.OneShot {
		p.hold(l.process, &conversation{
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

// ending says how a run that failed with err has ended.
func (l *Lease) ending(err error) transcripts.Ending {
	failure, ok := errors.AsType[*agentstream.Error](err)
	if ok && len(l.answer.Parts) == 0 && (failure.Code == agentstream.CodeInvalidRequest || failure.Code == agentstream.CodeContextOverflow) {
		return transcripts.Rejected
	}
	return transcripts.CutShort
}

package adapter

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/host"
)

const (
	// summaryCalls bounds the model calls of one request for a summary. It needs more than one only if the model tries a tool.
	summaryCalls = 3
	// maxSummaryParts bounds the parts in which a history that is too long for its model is summarised.
	maxSummaryParts = 32
)

// relaySummary sends DSH the summary that it needs to compact a session. The last message of p is DSH's instruction.
func (a *Adapter) relaySummary(ctx context.Context, session host.Session, p prompt) error {
	askedAt := time.Now()
	r, summary := a.summarize(ctx, session, p)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if r.err == nil {
		a.reportCompaction(session, askedAt)
	}
	var out answer
	for _, event := range summary.Events {
		a.show(r, event, &out)
	}
	if !out.finished {
		a.show(r, nil, &out)
	}
	return methodStep.Progress(ctx, a.host.Conn, out.take())
}

// summarize returns the run that ended the work, and its answer. A history can be too long for its own summary,
// as after a move to a smaller model. Its oldest part is then replaced by a summary of that part, until it fits.
func (a *Adapter) summarize(ctx context.Context, session host.Session, p prompt) (*run, *agentstream.Answer) {
	last := max(len(p.history)-1, 0)
	history, instruction := p.history[:last], p.history[last:]
	for end, parts := len(history), 1; ; {
		p.history = slices.Concat(history[:end], instruction)
		r, summary := a.requestSummary(ctx, session, &p)
		failure, _ := errors.AsType[*agentstream.Error](r.err)
		switch middle := middleOf(history[:end]); {
		case failure != nil && failure.Code == agentstream.CodeContextOverflow && middle > 0 && parts < maxSummaryParts:
			end = middle
		case r.err != nil || end == len(history) || summary.Text() == "":
			return r, summary
		default:
			// DSH's instruction tells the model to merge an earlier summary that has these tags.
			earlier := "<compacted-summary>\n" + summary.Text() + "\n</compacted-summary>"
			history = append([]message{{Role: agentstream.RoleUser, Content: []block{{Type: blockText, Text: &earlier}}}}, history[end:]...)
			end, parts = len(history), parts+1
		}
	}
}

// requestSummary returns a run that has ended, and its answer.
func (a *Adapter) requestSummary(ctx context.Context, session host.Session, p *prompt) (*run, *agentstream.Answer) {
	r := a.newRun(ctx, session, PurposeSummary, &turn{})
	request := a.newSideRequest(session, p)
	// To read the session's cache, the request must start just as the session's do.
	a.offerTools(r, request, p.tools)
	r.revokeTicket()
	request.ToolUse, request.MaxTurns = agentstream.ToolsRefuse, summaryCalls
	a.post(r, request)
	summary, _ := r.collect(ctx) // The run keeps the error.
	return r, summary
}

// middleOf returns the index that divides a history most evenly by size without parting a tool call
// from its result, or 0 if there is none.
func middleOf(history []message) (middle int) {
	total := 0
	for _, m := range history {
		total += sizeOf(m.Content)
	}
	before, leastLargerPart := 0, total
	for i, m := range history {
		isResult := slices.ContainsFunc(m.Content, func(b block) bool { return b.Type == blockToolResult })
		if largerPart := max(before, total-before); !isResult && largerPart < leastLargerPart {
			middle, leastLargerPart = i, largerPart
		}
		before += sizeOf(m.Content)
	}
	return middle
}

package history

import (
	"bufio"
	"math"
	"slices"
	"strings"
	"unicode"

	"github.com/subgate/subgate/agentstream"
)

// Match says how much of an [Answer] a later request builds on.
type Match struct {
	// Whole means that the request builds on the whole of a finished answer.
	Whole bool
	// Steps are the steps that the request builds on. Unless Whole is set, the last of them has tool calls.
	Steps []Step
	// Results holds the request's results for the bridged calls in Steps, by call ID.
	Results map[string]Result
	// Rest is what follows Steps and their results in the request. It is either empty or ends with a user message.
	Rest []agentstream.Message
	// Unechoed becomes [Answer.Earlier] of the next run.
	Unechoed []Part
}

// Result is the host's version of a tool result.
type Result struct {
	agentstream.Block
	// Differs means that the engine never received this result, or received a longer one.
	Differs bool
}

// Covers reports whether m leaves less to be replayed than other does.
func (m *Match) Covers(other *Match) bool {
	if m.Whole != other.Whole {
		return m.Whole
	}
	return countBlocks(m.Rest) < countBlocks(other.Rest)
}

func countBlocks(messages []agentstream.Message) (n int) {
	for _, message := range messages {
		n += len(message.Content)
	}
	return n
}

// Match returns the part of an answer that h builds on, or nil if there is none. The answer's request must be a prefix of h.
//
// A host may split the model's text in any way, and may echo any of the tool calls and their results, which are
// matched by ID. A step counts only as far as h shows that the host has kept it. If resume is set, every step counts
// unless h contradicts it, because the run was interrupted after its tools had run.
func (h *History) Match(a *Answer, resume bool) *Match {
	if !h.StartsWith(a.Request) {
		return nil
	}
	o := a.outline()
	best := h.readEcho(a.Request, &o, 1).match(a.Finished, resume)
	// The host may also have kept the text of the earlier runs.
	if len(a.Earlier) > 0 {
		if other := h.readEcho(a.Request, &o, 0).match(a.Finished, resume); best == nil || other != nil && other.Covers(best) {
			best = other
		}
	}
	return best
}

// beyond is the step number of a block that is not part of the answer.
const beyond = math.MaxInt

// echo compares the blocks that follow a request with the answer that the request received.
type echo struct {
	*outline
	// awaited holds the texts and interjections that the host has yet to echo.
	awaited []numbered
	// matched is how many bytes of the first awaited text have been echoed.
	matched int
	// ended means that a block has been seen that is neither part of the answer, nor a tool call or a result.
	ended bool
	// shown is the last step that the host has echoed any part of, and agreed is the last step that it hasn't contradicted.
	shown, agreed int

	pieces  []piece
	stepOf  map[string]int // the step of each tool call that has been seen
	results map[string]Result
	orphan  bool // whether a result was seen for a call that precedes the answer
}

// piece is a block of the request, and the step to which it belongs.
type piece struct {
	role  agentstream.Role
	block *agentstream.Block
	// spans divides the block among steps, since a text may cover several. Each span ends where the next begins.
	spans []span
}

type span struct{ offset, step int }

// readEcho reads h from the end of request, and expects the text of the steps from first onwards.
func (h *History) readEcho(request Mark, o *outline, first int) *echo {
	e := &echo{outline: o, agreed: beyond, stepOf: map[string]int{}, results: map[string]Result{}}
	for _, part := range o.parts {
		isText := part.Kind == Said && !IsBlank(part.Block.Text)
		if part.step >= first && (isText || part.Kind == Interjected) {
			e.awaited = append(e.awaited, part)
		}
	}
	for role, block := range h.blocksFrom(request.Blocks) {
		var spans []span
		switch {
		case block.Type == agentstream.BlockToolUse:
			spans = []span{{0, e.call(block)}}
		case block.Type == agentstream.BlockToolResult:
			spans = []span{{0, e.result(block)}}
		case role == agentstream.RoleUser:
			spans = []span{{0, e.words(block)}}
		default:
			spans = e.text(block.Text)
		}
		e.pieces = append(e.pieces, piece{role, block, spans})
	}
	return e
}

func (e *echo) call(block *agentstream.Block) (step int) {
	step = beyond
	if _, again := e.stepOf[block.ID]; !again && !e.ended && e.calls[block.ID] != nil {
		step = e.calls[block.ID].step
		e.shown = max(e.shown, step)
	}
	e.stepOf[block.ID] = step
	return step
}

func (e *echo) result(block *agentstream.Block) (step int) {
	step, ok := e.stepOf[block.ToolUseID]
	e.orphan = e.orphan || !ok
	if call := e.calls[block.ToolUseID]; ok && step != beyond && call.bridged {
		differs := !call.returned || shortened(block.Content, call.resultBytes)
		e.results[block.ToolUseID] = Result{*block, differs}
		if differs {
			e.agreed = min(e.agreed, step)
		}
	}
	return step
}

// shortened reports whether a host has pruned a result that had size bytes. It allows for small differences in formatting.
func shortened(result agentstream.Content, size int) bool {
	const slack = 256
	for _, block := range result {
		if block.Source != nil {
			return false // The host may have scaled the image.
		}
	}
	left := 0
	for _, block := range result {
		left += len(block.Text)
	}
	return left+slack < size*3/4
}

func (e *echo) words(block *agentstream.Block) (step int) {
	if e.ended || len(e.awaited) == 0 || e.awaited[0].Kind != Interjected || !sameBlock(block, &e.awaited[0].Block) {
		e.ended = true
		return beyond
	}
	step, e.awaited = e.awaited[0].step, e.awaited[1:]
	e.shown = max(e.shown, step)
	return step
}

func sameBlock(a, b *agentstream.Block) bool {
	spell := func(block *agentstream.Block) string {
		var spelled strings.Builder
		w := bufio.NewWriter(&spelled)
		writeBlock(w, block)
		w.Flush()
		return spelled.String()
	}
	return spell(a) == spell(b)
}

// text matches a block of the assistant's text. White space at the ends of blocks is ignored, on both sides of the comparison.
func (e *echo) text(text string) (spans []span) {
	for left := strings.TrimSpace(text); left != ""; {
		offset := len(strings.TrimRightFunc(text, unicode.IsSpace)) - len(left)
		if e.ended || len(e.awaited) == 0 {
			e.ended = true
			return append(spans, span{offset, beyond})
		}
		next := e.awaited[0]
		said := strings.TrimSpace(next.Block.Text)
		want := strings.TrimSpace(said[e.matched:])
		n := min(len(left), len(want))
		if next.Kind != Said || left[:n] != want[:n] {
			e.ended, e.agreed = true, min(e.agreed, next.step-1)
			return append(spans, span{offset, beyond})
		}
		spans, left, e.shown = append(spans, span{offset, next.step}), strings.TrimSpace(left[n:]), max(e.shown, next.step)
		if e.matched = len(said) - len(want) + n; e.matched == len(said) {
			e.awaited, e.matched = e.awaited[1:], 0
		}
	}
	return spans
}

// match decides how many steps remain valid.
func (e *echo) match(finished, resume bool) *Match {
	if e.orphan {
		return nil
	}
	last := len(e.steps) - 1
	if finished && len(e.awaited) == 0 && e.agreed == beyond {
		// What follows must start a new turn, or the model would be asked to continue its own last message.
		if m := e.upTo(last); len(m.Rest) > 0 && m.Rest[0].Role == agentstream.RoleUser {
			m.Whole = true
			return m
		}
	}

	stands := e.lastWithCalls(last)
	if resume = resume && stands <= e.agreed; !resume {
		limit := min(e.shown, e.agreed)
		if len(e.awaited) > 0 {
			limit = min(limit, e.awaited[0].step-1)
		}
		stands = e.lastWithCalls(limit)
	}
	m := e.upTo(stands)
	if stands == 0 || len(m.Rest) > 0 && m.Rest[len(m.Rest)-1].Role != agentstream.RoleUser {
		return nil
	}
	if resume {
		e.carryOver(m, stands)
	}
	return m
}

// upTo returns the match in which the steps up to last remain valid.
func (e *echo) upTo(last int) *Match {
	var rest History
	for _, piece := range e.pieces {
		if i := slices.IndexFunc(piece.spans, func(s span) bool { return s.step > last }); i >= 0 {
			block := *piece.block
			if i > 0 {
				block.Text = block.Text[piece.spans[i].offset:]
			}
			rest.add(piece.role, agentstream.Content{block})
		}
	}
	return &Match{Steps: e.steps[1 : last+1], Results: e.results, Rest: rest.messages}
}

// carryOver records the parts of the steps up to last that the host may still echo later. If the host has added
// nothing of its own, carryOver also restores the message that the user sent after that step.
func (e *echo) carryOver(m *Match, last int) {
	if len(m.Rest) == 0 && last+1 < len(e.steps) && e.steps[last+1].Role == agentstream.RoleUser {
		last++
		m.Rest = []agentstream.Message{e.steps[last].Message}
	}
	for _, part := range e.parts {
		if _, echoed := e.stepOf[part.Call+part.Block.ID]; !echoed && part.step <= last && (part.step > e.shown || e.shown == 0) {
			m.Unechoed = append(m.Unechoed, *part.Part)
		}
	}
}

// ReplayAfter is like [History.Replay], for messages that follow an earlier transcript in which some call IDs are already taken.
func ReplayAfter(taken []string, messages []agentstream.Message) []agentstream.Message {
	past := agentstream.Message{Role: agentstream.RoleAssistant}
	for _, id := range taken {
		past.Content = append(past.Content, agentstream.Block{Type: agentstream.BlockToolUse, ID: id})
	}
	return (&History{messages: append([]agentstream.Message{past}, messages...)}).Replay()[1:]
}

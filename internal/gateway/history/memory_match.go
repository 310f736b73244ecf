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
	// Whole means that the request builds on all of a finished answer.
	Whole bool
	// Steps are those that it builds on. Unless Whole, the last has tool calls.
	Steps []Step
	// Results holds the request's results of bridged calls in Steps, by the call's ID.
	Results map[string]Result
	// Rest is what the request has beyond Steps and their results. It is empty, or ends with the user's message.
	Rest []agentstream.Message
	// Unechoed is for [Answer.Earlier] of the next run.
	Unechoed []Part
}

// Result is a tool's result as the host has it.
type Result struct {
	agentstream.Block
	// Differs means that the engine never got it, or got a longer one.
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

// Match returns what h builds on of an answer to one of its starts, or nil if that is nothing.
//
// A host may split the model's text as it likes, and may echo any of the tool calls and their
// results, which are known by ID. A step counts as far as h shows that the host has kept it.
// With goOn, every step counts that h doesn't contradict: the run was cut short, and its tools have run.
func (h *History) Match(a *Answer, goOn bool) *Match {
	if !h.StartsWith(a.Request) {
		return nil
	}
	o := a.outline()
	best := h.readEcho(a.Request, &o, 1).match(a.Finished, goOn)
	// The host may have kept the words of the earlier runs as well.
	if len(a.Earlier) > 0 {
		if other := h.readEcho(a.Request, &o, 0).match(a.Finished, goOn); best == nil || other != nil && other.Covers(best) {
			best = other
		}
	}
	return best
}

// beyond is the step of a block that is no part of the answer.
const beyond = math.MaxInt

// echo compares what follows a request with the answer that it got.
type echo struct {
	*outline
	// awaited holds the text and the interjections that the host has yet to echo. Of the first, matched bytes have come.
	awaited []numbered
	matched int
	// ended means that a block has come that is neither the answer's, nor a tool call or its result.
	ended bool
	// shown is the last step that the host has echoed any of, and agreed the last that it hasn't contradicted.
	shown, agreed int

	pieces  []piece
	stepOf  map[string]int // for each tool call that has come
	results map[string]Result
	orphan  bool // a result has come for a call that lies before the answer
}

// piece is a block of the request, and the step to which it belongs.
type piece struct {
	role  agentstream.Role
	block *agentstream.Block
	// A text may span steps. Each span runs from its offset to the next one's.
	spans []span
}

type span struct{ offset, step int }

// readEcho reads h from the end of request, and awaits the words of the steps from first on.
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

// shortened reports whether a host has pruned a result that had size bytes. It may spell one a little differently.
func shortened(result agentstream.Content, size int) bool {
	const slack = 256
	for _, block := range result {
		if block.Source != nil {
			return false // It may have scaled the image.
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

// text reads the assistant's text. Space at the ends of a block, the host's or the model's, doesn't count.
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

// match decides how many steps stand.
func (e *echo) match(finished, goOn bool) *Match {
	if e.orphan {
		return nil
	}
	last := len(e.steps) - 1
	if finished && len(e.awaited) == 0 && e.agreed == beyond {
		// What follows must open a new turn, or the model would be asked to go on from its own last word.
		if m := e.upTo(last); len(m.Rest) > 0 && m.Rest[0].Role == agentstream.RoleUser {
			m.Whole = true
			return m
		}
	}

	stands := e.lastWithCalls(last)
	if goOn = goOn && stands <= e.agreed; !goOn {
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
	if goOn {
		e.carryOver(m, stands)
	}
	return m
}

// upTo returns the match in which the steps up to last stand.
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

// carryOver notes what the host may yet echo of the steps up to last. If it has added nothing
// of its own, it also gives back what the user said after that step.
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

// ReplayAfter is [History.Replay] for messages that follow a past, which has taken some call IDs.
func ReplayAfter(taken []string, messages []agentstream.Message) []agentstream.Message {
	past := agentstream.Message{Role: agentstream.RoleAssistant}
	for _, id := range taken {
		past.Content = append(past.Content, agentstream.Block{Type: agentstream.BlockToolUse, ID: id})
	}
	return (&History{messages: append([]agentstream.Message{past}, messages...)}).Replay()[1:]
}

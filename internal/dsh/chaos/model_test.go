package chaos

import (
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/trial"
)

type object = map[string]any

const toolPrefix = "mcp__bridge__"

func use(tool string, arguments object) scripted.Reply {
	return scripted.Answer(scripted.Use(toolPrefix+tool, arguments))
}

// order is the text that asks for a piece, and answer is what the model says when it has done it.
func (p *piece) order() string  { return "DO " + p.name }
func (p *piece) answer() string { return "FINISHED " + p.name }

// deliveries counts how often text delivers the piece. A note that only quotes the piece doesn't count.
func (p *piece) deliveries(text string) int {
	text = "\n" + text
	switch p.kind {
	case reminder:
		return strings.Count(text, `_json: "`+p.order())
	case goal:
		return strings.Count(text, `Objective: "`+p.order())
	case jobResult: // Either the job's notice names it, or the note that says it was cut.
		return strings.Count(text, "job-for-"+p.name)
	case childsResult:
		return strings.Count(text, "\nBackground subagent ")
	default:
		return strings.Count(text, "\n"+p.order())
	}
}

// conversation is what the model was sent, in the form in which it needs it.
type conversation struct {
	// heard is all the text on the user's side, without the results of tools.
	heard string
	said  string
	calls []toolCall
	// answered is the call whose result came last, if the conversation ends with a result.
	answered *toolCall
}

type toolCall struct {
	id, tool, input, result string
	failed                  bool
}

func conversationOf(call *scripted.Call) (c conversation) {
	for _, message := range call.History() {
		for _, block := range message.Content {
			switch {
			case block.Type == agentstream.BlockToolUse:
				c.calls = append(c.calls, toolCall{id: block.ID, tool: strings.TrimPrefix(block.Name, toolPrefix), input: string(block.Input)})
			case block.Type == agentstream.BlockToolResult:
				c.answered = &c.calls[slices.IndexFunc(c.calls, func(call toolCall) bool { return call.id == block.ToolUseID })]
				c.answered.result, c.answered.failed = scripted.Text(block.Content), block.IsError
			case message.Role == agentstream.RoleUser:
				c.heard, c.answered = c.heard+block.Text+"\n", nil
			default:
				c.said += block.Text + "\n"
			}
		}
	}
	return c
}

// lastCall returns the newest call whose input contains text.
func (c conversation) lastCall(text string) (toolCall, bool) {
	for _, call := range slices.Backward(c.calls) {
		if strings.Contains(call.input, text) {
			return call, true
		}
	}
	return toolCall{}, false
}

func (c conversation) asksFor(p *piece) bool {
	return p.deliveries(c.heard) > 0 && (p.kind != childsResult || c.asksFor(p.startedBy))
}

// answer is the model. It knows only its conversation, so it repeats any call that is missing from that.
// Like a careful model, it repeats a call that failed only after checking that the call had no effect.
func (w *world) answer(call *scripted.Call) scripted.Reply {
	w.signs.Add(1)
	switch {
	case w.tokenIsDead.Load() && strings.HasPrefix(call.Credential(), trial.Token):
		return scripted.Fail(http.StatusUnauthorized, "Invalid bearer token")
	case w.vendorIsDown.Load():
		return scripted.Fail(scripted.StatusOverloaded, "Overloaded")
	case w.streamsFail.Load():
		return scripted.Reply{Blocks: scripted.Say("I was about to").Blocks, Fault: scripted.ErrorEvent}
	}

	c := conversationOf(call)
	answers := []string{"That is all."}
	for _, p := range w.pieces {
		if !c.asksFor(p) {
			continue
		}
		if reply, hasMore := w.nextCall(p, c); hasMore {
			return reply
		}
		if !strings.Contains(c.said, p.answer()) {
			answers = append(answers, p.answer())
		}
	}
	return scripted.Say(strings.Join(answers, "\n"))
}

func (w *world) nextCall(p *piece, c conversation) (reply scripted.Reply, hasMore bool) {
	if p.trait == refused {
		return scripted.Fail(http.StatusBadRequest, "Output blocked by content filtering policy"), true
	}
	if p.starts != nil {
		_, called := c.lastCall(p.starts.name)
		return startingCall(p.starts), !called
	}
	for _, part := range p.parts() {
		if last, called := c.lastCall(part); !called || last.failed && (p.trait == restartsEver || !w.hasRun(part)) {
			return use("work", object{"part": part}), true
		}
	}
	if p.kind == goal {
		return completeGoal(c)
	}
	return scripted.Reply{}, false
}

func startingCall(p *piece) scripted.Reply {
	switch p.kind {
	case reminder:
		return use("schedule_create", object{"prompt": p.order(), "after_seconds": 1})
	case goal:
		return use("create_goal", object{"objective": p.order()})
	case jobResult:
		return use("bash", object{"command": "sleep 1 # job-for-" + p.name, "description": "Wait", "run_in_background": true})
	default:
		return use("subagent", object{"description": "Help", "prompt": p.order(), "run_in_background": true})
	}
}

var goalReference = regexp.MustCompile(`"id":"([^"]+)","revision":(\d+)`)

// completeGoal makes one attempt in each turn. DSH refuses it in a turn that is not the goal's own round.
func completeGoal(c conversation) (reply scripted.Reply, hasMore bool) {
	if c.answered == nil || c.answered.tool == "work" {
		return use("get_goal", object{}), true
	}
	found := goalReference.FindStringSubmatch(c.answered.result)
	if c.answered.tool != "get_goal" || found == nil || strings.Contains(c.answered.result, `"phase":"complete"`) {
		return scripted.Reply{}, false
	}
	revision, _ := strconv.Atoi(found[2]) // The pattern matches only digits.
	return use("update_goal", object{"action": "complete", "goal_id": found[1], "revision": revision}), true
}

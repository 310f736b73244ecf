package main

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/trial"
)

// An event happens to a conversation. Its play ends with the answer that follows it,
// and the model's calls since the scene's last play are what that answer cost.
type event struct {
	name string
	kind eventKind
	play func(*scene)
	// onlyDSH and onlyWire leave out the columns in which a person can't do this, and notSDK those whose server can't.
	onlyDSH, onlyWire, notSDK bool
}

func (e event) fits(w way) bool {
	return (!e.onlyDSH || w.inDSH) && (!e.onlyWire || !w.inDSH) && (w.startSDK == nil || !e.notSDK && e.kind == keepsAll)
}

// eventKind says what the model should still have after an event.
type eventKind int

const (
	keepsAll      eventKind = iota // every tool result and every thought
	changesPrompt                  // every result; thinking that the vendor would refuse must go
	changesModel                   // every result, and no thought of the other model
	summarizes                     // what DSH chooses
)

const (
	// A long turn is cut at this model call.
	longTurnCalls    = 30
	smallResultBytes = 200
	// failedCalls outlasts the engine's own retries.
	failedCalls = 3
	halfAnswer  = "Half an answer"
)

var events = []event{
	{name: "Nothing: a follow-up", play: (*scene).followUp},
	{name: "A stop", play: func(s *scene) { s.stopAt(1) }},
	{name: "A failure", play: func(s *scene) { s.failAt(1) }},
	{name: "A stop at a turn's 30th call", play: func(s *scene) { s.stopAt(longTurnCalls) }},
	{name: "A failure at a turn's 30th call", play: func(s *scene) { s.failAt(longTurnCalls) }},
	{name: "A restart", play: then(func(s *scene) { s.server.restart() })},
	{name: "A kill", play: then(func(s *scene) { s.server.crash() })},
	{name: "A rotation of the token", notSDK: true, play: (*scene).rotate},
	{name: "An eviction", play: then((*scene).evict)},
	{name: "An edit", play: func(s *scene) { s.redo(prose(questionBytes), prose(questionBytes)) }},
	{name: "A retry", play: func(s *scene) { s.redo("Once more.", "Once more.") }},
	{name: "A fork", play: then(func(s *scene) { s.chat.fork() })},
	{name: "DSH's `/compact`", kind: summarizes, onlyDSH: true, play: func(s *scene) {
		s.play(scripted.Say("A summary."))
		s.chat.(*dshChat).summarize()
	}},
	{name: "A change of model", kind: changesModel, play: then(func(s *scene) { s.chat.choose("sonnet", "") })},
	{name: "A change of effort", kind: changesPrompt, play: then(func(s *scene) { s.chat.choose(sceneModel, "low") })},
	{name: "A change of tools", kind: changesPrompt, play: then(func(s *scene) { s.chat.addTool("other") })},
	{name: "A change of `builtinTools`", kind: changesPrompt, onlyWire: true, play: then(func(s *scene) {
		s.chat.(*wireChat).request.BuiltinTools = new(!s.builtin)
	})},
}

// then returns the play of an event that a follow-up comes after.
func then(happen func(*scene)) func(*scene) {
	return func(s *scene) {
		happen(s)
		s.followUp()
	}
}

// scene is one conversation.
type scene struct {
	*column
	chat chat
	// steps counts the model's tool calls. Each comes with a thought, and both carry its number.
	steps int
	// price and leastPrice add up the calls before the last play. cached is the size, in tokens, of the last of them.
	price, leastPrice float64
	cached            int
}

const sceneModel = "opus"

func (b *bench) newScene(c *column) *scene {
	if c.stage == nil {
		c.open(b)
	}
	c.Model.Play(scripted.Echo) // The calls of the last scene are no part of this one's cost.
	if c.inDSH {
		return &scene{column: c, chat: &dshChat{c.h, c.dsh, c.dsh.NewSessionOn(rand.Text(), "subgate", sceneModel)}}
	}
	wire := c.newWireChat(c.server, c.builtin)
	wire.addTool(sceneTool)
	return &scene{column: c, chat: wire}
}

// play gives the model its next replies, and starts a new count of its calls.
func (s *scene) play(replies ...scripted.Reply) { s.playScript(scripted.Steps(replies...)) }

func (s *scene) playScript(script scripted.Script) {
	for _, call := range s.Model.Calls() {
		usage := call.Usage()
		if tokens := int(usage.InputTokens + usage.CacheReadTokens + usage.CacheWriteTokens); tokens > 0 {
			s.price += call.Cost().Price
			s.leastPrice += scripted.LeastPrice(tokens, s.cached)
			s.cached = tokens
		}
	}
	s.Model.Play(script)
}

// outlastCache lets so much time pass on the model's clock that its cache is empty.
func (s *scene) outlastCache() {
	s.playScript(scripted.Echo)
	s.Model.Advance(dayBreak)
	s.cached = 0
}

// toolCalls returns the replies in which the model thinks and calls a tool, count times.
func (s *scene) toolCalls(count, resultBytes int) (replies []scripted.Reply) {
	for range count {
		s.steps++
		call := scripted.Use("mcp__dsh__"+sceneTool, toolArgs{resultMark(s.steps) + "\n", resultBytes})
		if s.builtin {
			call = scripted.Shell(fmt.Sprintf("echo '%s'; yes '%s' | head -c %d", resultMark(s.steps), filler, resultBytes))
		}
		replies = append(replies, scripted.Answer(scripted.Think(thought(s.steps)), call))
	}
	return replies
}

func resultMark(step int) string { return fmt.Sprintf("[result %d]", step) }
func thought(step int) string    { return fmt.Sprintf("This is thought %d.", step) }

// forgotten counts the tool results and the thoughts of the scene that a call lacks.
func (s *scene) forgotten(call *scripted.Call) (results, thoughts int) {
	var seen strings.Builder
	for _, message := range call.History() {
		seen.WriteString(scripted.Text(message.Content))
	}
	kept := call.Thoughts()
	for step := 1; step <= s.steps; step++ {
		// The call has the mark too, but not with the filler on the next line.
		if !strings.Contains(seen.String(), resultMark(step)+"\n"+filler) {
			results++
		}
		if !slices.Contains(kept, thought(step)) {
			thoughts++
		}
	}
	return results, thoughts
}

func (s *scene) turn(calls, resultBytes int) {
	s.play(append(s.toolCalls(calls, resultBytes), scripted.Say(prose(answerBytes)))...)
	s.chat.say(prose(questionBytes))
}

func (s *scene) followUp() { s.turn(0, 0) }

func (s *scene) stopAt(call int) {
	stalled := scripted.Say(halfAnswer)
	stalled.Fault = scripted.Stall
	s.play(append(s.toolCalls(call-1, smallResultBytes), stalled)...)
	s.chat.sayAndStop(prose(questionBytes))
	s.followUp()
}

func (s *scene) failAt(call int) {
	overloaded := scripted.Fail(scripted.StatusOverloaded, "Overloaded")
	before := scripted.Steps(append(s.toolCalls(call-1, smallResultBytes), overloaded)...)
	s.playScript(func(c *scripted.Call) scripted.Reply {
		// The host tries again by itself, so the count starts anew here, with the last failure.
		if len(s.Model.Calls()) == call-1+failedCalls {
			s.play(scripted.Say(prose(answerBytes)))
		}
		return before(c)
	})
	s.chat.say(prose(questionBytes))
}

func (s *scene) rotate() {
	token := trial.Token + "-" + rand.Text()
	s.h.check(s.WriteFile(s.TokenFile, token+"\n"))
	if s.followUp(); s.Model.LastCall().Credential() != token {
		s.h.Fatalf("the old token is still in use")
	}
}

// evict opens as many other conversations as a server keeps engines for.
func (s *scene) evict() {
	if s.way.startSDK == nil {
		status, err := s.Client.Status(s.ctx)
		if s.h.check(err); agentstream.FindSetting(status.Settings, "GATEWAY_MAX_LIVE").Value != fmt.Sprint(maxLive) {
			s.h.Fatalf("the gateway no longer keeps %d engines by default", maxLive)
		}
	}
	s.play(scripted.Say("Yes."))
	for range maxLive {
		other := scenario{noBuiltinTools: true}.opening()
		other.Messages = append(other.Messages, agentstream.UserText(prose(questionBytes)))
		_, err := s.server.send(s.ctx, other, func() {})
		s.h.check(err)
	}
	s.Model.Play(scripted.Echo) // Those calls are no part of this conversation's cost.
}

// redo asks one question, takes that turn back, and asks another in its place.
func (s *scene) redo(first, second string) {
	undo := s.chat.mark()
	s.play(scripted.Say(prose(answerBytes)))
	s.chat.say(first)
	undo()
	s.play(scripted.Say(prose(answerBytes)))
	s.chat.say(second)
}

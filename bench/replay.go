package main

import (
	"crypto/rand"
	"slices"
	"sync"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/trial"
)

// replay is the official SDK's part in a [day]. It gets the turns that DSH made, at the same times, with
// the same prompt, tools, replies, results and summaries. Each conversation keeps its engine throughout.
type replay struct {
	mu sync.Mutex // guards the rest
	// turn has the calls of the turn in progress that are yet to be answered.
	turn []*loggedCall
	// results has those that the first of them awaits.
	results agentstream.Content
	now     time.Time
}

// replayOnSDK returns the model calls that the SDK makes in the day of the original.
func (b *bench) replayOnSDK(h *harness, original *diary) *diary {
	r, replayed := &replay{}, newDiary(original.day, original.start)
	script := func(call *scripted.Call) scripted.Reply {
		answered := r.answer()
		replayed.add(answered.at, call, answered.reply, answered.kind)
		return answered.reply
	}
	s := b.prepareStage(h)
	s.Model.SetCacheClock(r.time)
	s.Model.CutCacheLife(original.cacheLife)
	credential := planToken
	if original.hasAPIKey {
		credential = "ANTHROPIC_API_KEY=" + trial.APIKey
	}
	server := s.startSDK(1, credential, "DISABLE_AUTO_COMPACT=1", "CLAUDE_CODE_DISABLE_AUTO_MEMORY=1", "ENABLE_TOOL_SEARCH=false")
	host := s.startHost(r.result)

	conversations := map[string]*agentstream.Request{}
	for _, turn := range turnsOf(original.realCalls()) {
		first := turn[0]
		request := conversations[first.opening]
		if first.request == nil {
			request.Messages = append(request.Messages, agentstream.AssistantText("The SDK has this answer."), asWords(first.last))
		} else {
			source := request
			request = &agentstream.Request{
				ConversationID: rand.Text(), Model: sceneModel, BuiltinTools: new(false), System: first.request.System,
				Bridge: host.Bridge("dsh", first.request.Bridge.Tools...), Messages: slices.Clone(first.request.Messages),
			}
			request.Messages[len(request.Messages)-1] = asWords(first.last)
			if first.kind == summaryCall {
				request.ForkOf = source.ConversationID
			} else {
				conversations[first.opening] = request
			}
		}
		r.begin(turn)
		s.Model.Play(script)
		_, err := server.send(b.ctx, request, func() {})
		h.check(err)
		if made := len(s.Model.Calls()); made != len(turn) {
			h.Fatalf("the SDK made %d model calls in a turn of %d, %s into the run", made, len(turn), first.at.Sub(original.start))
		}
		replayed.condense()
	}
	return replayed
}

// turnsOf groups calls by turn. A turn that DSH compacts midway becomes two, since it continues in a new conversation.
func turnsOf(calls []*loggedCall) (turns [][]*loggedCall) {
	awaiting := map[string]int{} // the turn, by its conversation and the tool call whose result it awaits
	for _, c := range calls {
		i, goesOn := awaiting[c.opening+c.last.Content[0].ToolUseID]
		if !goesOn || c.kind == summaryCall {
			i, turns = len(turns), append(turns, nil)
		}
		turns[i] = append(turns[i], c)
		if id := c.reply.Blocks[1].ID; id != "" {
			awaiting[c.opening+id] = i
		}
	}
	return turns
}

// asWords returns a message with its tools' results as plain text, since the SDK can't begin a turn with a result.
func asWords(message agentstream.Message) agentstream.Message {
	return agentstream.UserText(scripted.Text(message.Content))
}

func (r *replay) begin(turn []*loggedCall) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.turn, r.now = turn, turn[0].at
}

func (r *replay) time() time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.now
}

// answer returns the next call of the turn. The last one's reply has no tool calls.
func (r *replay) answer() loggedCall {
	r.mu.Lock()
	defer r.mu.Unlock()
	answered := *r.turn[0]
	r.now = answered.at.Add(callTime)
	if len(r.turn) > 1 {
		r.turn = r.turn[1:]
		r.results = r.turn[0].last.Content
	} else if answered.reply.Blocks[1].Type == agentstream.BlockToolUse {
		answered.reply = thoughtful(agentstream.TextBlock("To be continued."))
	}
	return answered
}

// result answers a tool call. The SDK makes the calls of one reply in their order.
func (r *replay) result(agentstream.Invocation) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	result := r.results[0]
	r.results, r.now = r.results[1:], r.turn[0].at
	return scripted.Text(result.Content)
}

package adapter_test

import (
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/rpc"
	"github.com/subgate/subgate/internal/rig/testbed"
)

// written returns an answer of the model's, with the state that DSH keeps for the adapter.
func written(state object, blocks ...object) object {
	answer := message("assistant", blocks...)
	answer["source"] = object{"replayState": object{"response": state}}
	return answer
}

func toolCall(id string) object {
	return object{"type": "tool-call", "id": id, "name": "echo", "arguments": "{}"}
}

func TestTheCallsOfOneMessageAreOneStep(t *testing.T) {
	replies := make([]string, 2)
	p := start(t, nil, func(e exchange) {
		bridge := e.request().Bridge
		var calling sync.WaitGroup
		calling.Go(func() { replies[1] = e.invoke(bridge, "second") })
		first := announce("noted")
		first.More = bridge.Parallel
		e.send(first)
		calling.Go(func() { replies[0] = e.invoke(bridge, "noted") })
		e.send(announce("second"))
		calling.Wait()
		instant(e)
	})
	p.first(echoTool, message("user", text("Go.")))
	p.expect(`"id":"noted"`, `"id":"second"`, `"tool-calls"`, `"response":{"version":1,"session":"s","notes":{"noted":"A note."}}`)
	answer := written(object{"notes": object{"noted": "A note."}}, toolCall("noted"), toolCall("second"))
	p.next(1, answer, called("noted", text("one"))[1], called("second", text("two"))[1], message("user", text("Also this.")))
	p.expect(`"stop"`)
	if !strings.Contains(replies[0], `"value":"one\nA note."`) || !strings.Contains(replies[1], `"value":"two"`) || strings.Count(replies[0]+replies[1], "Also this.") != 1 {
		t.Errorf("the replies are %q", replies)
	}
}

func TestACallThatNeverArrivesHoldsUpNoOther(t *testing.T) {
	p := start(t, nil, func(e exchange) {
		bridge := e.request().Bridge
		e.send(announce("lost"), announce("c1"))
		e.invoke(bridge, "c1")
	})
	p.first(echoTool, message("user", text("Go.")))
	p.expect(`"id":"c1"`, `"tool-calls"`)
}

func TestATurnIsPostedAfreshWhenNoHumanWaitsAnyMore(t *testing.T) {
	posted := make(chan agentstream.Request, 2)
	p := start(t, nil, func(e exchange) {
		request := e.request()
		posted <- request
		if request.Unattended {
			instant(e)
			return
		}
		e.send(agentstream.Usage{}, agentstream.Usage{}, announce("c1"))
		e.invoke(request.Bridge, "c1")
	})
	p.first(echoTool, message("user", text("Go.")))
	p.unattended.Store(true)
	p.next(1, called("c1", text("one"))...)
	p.expect(`"stop"`)
	if first, second := <-posted, <-posted; first.ModelCalls != 0 || second.ModelCalls != 2 || second.Cause != "goal" {
		t.Errorf("posted %s, and then %s", encode(first), encode(second))
	}
}

func TestASubAgentThatOutlivesItsHumanGoesOnOnlyIfTheGatewayKnows(t *testing.T) {
	for status, want := range map[int]string{http.StatusOK: `"stop"`, http.StatusNotFound: `"TRANSPORT"`} {
		told := make(chan struct{})
		p := start(t, nil, func(e exchange) {
			if e.URL.String() == "/v1/leave?conversationId=child" {
				e.w.WriteHeader(status)
				_, _ = io.WriteString(e.w, `{"runs":1}`)
				if status == http.StatusOK {
					close(told)
				}
				return
			}
			e.send(agentstream.Usage{})
			select {
			case <-told:
				instant(e)
			case <-e.Context().Done():
			}
		})
		close(p.humanLeft)
		p.step(object{"session": object{"id": "child", "origin": "subagent"}, "messages": []object{message("user", text("Go."))}})
		p.expect(want)
	}
}

func TestAWarningNeverOpensAnUnattendedStepThatFails(t *testing.T) {
	warning, failure := agentstream.Warning{Message: "retry"}, &agentstream.Error{Code: agentstream.CodeOverloaded, Passing: true}
	for _, tt := range []struct {
		unattended bool
		then       []agentstream.Event
		want       []string
	}{
		{true, []agentstream.Event{failure}, []string{`[{"type":"finish"`}},
		{true, []agentstream.Event{agentstream.Text{Text: "Hi."}, warning, failure}, []string{`"index":0,"text":"Warning: retry"`, "Hi.", "Warning: retry"}},
		{true, []agentstream.Event{announce("lost"), agentstream.Done{}}, []string{"Warning: retry", `"stop"`}},
		{false, []agentstream.Event{failure}, []string{"Warning: retry", `"error"`}},
	} {
		p := start(t, nil, func(e exchange) { e.send(append([]agentstream.Event{warning}, tt.then...)...) })
		p.unattended.Store(tt.unattended)
		p.first(echoTool, message("user", text("Go.")))
		p.expect(tt.want...)
	}
}

func TestWhatEachKindOfRequestAsksFor(t *testing.T) {
	posted := make(chan agentstream.Request, 1)
	p := start(t, object{"hands": "engine"}, func(e exchange) {
		request := e.request()
		if request.ToolUse == agentstream.ToolsRefuse && !strings.Contains(e.invoke(request.Bridge, "c1"), "the ticket is unknown") {
			t.Error("a summary's ticket works")
		}
		posted <- request
		instant(e)
	})
	type asked struct {
		Conversation, ForkOf, Cause, Effort string
		ToolUse                             agentstream.ToolUse
		OneShot, Builtin, Bridged           bool
	}
	for _, test := range []struct {
		method, purpose, origin, writer string
		want                            asked
	}{
		{"step", "", "", "s", asked{"s", "", "goal", "high", "", false, true, true}},
		{"step", "", "", "trunk", asked{"s", "trunk", "goal", "high", "", false, true, true}},
		{"step", "", "subagent", "", asked{"s", "", "goal", "high", "", true, true, true}},
		{"ask", "compaction", "", "s", asked{"", "s", "summary", "high", agentstream.ToolsRefuse, true, true, true}},
		{"ask", "compaction", "", "trunk", asked{"", "trunk", "summary", "high", agentstream.ToolsRefuse, true, true, true}},
		{"ask", "session-title", "", "", asked{"", "s", "title", "low", agentstream.ToolsNone, true, false, false}},
		{"ask", "another-plugin", "", "", asked{"", "s", "goal", "high", agentstream.ToolsNone, true, false, false}},
	} {
		_, err := rpc.Call[object](t.Context(), p.conn, "provider/"+test.method, object{
			"session": object{"id": "s", "origin": test.origin}, "purpose": test.purpose, "effort": "high", "tools": echoTool,
			"messages": []object{message("user", text("Hello.")), written(object{"session": test.writer}, text("Hi.")), message("user", text("Go."))},
		})
		testbed.Must(t, err)
		r := <-posted
		got := asked{r.ConversationID, r.ForkOf, r.Cause, r.Effort, r.ToolUse, r.OneShot, *r.BuiltinTools, r.Bridge != nil}
		if diff := cmp.Diff(test.want, got); diff != "" {
			t.Errorf("%+v (-want +got):\n%s", test, diff)
		}
	}
}

package adapter_test

import (
	"fmt"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/host"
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
		p.demand.Store(&host.Demand{Unattended: tt.unattended})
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

func TestSilenceAnswersOnlyWhatNobodyAsked(t *testing.T) {
	t.Parallel()
	for demand, want := range map[host.Demand]string{
		{Unattended: true}:                         `{"kind":"stop"}`,
		{Unattended: true, LastWordAt: time.Now()}: `"EMPTY_RESPONSE"`,
		{}: `"EMPTY_RESPONSE"`,
	} {
		p := start(t, nil, func(e exchange) { e.send(agentstream.Done{}) })
		p.demand.Store(&demand)
		p.first(echoTool, message("user", text("Go.")))
		p.expect(want)
	}
}

func TestAHistoryThatIsTooLongForItsSummaryIsSummarisedInParts(t *testing.T) {
	t.Parallel()
	const limit = 3000
	marks := regexp.MustCompile(`mark\d+;`)
	p := start(t, nil, func(e exchange) {
		messages := e.request().Messages
		sent := string(encode(messages))
		if strings.Count(sent, `"tool_use"`) != strings.Count(sent, `"tool_result"`) || !strings.HasSuffix(sent, `"Summarise."}]}]`) {
			t.Errorf("a part lacks a result, a call or the instruction: %s", sent)
		}
		if len(sent) > limit {
			e.send(&agentstream.Error{Code: agentstream.CodeContextOverflow})
			return
		}
		e.send(agentstream.Text{Text: strings.Join(marks.FindAllString(sent, -1), "")}, agentstream.Done{})
	})
	summarise := func(history []object) {
		p.chunks = nil
		_, err := rpc.Call[object](t.Context(), p.conn, "provider/ask", object{
			"session": object{"id": "s"}, "purpose": "compaction", "messages": append(history, message("user", text("Summarise."))),
		})
		testbed.Must(t, err)
	}

	history, all := []object{message("user", text("Go."))}, ""
	for i := range 20 {
		mark := fmt.Sprintf("mark%d;", i)
		history, all = append(history, called(fmt.Sprint(i), text(mark+strings.Repeat(".", 500)))...), all+mark
	}
	summarise(history)
	p.expect(`"block":{"type":"text","text":"`+all+`"}`, `"stop"`)

	summarise(append(history, message("user", text(strings.Repeat(".", limit)))))
	p.expect(`"CONTEXT_WINDOW_EXCEEDED"`)
}

func TestASearchKeepsEachSource(t *testing.T) {
	t.Parallel()
	const answer = `As [1] says, [tea](https://example.org/1) is a drink, like [mate](https://example.org/Mate_(drink)).
- [[PDF] Tea [2nd ed.]](https://example.org/2)
- [The interval (0, 1]](https://example.org/3)
- [An \[escaped\] title](https://example.org/4)
- [The same again](https://example.org/1)`
	p := start(t, nil, func(e exchange) {
		e.send(agentstream.ToolCall{Name: "WebSearch"}, agentstream.Text{Text: answer}, agentstream.Done{})
	})
	found, err := rpc.Call[map[string]any](t.Context(), p.conn, "provider/search", object{"session": object{"id": "s"}, "query": "tea"})
	testbed.Must(t, err)
	testbed.Equal[any](t, "the sources", found["sources"], []any{
		object{"url": "https://example.org/1", "title": "tea"},
		object{"url": "https://example.org/Mate_(drink)", "title": "mate"},
		object{"url": "https://example.org/2", "title": "[PDF] Tea [2nd ed.]"},
		object{"url": "https://example.org/3", "title": "The interval (0, 1]"},
		object{"url": "https://example.org/4", "title": "An [escaped] title"},
	})
}

func TestAStepKeepsADigestOfTheEnginesOwnCalls(t *testing.T) {
	t.Parallel()
	p := start(t, nil, func(e exchange) {
		if command := e.request().Messages[0].Content[0].Text; command != "none" {
			e.send(agentstream.ToolCall{Name: "Bash", Brief: command})
		}
		instant(e)
	})
	digestOf := func(command string) string {
		p.first(echoTool, message("user", text(command)))
		return regexp.MustCompile(`"engineCalls":"\w+"`).FindString(string(encode(p.chunks)))
	}
	if first := digestOf("ls"); first == "" || digestOf("ls") != first || digestOf("pwd") == first || digestOf("none") != "" {
		t.Errorf("the digests of ls, pwd and no call are %q, %q and %q", first, digestOf("pwd"), digestOf("none"))
	}
}

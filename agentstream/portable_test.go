package agentstream_test

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"reflect"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/subgate/subgate/agentstream"
)

func TestTheTypesWorkWithEncodingJSON(t *testing.T) {
	for wire, value := range map[string]any{
		`{"messages":[{"role":"assistant","content":[{"type":"tool_use","id":"1","name":"f","input":{"n":1152921504606846977}}]}],"builtinTools":false}`: &agentstream.Request{
			BuiltinTools: new(false),
			Messages:     []agentstream.Message{{Role: "assistant", Content: agentstream.Content{{Type: "tool_use", ID: "1", Name: "f", Input: []byte(`{"n":1152921504606846977}`)}}}},
		},
		`{"url":"u","ticket":"t","tools":[{"name":"f","inputSchema":{"type":"object"}}]}`: &agentstream.Bridge{
			URL: "u", Ticket: "t", Tools: []agentstream.Tool{{Name: "f", InputSchema: []byte(`{"type":"object"}`)}},
		},
		`{"tool":"f","args":{"a":[1]}}`:                             &agentstream.Invocation{Tool: "f", Args: []byte(`{"a":[1]}`)},
		`{"ok":true,"value":"v"}`:                                   &agentstream.Reply{OK: true, Value: []byte(`"v"`)},
		`{"at":"2027-01-02T03:04:05Z","code":"auth","message":"m"}`: &agentstream.PastError{At: time.Date(2027, 1, 2, 3, 4, 5, 0, time.UTC), Code: "auth", Message: "m"},
	} {
		if written, err := json.Marshal(value); err != nil || string(written) != wire {
			t.Errorf("%T is written as %s, %v; want %s", value, written, err, wire)
		}
		read := reflect.New(reflect.TypeOf(value).Elem()).Interface()
		if err := json.Unmarshal([]byte(wire), read); err != nil || !cmp.Equal(value, read) {
			t.Errorf("%s is read as %+v, %v", wire, read, err)
		}
	}

	var message agentstream.Message
	if err := json.Unmarshal([]byte(`{"role":"user","content":"hi"}`), &message); err != nil || !cmp.Equal(message, agentstream.UserText("hi")) {
		t.Errorf("content as a string is read as %+v, %v", message, err)
	}

	const events = `[{"type":"text","text":"hi"},{"type":"ping"}]`
	var answer agentstream.Answer
	err := json.Unmarshal([]byte(events), &answer)
	if written, _ := json.Marshal(answer); err != nil || answer.Text() != "hi" || string(written) != events {
		t.Errorf("an answer has the text %q, and is written again as %s: %v", answer.Text(), written, err)
	}
}

func TestAnOwnerThatCannotBeCheckedGetsNothing(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a request was sent") }))
	defer server.Close()
	if _, err := (&agentstream.Client{URL: server.URL, Owner: "no-such-user"}).Health(t.Context()); err == nil {
		t.Error("an unknown owner passed")
	}
	_, err := (&agentstream.Client{URL: server.URL, Owner: "4000000000"}).Health(t.Context())
	if !errors.Is(err, agentstream.ErrWrongOwner) && !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("another owner gave %v", err)
	}
}

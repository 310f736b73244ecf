package adapter_test

import (
	"os"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
)

func TestEachVersionOfTheStateInDSHsLog(t *testing.T) {
	stored := func(name string) (state object) {
		data, err := os.ReadFile("testdata/" + name)
		testbed.Must(t, err)
		testbed.Must(t, json.Unmarshal(data, &state))
		return state
	}
	for name, test := range map[string]struct {
		state          object
		result, forkOf string
	}{
		"released":  {stored("state-released.json"), "oneA note.", ""},
		"version 1": {stored("state-version-1.json"), "oneA note.", "trunk"},
		"later":     {object{"version": 2, "session": "trunk", "notes": []string{"A note."}}, "one", ""},
	} {
		t.Run(name, func(t *testing.T) {
			posted := make(chan agentstream.Request, 1)
			p := start(t, nil, func(e exchange) {
				posted <- e.request()
				instant(e)
			})
			p.first(echoTool, message("user", text("Go.")), written(test.state, toolCall("c1")), called("c1", text("one"))[1])
			p.expect(`"stop"`, `"response":{"version":1,"session":"s"}`)
			request := <-posted
			if result := scripted.Text(request.Messages[2].Content[0].Content); result != test.result || request.ForkOf != test.forkOf {
				t.Errorf("posted the result %q, as a fork of %q; want %q and %q", result, request.ForkOf, test.result, test.forkOf)
			}
		})
	}
}

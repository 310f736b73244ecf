package gateway_test

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

// A spare loads the last conversation's tools as it starts. That the engine can be made to forget them is undocumented.
func TestASpareShowsNoTraceOfToolsThatItGuessed(t *testing.T) {
	t.Parallel()
	tool := func(name, description string) []agentstream.Tool {
		return []agentstream.Tool{{Name: name, Description: description, InputSchema: []byte(`{"type":"object"}`)}}
	}
	for mode, newRequest := range modes {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			g := testbed.Start(t, trial.Options{Script: func(call *scripted.Call) scripted.Reply {
				if name, ok := strings.CutPrefix(call.LastText(), "call "); ok && len(call.Results()) == 0 {
					return scripted.Answer(scripted.Use(name, `{}`))
				}
				return scripted.Echo(call)
			}})
			host := newHost(t, func(_ context.Context, call agentstream.Invocation) agentstream.Reply {
				return agentstream.Reply{OK: true, Value: []byte(`"RAN ` + call.Tool + `"`)}
			})
			marks := []string{"OLD_TEXT", "NEW_TEXT", "mcp__dsh__first", "mcp__dsh__second", "mcp__other__second"}
			for _, step := range []struct {
				server string
				tools  []agentstream.Tool
			}{
				{"dsh", tool("first", "OLD_TEXT")},
				{"dsh", tool("first", "OLD_TEXT")},
				{"dsh", tool("first", "NEW_TEXT")},
				{"dsh", tool("second", "OLD_TEXT")},
				{"other", tool("second", "OLD_TEXT")},
				{},
			} {
				r, want := newRequest(user("hi")), []string{}
				if step.tools != nil {
					name := "mcp__" + step.server + "__" + step.tools[0].Name
					r, want = newRequest(user("call "+name)), []string{step.tools[0].Description, name}
					r.Bridge = host.Bridge(step.server, step.tools...)
				}
				testbed.Equal(t, "the warnings", warnings(ask(t, g, r)), "")
				body := string(g.Model.LastCall().Body)
				testbed.Equal(t, "what the model saw", slices.DeleteFunc(slices.Clone(marks), func(mark string) bool { return !strings.Contains(body, mark) }), want)
				if step.tools != nil {
					contains(t, "the model's last request", body, "RAN "+step.tools[0].Name)
				}
				must(t, g.AwaitSpares(t.Context(), 1))
			}
		})
	}
}

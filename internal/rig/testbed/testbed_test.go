package testbed

import (
	"strings"
	"testing"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/trial"
)

func TestTheRealEngineUnderstandsTheModel(t *testing.T) {
	turn := scripted.Steps(scripted.Answer(scripted.Use("WebSearch", map[string]string{"query": "cats"})), scripted.Say("Done."))
	model := Model(t, func(call *scripted.Call) scripted.Reply {
		if call.Tool(scripted.SearchTool) != nil {
			return scripted.Found("cats", "They purr.", scripted.Page{Title: "Cats", URL: "https://cats.example/"})
		}
		return turn(call)
	})
	model.SetPlan(scripted.Plan{FiveHour: scripted.Window{PerCall: 0.1}})
	g := Start(t, trial.Options{Model: model})
	answer, err := g.Client.Ask(t.Context(), &agentstream.Request{Messages: []agentstream.Message{agentstream.UserText("Search.")}})
	Must(t, err)

	last := model.LastCall()
	if found := scripted.Text(last.Results()); !strings.Contains(found, "https://cats.example/") || !strings.Contains(found, "They purr.") {
		t.Errorf("the search gave %q", found)
	}
	if cost := last.Cost(); len(last.Thoughts()) != 1 || cost.MissedBytes > cost.Bytes/10 {
		t.Errorf("the last call had %d thoughts and cost %+v, want one, and most of it cached", len(last.Thoughts()), cost)
	}
	var billed agentstream.Usage
	for _, call := range model.Calls() {
		billed.Add(call.Usage())
	}
	if got := answer.Done().Usage; got != billed {
		t.Errorf("the engine reported %+v, and the model billed %+v", got, billed)
	}
	status, err := g.Client.Status(t.Context())
	Must(t, err)
	if len(status.Windows) == 0 || status.Windows[0].Utilization != 0.3 {
		t.Errorf("the gateway knows the windows %+v, want the first at 0.3", status.Windows)
	}
}

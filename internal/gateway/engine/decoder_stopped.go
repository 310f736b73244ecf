package engine

import (
	"fmt"
	"strings"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/jsonx"
)

const (
	// listedCalls is how many of a stopped sub-agent's calls, the latest, its report lists.
	listedCalls = 100
	// listedValueBytes bounds each argument there. A longer one is left out whole, since a secret that is cut can't be hidden.
	listedValueBytes = 400
)

// subagentReports writes the report of each sub-agent that we stop. The engine would say that it
// completed with no output, and the agent that began it would take the task for done, or do it all again.
type subagentReports struct {
	// calls holds the tool calls of each sub-agent at work, by its ID.
	calls map[string][]string
	// reasons holds why each was stopped. The run's goroutine stores them.
	reasons sync.Map
}

// watch notes the calls of a sub-agent's batch, and whether the sub-agent is stopped after them.
func (s *subagentReports) watch(batch BatchEnded) BatchEnded {
	id, stop := batch.Subagent, batch.Stop
	if id == "" {
		clear(s.calls)
		s.reasons.Clear()
		return batch
	}
	if s.calls == nil {
		s.calls = map[string][]string{}
	}
	for _, call := range batch.Calls {
		s.calls[id] = append(s.calls[id], spellCall(call))
	}
	batch.Stop = func(reason string) {
		s.reasons.Store(id, reason)
		stop(reason)
	}
	return batch
}

func spellCall(call agentstream.Block) string {
	var args map[string]jsontext.Value
	_ = json.Unmarshal(call.Input, &args, jsonx.Options) // Input that is no object has no arguments.
	for name, value := range args {
		if len(value) > listedValueBytes {
			args[name] = jsontext.Value(`"[too long to list]"`)
		}
	}
	spelt, _ := json.Marshal(args, jsonx.Options, json.Deterministic(true)) // They have just been parsed.
	return fmt.Sprintf("%s %s", call.Name, spelt)
}

// amend answers the hook that follows a sub-agent, whose result it replaces if we stopped it.
func (s *subagentReports) amend(result jsontext.Value) object {
	var report struct {
		ID string `json:"agentId"`
		// An Agent's report is in Content, and a Skill's in Result.
		Content any            `json:"content,omitzero"`
		Result  *string        `json:"result,omitzero"`
		Rest    jsontext.Value `json:",embed"`
	}
	_ = json.Unmarshal(result, &report, jsonx.Options) // A result of another shape names no sub-agent.
	reason, stopped := s.reasons.Load(report.ID)
	if !stopped {
		return object{}
	}
	calls := s.calls[report.ID]
	listed := calls[max(0, len(calls)-listedCalls):]
	text := fmt.Sprintf(
		"[The sub-agent did not finish. %s Its %d tool calls have already been made, so don't repeat their effects. The last %d were:]\n%s",
		reason, len(calls), len(listed), strings.Join(listed, "\n"))
	if report.Result != nil {
		report.Result = &text
	} else {
		report.Content = []object{{"type": "text", "text": text}}
	}
	return updatedOutput(report)
}

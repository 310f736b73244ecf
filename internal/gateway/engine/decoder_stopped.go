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
	// listedCalls is how many of a stopped sub-agent's most recent calls its report lists.
	listedCalls = 100
	// listedValueBytes limits each listed argument. A longer one is omitted
	// entirely, because a truncated secret can't be redacted.
	listedValueBytes = 400
)

// subagentReports writes the report of each sub-agent that the gateway stops. The engine would report that the sub-agent
// completed with no output, and its parent would then either consider the task done or repeat all of it.
type subagentReports struct {
	// calls holds the tool calls of each running sub-agent, by the sub-agent's ID.
	calls map[string][]string
	// reasons holds the reason why each sub-agent was stopped. The run's goroutine writes to it.
	reasons sync.Map
}

// watch records the calls of a sub-agent's batch, and wraps the batch's Stop so that the reason is recorded too.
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
		s.calls[id] = append(s.calls[id], formatCall(call))
	}
	batch.Stop = func(reason string) {
		s.reasons.Store(id, reason)
		stop(reason)
	}
	return batch
}

func formatCall(call agentstream.Block) string {
	var args map[string]jsontext.Value
	_ = json.Unmarshal(call.Input, &args, jsonx.Options) // Input that is not an object has no arguments.
	for name, value := range args {
		if len(value) > listedValueBytes {
			args[name] = jsontext.Value(`"[too long to list]"`)
		}
	}
	encoded, _ := json.Marshal(args, jsonx.Options, json.Deterministic(true)) // The values have just been parsed, so they can be encoded.
	return fmt.Sprintf("%s %s", call.Name, encoded)
}

// amend answers the hook that runs after a sub-agent. If the gateway stopped the sub-agent, it replaces the result.
func (s *subagentReports) amend(result jsontext.Value) object {
	var report struct {
		ID string `json:"agentId"`
		// The Agent tool puts its report in Content, and the Skill tool puts it in Result.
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

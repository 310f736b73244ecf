package transcripts

import (
	"fmt"
	"slices"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/engine"
	"github.com/subgate/subgate/internal/gateway/history"
)

// noResult is the result that the model sees for a call whose real result was lost.
const noResult = "This call was cut off and its result is lost. It may have run, wholly or in part: check before you repeat it."

// restore returns the stored transcript up to the end of the steps in match.
func (s *search) restore(f *file, match *history.Match) (*Past, error) {
	// The last steps of a killed run may not have reached its transcript.
	recorded := len(match.Steps)
	for recorded > 0 && (!f.has(match.Steps[recorded-1]) || !match.Whole && len(match.Steps[recorded-1].Calls()) == 0) {
		recorded--
	}
	if match.Whole && (recorded < len(match.Steps) || len(f.entries) == 0) || !match.Whole && recorded == 0 {
		return nil, fmt.Errorf("%s lacks some of its run's messages", f.File)
	}

	past := &Past{EngineVersion: f.EngineVersion, Earlier: match.Unechoed, From: Point{
		File: f.File, Entries: len(f.entries),
		HostLacksResults: f.From.HostLacksResults || (&history.Answer{Parts: f.answer.Parts, Finished: len(match.Unechoed) == 0}).HostLacksResults(),
	}}
	if !match.Whole {
		past.From.Entries, past.Added = f.cutAfter(match.Steps[recorded-1], match.Results)
	}
	var err error
	if past.Entries, err = s.transcript(past.From); err != nil {
		return nil, err
	}
	// The added entries follow a changed result, so their thinking is no longer valid.
	if past.Added, err = engine.WithoutThinking(past.Added); err != nil {
		return nil, err
	}
	var taken []string
	for _, entry := range past.Entries {
		if entry.Kind == engine.EntryModel {
			taken = append(taken, entry.Calls...)
		}
	}
	past.Rest = history.ReplayAfter(taken, append(retell(match.Steps[recorded:], match.Results), match.Rest...))
	return past, nil
}

// has reports whether the file's entries contain a message from the model, with all of its tool calls.
func (f *file) has(step history.Step) bool {
	found, missing := false, step.Calls()
	for _, entry := range f.entries {
		if entry.Kind == engine.EntryModel && entry.Message == step.ID {
			found, missing = true, slices.DeleteFunc(missing, func(id string) bool { return slices.Contains(entry.Calls, id) })
		}
	}
	return found && len(missing) == 0
}

// cutAfter ends the transcript with a step. It returns how many entries stay unchanged, and the entries to append so that each of
// the step's calls has a result. The host's result is used where it differs, or where the engine had none.
func (f *file) cutAfter(step history.Step, results map[string]history.Result) (count int, added []engine.Entry) {
	start := slices.IndexFunc(f.entries, func(entry engine.Entry) bool { return entry.Message == step.ID })
	open, count := step.Calls(), start
	replaced := false
	for _, entry := range f.entries[start:] {
		if entry.Kind == engine.EntryBreak || entry.Kind == engine.EntryModel && entry.Message != step.ID {
			break
		}
		if entry.Kind == engine.EntryResults {
			if slices.ContainsFunc(entry.Calls, func(id string) bool { return results[id].Differs }) {
				replaced = true
				continue
			}
			open = slices.DeleteFunc(open, func(id string) bool { return slices.Contains(entry.Calls, id) })
		}
		if replaced {
			added = append(added, entry.Moved())
		} else {
			count++
		}
	}
	if len(open) > 0 {
		added = append(added, engine.NewEntry(resultsOf(open, results)))
	}
	return count, added
}

// retell reconstructs steps as messages, from what their host could see of them.
func retell(steps []history.Step, results map[string]history.Result) (messages []agentstream.Message) {
	for _, step := range steps {
		said := step.Message
		said.Content = slices.DeleteFunc(slices.Clone(said.Content), func(b agentstream.Block) bool {
			return b.Type == agentstream.BlockText && history.IsBlank(b.Text)
		})
		if len(said.Content) > 0 {
			messages = append(messages, said)
		}
		if calls := step.Calls(); len(calls) > 0 {
			messages = append(messages, resultsOf(calls, results))
		}
	}
	return messages
}

func resultsOf(calls []string, results map[string]history.Result) agentstream.Message {
	message := agentstream.Message{Role: agentstream.RoleUser}
	for _, id := range calls {
		result, ok := results[id]
		if !ok {
			result.Block = lostResult(id)
		}
		message.Content = append(message.Content, result.Block)
	}
	return message
}

func lostResult(call string) agentstream.Block {
	return agentstream.Block{Type: agentstream.BlockToolResult, ToolUseID: call, IsError: true, Content: agentstream.Content{agentstream.TextBlock(noResult)}}
}

// Split divides messages that no engine has seen into transcript entries and the user's last content, which may be
// empty. It gives each call a result, because a resuming engine drops a call that has none.
func Split(messages []agentstream.Message) (entries []engine.Entry, words agentstream.Content) {
	var open []string
	for i, message := range messages {
		if message.Role == agentstream.RoleAssistant {
			open = history.Step{Message: message}.Calls()
			entries = append(entries, engine.NewEntry(message))
			continue
		}
		var results, others agentstream.Content
		for _, block := range message.Content {
			if block.Type == agentstream.BlockToolResult {
				results, open = append(results, block), slices.DeleteFunc(open, func(id string) bool { return id == block.ToolUseID })
			} else {
				others = append(others, block)
			}
		}
		results, open = append(results, resultsOf(open, nil).Content...), nil
		if i == len(messages)-1 {
			words, others = others, nil
		}
		if message.Content = append(results, others...); len(message.Content) > 0 { //nolint:gocritic // results is not used again.
			entries = append(entries, engine.NewEntry(message))
		}
	}
	return entries, words
}

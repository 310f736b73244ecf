package dshtest

import (
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/internal/dsh/driver"
	"github.com/subgate/subgate/internal/jsonx"
)

// Event is one entry of a session's log.
type Event = driver.Event

// Events is a stretch of a session's log.
type Events []Event

// Message is a message as DSH keeps it.
type Message struct {
	Role    string         `json:"role"`
	Source  map[string]any `json:"source"`
	Content Blocks         `json:"content"`
	// ToolCallID and IsError are set on a message with the role "tool", which only 0.2.0-rc.2 logs.
	ToolCallID string `json:"toolCallId"`
	IsError    bool   `json:"isError"`
}

// Sender returns the kind of a message's source, or for a plugin its name, such as "user", "schedule" or "subgate".
// Unlike the source itself, it is the same on each version of DSH.
func (m Message) Sender() string {
	name, isPlugin := m.Source["plugin"].(string)
	if !isPlugin {
		name, _ = m.Source["kind"].(string)
	}
	return strings.TrimPrefix(name, "plugin:")
}

// Blocks is the content of a message or of a tool's result.
type Blocks []struct {
	Type       string `json:"type"`
	Text       string `json:"text"`
	ToolCallID string `json:"toolCallId"`
	Content    Blocks `json:"content"`
	IsError    bool   `json:"isError"`
}

// Text joins the text blocks, those in a tool's result included.
func (b Blocks) Text() string { return b.join("text") }

func (b Blocks) join(blockType string) string {
	var text strings.Builder
	for _, block := range b {
		if block.Type == blockType {
			text.WriteString(block.Text)
		}
		text.WriteString(block.Content.join(blockType))
	}
	return text.String()
}

// Request is what DSH asks of [Options.Model]. On each version it has only the roles "user" and "assistant".
type Request struct {
	SessionID string    `json:"sessionId"`
	Messages  []Message `json:"messages"`
	Tools     []struct {
		Name string `json:"name"`
	} `json:"tools"`
}

// Answer is a call of Tool with Args, or else Text.
type Answer struct {
	Text string `json:"text"`
	Tool string `json:"tool,omitzero"`
	Args any    `json:"args,omitzero"`
}

// Call is a tool call with its result, which is empty while it runs.
type Call struct {
	ID        string `json:"callId"`
	Name      string `json:"name"`
	Arguments string `json:"arguments"`
	Result    string `json:"-"`
	IsError   bool   `json:"-"`
}

// Ending is why a turn ended.
type Ending = driver.Ending

// OfType returns the events of one type.
func (e Events) OfType(eventType string) Events {
	return slices.DeleteFunc(slices.Clone(e), func(event Event) bool { return event.Type != eventType })
}

// Data returns the data of each event of one type. It panics if one is not a T.
func Data[T any](events Events, eventType string) (all []T) {
	for _, event := range events.OfType(eventType) {
		var data T
		if err := json.Unmarshal(event.Data, &data, jsonx.Options); err != nil {
			panic(err)
		}
		all = append(all, data)
	}
	return all
}

// Text joins the text of the assistant's messages.
func (e Events) Text() string { return e.content("assistant/message").Text() }

// Reasoning joins the reasoning of the assistant's messages.
func (e Events) Reasoning() string { return e.content("assistant/message").join("reasoning") }

// Inputs returns the user messages: a human's, and those that DSH adds.
func (e Events) Inputs() []Message { return Data[Message](e, "user/message") }

// Calls returns the tool calls, in order.
func (e Events) Calls() []Call {
	calls := Data[Call](e, "tool/call")
	for _, result := range e.content("tool/result") {
		if i := slices.IndexFunc(calls, func(call Call) bool { return call.ID == result.ToolCallID }); i >= 0 {
			calls[i].Result, calls[i].IsError = result.Content.Text(), result.IsError
		}
	}
	return calls
}

// Ending returns why the last turn that ended did so.
func (e Events) Ending() Ending {
	ends := Data[struct {
		Reason Ending `json:"reason"`
	}](e, "turn/end")
	if len(ends) == 0 {
		return Ending{}
	}
	return ends[len(ends)-1].Reason
}

// content joins the blocks of the events' messages. A tool's result is one block, whatever the version of DSH.
func (e Events) content(eventType string) (blocks Blocks) {
	for _, data := range Data[struct {
		Message Message `json:"message"`
	}](e, eventType) {
		if m := data.Message; m.Role == "tool" {
			blocks = append(blocks, Blocks{{Type: "tool-result", ToolCallID: m.ToolCallID, Content: m.Content, IsError: m.IsError}}...)
		} else {
			blocks = append(blocks, m.Content...)
		}
	}
	return blocks
}

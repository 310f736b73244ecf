package agentstream

import (
	"bytes"
	"context"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/internal/jsonx"
)

// Answer gathers a run's events.
type Answer struct {
	// Events holds them all, in order.
	Events []Event

	text, thinking []byte
}

// Add takes the next event.
func (a *Answer) Add(event Event) {
	a.Events = append(a.Events, event)
	switch event := event.(type) {
	case Text:
		a.text = append(a.text, event.Text...)
	case Thinking:
		a.thinking = append(a.thinking, event.Text...)
	case Retract:
		a.text = bytes.TrimSuffix(a.text, []byte(event.Text))
		a.thinking = bytes.TrimSuffix(a.thinking, []byte(event.Thinking))
	}
}

// Text returns the answer's text, less what was retracted.
// Send it back as the assistant's message, and a follow-up finds its engine warm.
func (a *Answer) Text() string { return string(a.text) }

// Thinking returns the model's reasoning, less what was retracted.
func (a *Answer) Thinking() string { return string(a.thinking) }

// Done returns the last event of a run that succeeded, and otherwise the zero value.
func (a *Answer) Done() (done Done) {
	if len(a.Events) > 0 {
		done, _ = a.Events[len(a.Events)-1].(Done)
	}
	return done
}

// MarshalJSON writes the answer as a list of its events, each as it is on the wire.
func (a Answer) MarshalJSON() ([]byte, error) {
	lines := make([]jsontext.Value, len(a.Events))
	for i, event := range a.Events {
		var err error
		if lines[i], err = AppendEvent(nil, event); err != nil {
			return nil, err
		}
	}
	return json.Marshal(lines, jsonx.Options)
}

// UnmarshalJSON reads what [Answer.MarshalJSON] wrote.
func (a *Answer) UnmarshalJSON(data []byte) error {
	var lines []jsontext.Value
	if err := json.Unmarshal(data, &lines, jsonx.Options); err != nil {
		return err
	}
	*a = Answer{}
	for _, line := range lines {
		event, err := ParseEvent(line)
		if err != nil {
			return err
		}
		if event != nil {
			a.Add(event)
		}
	}
	return nil
}

// EventsOf returns the events of one type, such as [ToolCall] or [Warning].
func EventsOf[E Event](a *Answer) []E {
	var events []E
	for _, event := range a.Events {
		if typed, ok := event.(E); ok {
			events = append(events, typed)
		}
	}
	return events
}

// Ask posts a request and waits for the whole answer.
// If the run fails, it returns what came before the failure too.
func (c *Client) Ask(ctx context.Context, request *Request) (*Answer, error) {
	answer := &Answer{}
	return answer, c.stream(ctx, request, func(event Event) bool {
		answer.Add(event)
		return true
	})
}

package history

import "github.com/subgate/subgate/agentstream"

// Answer is one run's response to a request, limited to what its host could have seen.
type Answer struct {
	Request Mark
	// Earlier holds the parts of the unfinished runs that this run resumed, if the request didn't echo them.
	Earlier []Part
	Parts   []Part
	// Finished means that the model ended the turn.
	Finished bool
}

// Part is one event of an [Answer].
type Part struct {
	Kind PartKind `json:"kind"`
	// Message is the ID of the model's message. It is set for [Said].
	Message string `json:"message,omitzero"`
	// Block is set for [Said] and [Interjected].
	Block agentstream.Block `json:"block,omitzero"`
	// Call is the ID of a tool call. It is set for the other kinds.
	Call string `json:"call,omitzero"`
	// Bytes is the size of the result. It is set for [Returned].
	Bytes int `json:"bytes,omitzero"`
}

// PartKind says what kind of event a [Part] is.
type PartKind string

// The kinds of part.
const (
	Said        PartKind = "said"        // the main agent wrote a block of text, or a tool call
	Delegated   PartKind = "delegated"   // a sub-agent made a tool call
	Bridged     PartKind = "bridged"     // a call was passed to the host
	Returned    PartKind = "returned"    // the engine was given that call's result
	Interjected PartKind = "interjected" // the user added a block during the run
)

// Step is a complete message of an answer: either the model's, or one that the user sent during the run.
type Step struct {
	agentstream.Message
	// ID is the ID of the model's message.
	ID string
}

// Calls returns the IDs of the step's tool calls.
func (s Step) Calls() (ids []string) {
	for _, block := range s.Content {
		if block.Type == agentstream.BlockToolUse {
			ids = append(ids, block.ID)
		}
	}
	return ids
}

// knownCall holds what is known about one tool call of an answer.
type knownCall struct {
	step              int
	bridged, returned bool
	resultBytes       int
}

// outline is an answer divided into steps. Step 0 is empty, and represents everything that earlier runs produced.
type outline struct {
	steps []Step
	// parts holds every part with the number of its step, starting with those of earlier runs.
	parts []numbered
	calls map[string]*knownCall
}

type numbered struct {
	*Part
	step int
}

func (a *Answer) outline() outline {
	o := outline{steps: []Step{{}}, calls: map[string]*knownCall{}}
	for i := range a.Earlier {
		o.note(&a.Earlier[i])
	}
	for i := range a.Parts {
		if part := &a.Parts[i]; part.Kind == Said || part.Kind == Interjected {
			if last := o.steps[len(o.steps)-1]; last.Role != part.role() || last.ID != part.Message {
				o.steps = append(o.steps, Step{agentstream.Message{Role: part.role()}, part.Message})
			}
			last := &o.steps[len(o.steps)-1]
			last.Content = append(last.Content, part.Block)
		}
		o.note(&a.Parts[i])
	}
	return o
}

func (p *Part) role() agentstream.Role {
	if p.Kind == Interjected {
		return agentstream.RoleUser
	}
	return agentstream.RoleAssistant
}

// note adds a part to the last step.
func (o *outline) note(part *Part) {
	step := len(o.steps) - 1
	o.parts = append(o.parts, numbered{part, step})
	id := part.Call + part.Block.ID
	if id == "" {
		return
	}
	if o.calls[id] == nil {
		o.calls[id] = &knownCall{step: step}
	}
	switch part.Kind {
	case Bridged:
		o.calls[id].bridged = true
	case Returned:
		o.calls[id].returned, o.calls[id].resultBytes = true, part.Bytes
	default:
	}
}

// lastWithCalls returns the last step, up to limit, in which the model called a tool, or 0 if there is none.
func (o *outline) lastWithCalls(limit int) int {
	step := min(limit, len(o.steps)-1)
	for step > 0 && len(o.steps[step].Calls()) == 0 {
		step--
	}
	return max(step, 0)
}

// Steps returns the messages of the answer.
func (a *Answer) Steps() []Step { return a.outline().steps[1:] }

// HostLacksResults reports whether the answer has a tool result that only the engine saw, or
// that would be missing if the host posted the same messages again.
func (a *Answer) HostLacksResults() bool {
	for _, call := range a.outline().calls {
		if !call.bridged || !a.Finished {
			return true
		}
	}
	return false
}

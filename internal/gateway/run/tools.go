package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/engine"
	"github.com/subgate/subgate/internal/jsonx"
)

const briefChars = 200

var briefFields = []string{"command", "file_path", "pattern", "url", "path", "query"}

var (
	errNoTools = errors.New("no tool can run for this request; answer in words")
	errRefused = errors.New("the vendor's safeguards stopped the message that made this call")
)

// call is a tool call whose batch has not ended.
type call struct {
	engine.Block
	// tool is a bridged tool's name without its prefix. It is empty for any other tool.
	tool      string
	announced bool
	// next is the call that follows in the main agent's message.
	next *call
	// posted is set once a bridged call is on its way to the host.
	posted *posting
}

// track returns the state of a call, creating it if necessary. The engine may
// ask about a sub-agent's call before it emits the block.
func (r *run) track(block agentstream.Block) *call {
	if r.calls[block.ID] == nil {
		c := &call{Block: engine.Block{Block: block, Subagent: true}}
		if name, ok := strings.CutPrefix(block.Name, r.Tools.Prefix()); ok && r.Tools.Has(name) {
			c.tool = name
		}
		r.calls[block.ID] = c
	}
	return r.calls[block.ID]
}

// toolUse records a tool call, and announces it if the tool is built in. A bridged
// call is announced once it is known whether it will be posted.
func (r *run) toolUse(block engine.Block) {
	c := r.track(block.Block)
	c.Block = block
	if !block.Subagent {
		if r.lastCall != nil {
			r.lastCall.next = c
		}
		r.lastCall = c
	}
	if c.tool == "" {
		r.announce(c, false)
	}
}

// announce emits a call's event, at most once. more means that another bridged call follows.
func (r *run) announce(c *call, more bool) {
	if c.announced {
		return
	}
	c.announced, r.outcome.ToolsRan = true, !r.RefuseTools
	r.Emit(agentstream.ToolCall{
		CallID: c.ID, Name: c.Name, Brief: fmt.Sprintf("%.*s", briefChars, r.Secrets.Hide(textField(c.Input, briefFields...))),
		Subagent: c.Subagent, Bridged: c.posted != nil, More: more,
	})
}

// forbidden returns the reason why no tool may start, or nil if tools may.
func (r *run) forbidden() error {
	switch {
	case r.RefuseTools:
		return errNoTools
	case r.refused:
		return errRefused
	default:
		return nil
	}
}

// toolCheck decides whether the engine may start a tool.
func (r *run) toolCheck(ctx context.Context, check engine.ToolCheck) {
	c := r.track(check.Call)
	decide := func() (allowed bool) {
		switch {
		case r.forbidden() != nil:
			check.Deny(r.forbidden().Error())
		case c.tool == "" && strings.HasPrefix(c.Name, "mcp__") && hasLargeNumber(check.Call.Input):
			check.Deny(errRounded.Error())
		case engine.Delegates(c.Name) && !r.admit(ctx, cmp.Or(textField(check.Call.Input, "model"), check.Model)):
			check.Deny(stopReason)
		default:
			check.Allow()
			return true
		}
		return false
	}
	r.delegations.answered(check.Parent)
	if engine.Delegates(c.Name) {
		r.afterStream(func() { r.delegate(check.Origin, c.ID, decide) })
	} else {
		decide()
	}
}

// endCalls forgets the calls of a batch. At the end of the main agent's batch,
// it also forgets any calls that its sub-agents left.
func (r *run) endCalls(batch engine.BatchEnded) {
	for _, block := range batch.Calls {
		c := r.track(block)
		r.announce(c, false) // A call that the engine rejected by itself has not been announced yet.
		if c.posted != nil && !c.posted.asked {
			c.posted.cancel()
			r.warn("the engine refused the call %s of %q after it was posted to the host with others, and the model doesn't get its result", c.ID, c.tool)
		}
		delete(r.calls, c.ID)
	}
	if batch.Subagent == "" {
		clear(r.calls)
	}
}

// running counts the open calls: those of tools that call the model, and all others.
func (r *run) running() (agents, commands int) {
	for _, c := range r.calls {
		if engine.Delegates(c.Name) {
			agents++
		} else {
			commands++
		}
	}
	return agents, commands
}

// textField returns the value of the first of the named fields that is a non-empty string.
func textField(input jsontext.Value, names ...string) string {
	var fields map[string]jsontext.Value
	_ = json.Unmarshal(input, &fields, jsonx.Options) // Input that is not an object has no fields.
	for _, name := range names {
		var text string
		if json.Unmarshal(fields[name], &text, jsonx.Options) == nil && text != "" {
			return text
		}
	}
	return ""
}

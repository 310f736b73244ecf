// Package tickets carries a platform's tools into the engine's loop: it knows which tools an
// agent may call, issues the tickets on which the gateway calls them, and answers those calls.
package tickets

import (
	"slices"

	"github.com/subgate/subgate/agentstream"
)

// Hands says whose shell, file and web tools an agent uses.
type Hands string

// The kinds of hands.
const (
	PlatformHands Hands = "platform"
	EngineHands   Hands = "engine"
)

// Replaced returns the platform's tools whose job is left to the engine's own.
func (h Hands) Replaced() []string {
	if h != EngineHands {
		return nil
	}
	return []string{"bash", "pwsh", "read", "write", "edit", "str_replace_editor", "apply_patch", "glob", "grep", "web_search", "web_fetch"}
}

// Catalog is the tools that one agent may call through the bridge.
type Catalog []agentstream.Tool

// NewCatalog cuts an agent's tools down: for a guest to its list, and otherwise, with the
// engine's hands, to those whose job no tool of the engine does.
func NewCatalog(tools []agentstream.Tool, hands Hands, guest *Guest) Catalog {
	return slices.DeleteFunc(slices.Clone(tools), func(tool agentstream.Tool) bool {
		if guest != nil {
			return !slices.Contains(guest.Tools, tool.Name)
		}
		return slices.Contains(hands.Replaced(), tool.Name)
	})
}

// Has reports whether the catalog holds a tool of that name.
func (c Catalog) Has(name string) bool {
	return slices.ContainsFunc(c, func(tool agentstream.Tool) bool { return tool.Name == name })
}

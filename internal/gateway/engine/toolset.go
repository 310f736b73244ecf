package engine

import (
	"bytes"
	"math"
	"slices"
	"sync"

	"github.com/subgate/subgate/agentstream"
)

const (
	// toolTimeout is the longest, in milliseconds, that the engine can wait for a host's tool.
	toolTimeout = math.MaxInt32
	// maxGuessBytes is the size of the largest toolset that spares preload.
	maxGuessBytes = 1 << 20
)

// toolset is a host's tools and the name of their server. The zero value has no tools.
type toolset struct {
	server string
	tools  []agentstream.Tool
}

func (s toolset) equal(other toolset) bool {
	return s.server == other.server && slices.EqualFunc(s.tools, other.tools, func(a, b agentstream.Tool) bool {
		return a.Name == b.Name && a.Description == b.Description && bytes.Equal(a.InputSchema, b.InputSchema)
	})
}

func (s toolset) bytes() (size int) {
	for _, tool := range s.tools {
		size += len(tool.Description) + len(tool.InputSchema)
	}
	return size
}

// guess holds the toolset of the last conversation of one kind. Spares preload it at startup, because
// a host usually sends the same tools each time. It is safe for concurrent use.
type guess struct {
	mu   sync.Mutex // guards last
	last toolset
}

func (g *guess) get() toolset {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.last
}

func (g *guess) set(s toolset) {
	if s.bytes() > maxGuessBytes {
		s = toolset{}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.last = s
}

// mount gives the engine the setup's MCP servers, replacing any preloaded tools that don't match.
func (e *Engine) mount(setup Setup, tools []agentstream.Tool) {
	wanted := toolset{setup.ToolServer, tools}
	loaded := wanted.equal(e.guessed)
	if !loaded && e.guessed.server != "" {
		e.request("mcp_set_servers", object{"servers": object{}}) // Otherwise a server with the same name would keep its old tools.
	}
	servers := object{}
	for name, config := range setup.Servers {
		servers[name] = config
		e.externalServers = true
	}
	if wanted.server != "" {
		e.tools.offer(tools)
		e.guess.set(wanted)
		servers[wanted.server] = object{"type": "sdk", "name": wanted.server, "timeout": toolTimeout}
	}
	if e.externalServers || !loaded && len(servers) > 0 {
		e.request("mcp_set_servers", object{"servers": servers})
	}
}

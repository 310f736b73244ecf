// Package hosttools offers a host's tools to the engine, validates the model's arguments, and
// posts each call back to the host. It knows nothing about what a tool does.
package hosttools

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/jsonx"
)

const (
	defaultServer = "dsh"
	// maxName is the longest tool name, including its prefix, that the engine accepts.
	maxName       = 128
	maxServerName = 64
	// These limits count JSON tokens: names, values and brackets. DSH's whole catalog has about 2,000.
	maxSchemaTokens  = 20_000
	maxCatalogTokens = 200_000
)

var notInName = regexp.MustCompile(`[^a-zA-Z0-9_-]`)

// Catalog holds the tools of one request, under names that the engine accepts unchanged. The zero value has no tools.
type Catalog struct {
	server string
	tools  []agentstream.Tool
	names  []string // each tool's name, as the engine knows it
	byName map[string]*agentstream.Tool

	// vetted counts the tools that have been sorted into usable or leftOut.
	vetted  int
	usable  []agentstream.Tool
	leftOut []string
}

// NewCatalog assigns names to the tools of a server. An error starts with the name of the invalid field.
func NewCatalog(server string, tools []agentstream.Tool) (*Catalog, error) {
	if len(server) > maxServerName {
		return nil, fmt.Errorf("name must have at most %d characters", maxServerName)
	}
	if err := checkSchemaSizes(tools); err != nil {
		return nil, err
	}
	c := &Catalog{
		server: notInName.ReplaceAllString(cmp.Or(server, defaultServer), "_"),
		tools:  tools,
		names:  make([]string, len(tools)),
		byName: make(map[string]*agentstream.Tool, len(tools)),
	}
	room := maxName - len(c.Prefix())
	// Valid names are assigned first, so that a repaired name never takes one of them.
	for i, tool := range tools {
		if tool.Name == "" {
			return nil, fmt.Errorf("tools[%d].name is required", i)
		}
		if len(tool.Name) <= room && !notInName.MatchString(tool.Name) && c.byName[tool.Name] == nil {
			c.names[i], c.byName[tool.Name] = tool.Name, &tools[i]
		}
	}
	seen := make(map[string]bool, len(tools))
	for i, tool := range tools {
		if c.names[i] == "" && !seen[tool.Name] {
			c.names[i] = c.repairName(tool.Name, room)
			c.byName[c.names[i]] = &tools[i]
		}
		seen[tool.Name] = true
	}
	return c, nil
}

// checkSchemaSizes rejects schemas that would be expensive to compile, before any schema is compiled.
func checkSchemaSizes(tools []agentstream.Tool) error {
	total := 0
	for i, tool := range tools {
		shape := jsonx.Measure(tool.InputSchema)
		if err := checkShape(shape); err != nil {
			return fmt.Errorf("tools[%d].inputSchema %w", i, err)
		}
		if total += shape.Tokens; shape.Tokens > maxSchemaTokens || total > maxCatalogTokens {
			return fmt.Errorf("tools[%d].inputSchema exceeds the limit of %d JSON tokens in one schema, or of %d in all", i, maxSchemaTokens, maxCatalogTokens)
		}
	}
	return nil
}

func (c *Catalog) repairName(name string, room int) string {
	plain := notInName.ReplaceAllString(name, "_")
	repaired := plain
	for sum := sha256.Sum256([]byte(name)); len(repaired) > room || c.byName[repaired] != nil; sum = sha256.Sum256(sum[:]) {
		suffix := fmt.Sprintf("_%x", sum[:4])
		repaired = plain[:min(len(plain), room-len(suffix))] + suffix
	}
	return repaired
}

// Server returns the MCP server's name, or "" if there are no tools to serve.
func (c *Catalog) Server() string {
	if len(c.tools) == 0 {
		return ""
	}
	return c.server
}

// Clashes reports whether the tools of another server would have the same prefix as this catalog's.
func (c *Catalog) Clashes(server string) bool {
	return notInName.ReplaceAllString(server, "_") == c.server
}

// Prefix returns the prefix of the names by which the model knows the tools.
func (c *Catalog) Prefix() string { return "mcp__" + c.server + "__" }

// Has reports whether the catalog has a tool that the engine knows by name, without the prefix.
func (c *Catalog) Has(name string) bool { return c.byName[name] != nil }

// Tools returns the tools as the host sent them.
func (c *Catalog) Tools() []agentstream.Tool { return c.tools }

// Usable returns the tools to offer to the engine. The first call compiles every schema, which can take
// seconds, and fails only if ctx ends meanwhile. It is not safe for concurrent use.
func (c *Catalog) Usable(ctx context.Context) ([]agentstream.Tool, error) {
	for ; c.vetted < len(c.tools); c.vetted++ {
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		c.vet(c.tools[c.vetted], c.names[c.vetted])
	}
	return c.usable, nil
}

// Warnings says which tools the model doesn't receive, and why. Call it after Usable has succeeded. offered is the engine's
// own list, which reveals the tools that it dropped for its own reasons, such as the user's deny rules.
func (c *Catalog) Warnings(offered []string) []string {
	kept := make(map[string]bool, len(offered))
	for _, name := range offered {
		kept[name] = true
	}
	var dropped []string
	for _, tool := range c.usable {
		if !kept[c.Prefix()+tool.Name] {
			dropped = append(dropped, leftOut(c.byName[tool.Name].Name, errors.New("the engine did not accept it")))
		}
	}
	return append(dropped, c.leftOut...)
}

func (c *Catalog) vet(tool agentstream.Tool, name string) {
	schema, err := vetSchema(tool.InputSchema)
	if name == "" {
		err = errors.New("an earlier tool has the same name")
	}
	if err != nil {
		c.leftOut = append(c.leftOut, leftOut(tool.Name, err))
		return
	}
	c.usable = append(c.usable, agentstream.Tool{Name: name, Description: tool.Description, InputSchema: schema})
}

func leftOut(name string, reason error) string {
	return fmt.Sprintf("tool %.200q is left out: %v", name, reason)
}

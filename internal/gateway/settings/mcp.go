package settings

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/internal/gateway/redact"
)

// MCPServers holds the engine's configuration for each external MCP server, by name.
type MCPServers map[string]jsontext.Value

// mcpServer is the part of a server's configuration that we look at.
type mcpServer struct {
	Type    string            `json:"type"`
	Command string            `json:"command"`
	Args    []string          `json:"args"`
	Env     map[string]string `json:"env"`
	URL     string            `json:"url"`
	Headers map[string]string `json:"headers"`
}

// String lists the servers' names alone, since the rest may be secret.
func (m MCPServers) String() string {
	return strings.Join(slices.Sorted(maps.Keys(m)), ",")
}

// Secrets returns the values in which servers' credentials usually travel.
func (m MCPServers) Secrets() redact.Secrets {
	var secrets redact.Secrets
	for _, config := range m {
		var server mcpServer
		_ = json.Unmarshal(config, &server) // parseMCP has checked it.
		for _, value := range slices.Concat(slices.Collect(maps.Values(server.Env)), slices.Collect(maps.Values(server.Headers))) {
			if !strings.HasPrefix(value, "/") {
				secrets = append(secrets, strings.Fields(value)...)
			}
		}
		if parsed, err := url.Parse(server.URL); err == nil {
			password, _ := parsed.User.Password()
			secrets = append(secrets, server.URL, password)
			secrets = append(secrets, slices.Concat(slices.Collect(maps.Values(parsed.Query()))...)...)
		}
	}
	return secrets
}

func parseMCP(text string) (MCPServers, error) {
	var servers map[string]mcpServer
	if err := json.Unmarshal([]byte(text), &servers); err != nil {
		return nil, placeOf(err, text)
	}
	for _, name := range slices.Sorted(maps.Keys(servers)) {
		switch server := servers[name]; {
		case name == "mcpServers" && server.Command == "" && server.URL == "":
			return nil, errors.New(`give the servers themselves, without "mcpServers" around them`)
		case server.Command != "" && (server.Type == "" || server.Type == "stdio"):
		case server.URL != "" && (server.Type == "http" || server.Type == "sse"):
		default:
			return nil, fmt.Errorf(`server %q needs a "command", or else a "url" and a "type" of http or sse`, name)
		}
	}
	var configs MCPServers
	return configs, json.Unmarshal([]byte(text), &configs)
}

// placeOf says where the JSON is wrong without quoting it, since it may hold secrets.
func placeOf(err error, text string) error {
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		before := text[:min(int(syntax.ByteOffset), len(text))]
		line, column := strings.Count(before, "\n")+1, len(before)-strings.LastIndexByte(before, '\n')
		return fmt.Errorf("bad JSON at line %d, column %d, in %q: %w", line, column, "/"+strings.TrimPrefix(string(syntax.JSONPointer), "/"), syntax.Err)
	}
	if semantic, ok := errors.AsType[*json.SemanticError](err); ok && semantic.JSONPointer != "" {
		return fmt.Errorf("the value at %q has the wrong type", semantic.JSONPointer)
	}
	return errors.New("must be a JSON object that maps each server's name to its configuration")
}

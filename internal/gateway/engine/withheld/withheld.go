// Package withheld lists the environment variables that the programs started by subgate must not inherit.
package withheld

import (
	"path"
	"slices"
	"strings"

	"github.com/subgate/subgate/internal/gateway/settings"
)

// Identity lists the variables that would change who pays, or how the client identifies itself.
// Neither the service's environment nor the user's settings may set them.
var Identity = []string{
	"ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_CUSTOM_HEADERS", "ANTHROPIC_PROFILE",
	"ANTHROPIC_IDENTITY_TOKEN", "ANTHROPIC_IDENTITY_TOKEN_FILE", "ANTHROPIC_FEDERATION_RULE_ID",
	"CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CODE_OAUTH_REFRESH_TOKEN", "CLAUDE_CODE_CUSTOM_OAUTH_URL",
	"CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY", "CLAUDE_CODE_USE_MANTLE",
	"CLAUDE_CODE_USE_ANTHROPIC_AWS", "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD", "CLAUDE_CODE_USE_GATEWAY",
	"CLAUDE_AGENT_SDK_VERSION",
}

// patterns match the other variables of that kind, and those that are meant only for the gateway.
var patterns = []string{
	"ANTHROPIC_*_KEY", "ANTHROPIC_*_TOKEN", "CLAUDE_*_TOKEN", "CLAUDE_*_FILE_DESCRIPTOR", "CLAUDE_CODE_OAUTH_*",
	"CLAUDE_CODE_ENTRYPOINT*", "CLAUDE_CODE_ATTRIBUTION_HEADER", "CLAUDE_AGENT_SDK_*", "CLAUDE_CODE_HOST_*",
	"CLAUDE_CODE_REMOTE*", "CLAUDE_CODE_SESSION_*", "CLAUDECODE", "NOTIFY_SOCKET",
}

// Has reports whether the variable with this name is withheld.
func Has(name string) bool {
	_, isSetting := settings.Name(name)
	return isSetting || slices.Contains(Identity, name) || slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, _ := path.Match(pattern, name)
		return matched
	})
}

// Remove returns environ, a list of NAME=value, without the withheld variables.
func Remove(environ []string) []string {
	return slices.DeleteFunc(slices.Clone(environ), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return Has(name)
	})
}

package engine

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/subgate/subgate/internal/gateway/credential"
	"github.com/subgate/subgate/internal/gateway/engine/withheld"
	"github.com/subgate/subgate/internal/version"
)

// routeVariables determine where the credential is sent. Only the service's environment may set them.
var routeVariables = []string{
	"ANTHROPIC_BASE_URL", "ANTHROPIC_UNIX_SOCKET", "CLAUDE_CODE_API_BASE_URL", "CLAUDE_CODE_HTTP_PROXY", "CLAUDE_CODE_HTTPS_PROXY",
	"NODE_EXTRA_CA_CERTS", "NODE_TLS_REJECT_UNAUTHORIZED", "CLAUDE_CODE_CERT_STORE", "CLAUDE_CODE_CLIENT_CERT", "CLAUDE_CODE_CLIENT_KEY",
}

// proxyVariables are route variables that programs read in either letter case.
var proxyVariables = []string{"HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"}

const (
	tokenVariable   = "CLAUDE_CODE_OAUTH_TOKEN"
	tempDirVariable = "CLAUDE_CODE_TMPDIR"
	cacheVariable   = "XDG_CACHE_HOME"
)

// environment is the part of the service's environment that engines inherit.
type environment struct {
	inherited map[string]string
	withheld  []string
	auth      credential.Kind
}

func newEnvironment(environ []string, auth credential.Kind) environment {
	// The engine's default of ten retries would keep a caller waiting for minutes.
	env := environment{inherited: map[string]string{"CLAUDE_CODE_MAX_RETRIES": "4"}, auth: auth}
	for _, entry := range environ {
		name, value, _ := strings.Cut(entry, "=")
		if withheld.Has(name) {
			env.withheld = append(env.withheld, name)
		} else {
			env.inherited[name] = value
		}
	}
	slices.Sort(env.withheld)
	return env
}

func (env environment) configDir() string {
	return cmp.Or(env.inherited["CLAUDE_CONFIG_DIR"], filepath.Join(env.inherited["HOME"], credential.EngineDir))
}

// forEngine returns an engine's environment, and the values that the user's settings must not override.
func (env environment) forEngine(kind Kind, tempDir string) (environ []string, pinned map[string]string) {
	pinned = env.ours(kind, tempDir)
	all := maps.Clone(env.inherited)
	maps.Copy(all, pinned)
	// The engine logs each MCP call and its error in the cache folder that it has at startup, so that is a temporary
	// one. Its settings, which it applies later, restore the user's own cache folder for the tools.
	all[cacheVariable] = tempDir
	pinned[cacheVariable] = cmp.Or(env.inherited[cacheVariable], filepath.Join(env.inherited["HOME"], ".cache"))
	for name, value := range all {
		environ = append(environ, name+"="+value)
	}

	for _, name := range slices.Concat(withheld.Identity, routeVariables) {
		pinned[name] = env.inherited[name]
	}
	for _, upper := range proxyVariables {
		lower := strings.ToLower(upper)
		pinned[upper] = cmp.Or(env.inherited[upper], env.inherited[lower])
		pinned[lower] = cmp.Or(env.inherited[lower], env.inherited[upper])
	}
	return environ, pinned
}

// ours returns the variables with which the gateway configures the engine.
func (env environment) ours(kind Kind, tempDir string) map[string]string {
	ours := map[string]string{
		tempDirVariable:               tempDir,
		errorLogVariable:              "error",
		"CLAUDE_AGENT_SDK_CLIENT_APP": "subgate/" + version.String(),

		// No work may run outside a request, and only the requested model may answer.
		"CLAUDE_CODE_DISABLE_BACKGROUND_TASKS":     "1",
		"CLAUDE_CODE_DISABLE_CRON":                 "1",
		"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
		"CLAUDE_CODE_DISABLE_REFUSAL_FALLBACK":     "1",
		"CLAUDE_CODE_DISABLE_REFUSAL_RETRY":        "1",

		// This loads the folder's CLAUDE.md, even though the folder's settings are not loaded.
		"CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD": "1",
		"CLAUDE_CODE_MAX_MCP_DESCRIPTION_LENGTH":       "67108864",

		// This is the vendor's own protection against settings that redirect a credential. It also disables the engine's sign-in.
		"CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST": "1",
	}
	if env.auth == credential.Login {
		ours["CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST"] = ""
	}
	if !kind.BuiltinTools {
		ours["ENABLE_TOOL_SEARCH"] = "false"
		ours["MAX_MCP_OUTPUT_TOKENS"] = "1000000000" // Our hook truncates a long result instead, and saves no file.
		ours["DISABLE_COMPACT"] = "1"
		ours["DISABLE_AUTO_COMPACT"] = "1"
		ours["CLAUDE_CODE_DISABLE_AUTO_MEMORY"] = "1"
		ours["CLAUDE_CODE_DISABLE_BUNDLED_SKILLS"] = "1"
	}
	return ours
}

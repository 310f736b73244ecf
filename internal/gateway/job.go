package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/sys/unix"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/credential"
	"github.com/subgate/subgate/internal/gateway/engine"
	"github.com/subgate/subgate/internal/gateway/history"
	"github.com/subgate/subgate/internal/gateway/hosttools"
	"github.com/subgate/subgate/internal/gateway/pool"
	"github.com/subgate/subgate/internal/gateway/redact"
)

var errRoot = errors.New("the engine won't run its built-in tools as root: run the gateway as the agent's own user " +
	`(subgate agent add USER), or send "builtinTools":false`)

const maxModelName = 200

// job is a request that has been checked and given its defaults.
type job struct {
	pool.Request
	credential credential.Credential
	host       *hosttools.Host
	caller     caller
	// unattended and cause are the request's, for the reserve and the ledger.
	unattended bool
	cause      string
	parallel   bool
	maxTurns   int
	stream     bool
	warnings   []string
	secrets    redact.Secrets
}

// newJob checks a request, and decides what kind of engine it gets.
func (s *server) newJob(req *request, from caller) (*job, error) {
	conversation, err := history.New(req.Messages)
	if err != nil {
		return nil, badRequest("%v", err)
	}
	if req.MaxTurns != nil && *req.MaxTurns < 1 {
		return nil, badRequest("maxTurns must be 1 or more, not %d", *req.MaxTurns)
	}
	if len(req.Model) > maxModelName || strings.ContainsFunc(req.Model, unicode.IsControl) {
		return nil, badRequest("model must be a name such as %s, not %.40q", agentstream.DefaultModel, req.Model)
	}
	// The engine would ignore an unknown effort in silence.
	if req.Effort != "" && !slices.Contains(agentstream.Efforts(), req.Effort) {
		return nil, badRequest("effort must be one of %v, not %.40q", agentstream.Efforts(), req.Effort)
	}
	if uses := []agentstream.ToolUse{agentstream.ToolsNone, agentstream.ToolsRefuse, agentstream.ToolsSearch}; req.ToolUse != "" && !slices.Contains(uses, req.ToolUse) {
		return nil, badRequest("toolUse must be one of %v, not %.40q", uses, req.ToolUse)
	}
	if req.Guest && s.config.Auth != credential.APIKey {
		return nil, refuse(http.StatusForbidden, agentstream.RefusedGuest,
			"guest: a plan is for its owner alone; guests need a gateway with GATEWAY_AUTH=api-key")
	}

	j := &job{maxTurns: s.config.MaxTurns, stream: req.Stream, caller: from, unattended: req.Unattended, cause: req.Cause}
	if req.MaxTurns != nil {
		j.maxTurns = min(j.maxTurns, *req.MaxTurns)
	}
	j.History = conversation
	j.Owner, j.Guest, j.ConversationID, j.ForkOf = from.identity(), req.Guest, req.ConversationID, req.ForkOf
	// Guests with no ID can't be told apart.
	j.OneShot = req.OneShot || req.Guest && req.ConversationID == ""
	j.Session = engine.Session{
		Model:  cmp.Or(req.Model, agentstream.DefaultModel),
		Effort: req.Effort,
		System: strings.Join(slices.DeleteFunc(append([]string{req.System}, conversation.System...), func(s string) bool { return s == "" }), "\n\n"),
	}
	j.Session.RefuseTools, j.Kind.SearchOnly = req.ToolUse == agentstream.ToolsRefuse, req.ToolUse == agentstream.ToolsSearch
	usualTools := req.ToolUse == "" || j.Session.RefuseTools
	if !usualTools {
		req.Bridge = nil
	}
	if !req.Guest && usualTools {
		j.Kind.BuiltinTools = req.BuiltinTools == nil || *req.BuiltinTools
		j.Session.Servers, j.Session.ServerSecrets = s.config.MCP, s.mcpSecrets
		if j.Session.Cwd, err = s.folder(req.Cwd, j.Kind.BuiltinTools); err != nil {
			return nil, badRequest("cwd: %v", err)
		}
	}
	if err := s.mountBridge(j, req.Bridge); err != nil {
		return nil, badRequest("bridge.%v", err)
	}

	if j.credential, err = s.credentials.Current(); err != nil {
		return nil, refuse(http.StatusServiceUnavailable, agentstream.RefusedNoCredential, "%v", err)
	}
	if j.Kind.BuiltinTools && os.Geteuid() == 0 {
		return nil, badRequest("builtinTools: %v", errRoot)
	}
	j.Kind.APIKey, j.Session.Token = j.credential.APIKey(), j.credential.Token()
	j.secrets = slices.Concat(j.secrets, redact.Secrets{j.credential.Secret, s.key()}, s.mcpSecrets)
	return j, nil
}

func (s *server) mountBridge(j *job, bridge *agentstream.Bridge) (err error) {
	j.Tools = &hosttools.Catalog{}
	if bridge == nil {
		return nil
	}
	j.secrets, j.parallel = redact.Secrets{bridge.Ticket}, bridge.Parallel
	if j.host, err = hosttools.NewHost(s.hosts, bridge); err != nil {
		return err
	}
	catalog, err := hosttools.NewCatalog(bridge.Name, bridge.Tools)
	if err != nil {
		return err
	}
	for name := range j.Session.Servers {
		if catalog.Clashes(name) {
			j.warnings = append(j.warnings, fmt.Sprintf("the bridge is not mounted: GATEWAY_MCP also has a server named %q", name))
			return nil
		}
	}
	j.Tools, j.Session.ToolServer = catalog, catalog.Server()
	return nil
}

// folder returns the engine's folder. Without built-in tools it may be one that we can't open,
// such as the platform's own, and then the engine gets none.
func (s *server) folder(cwd string, builtinTools bool) (string, error) {
	if !filepath.IsAbs(cwd) {
		cwd = filepath.Join(s.config.WorkDir, cwd)
	}
	err := checkFolder(cwd)
	switch {
	case err == nil:
		return filepath.Clean(cwd), nil
	case builtinTools:
		return "", err
	default:
		return "", nil
	}
}

func checkFolder(path string) error {
	// The final slash makes a file fail.
	if err := unix.Access(path+"/", unix.R_OK|unix.X_OK); err != nil {
		return fmt.Errorf("%.300q is not a folder that the gateway's user can open: %w", path, err)
	}
	return nil
}

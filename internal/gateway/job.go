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
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/credential"
	"github.com/subgate/subgate/internal/gateway/engine"
	"github.com/subgate/subgate/internal/gateway/history"
	"github.com/subgate/subgate/internal/gateway/hosttools"
	"github.com/subgate/subgate/internal/gateway/pool"
	"github.com/subgate/subgate/internal/gateway/redact"
	"github.com/subgate/subgate/internal/gateway/run"
)

var errRoot = errors.New("the engine won't run its built-in tools as root: run the gateway as the agent's own user " +
	`(subgate agent add USER), or send "builtinTools":false`)

// job is a request that has been checked and given its defaults.
type job struct {
	pool.Request
	credential credential.Credential
	host       *hosttools.Host
	caller     caller
	// presence can change in mid-run.
	presence atomic.Pointer[presence]
	// scheduled and cause are the request's.
	scheduled bool
	cause     string
	isProbe   bool
	// passedOn is called once an engine has the conversation.
	passedOn func()
	parallel bool
	maxTurns int
	// earlierCalls are the model calls that the turn has made in other runs.
	earlierCalls int
	stream       bool
	warnings     []string
	refuseTools  bool
}

// newJob checks a request, and decides what kind of engine it gets.
func (s *server) newJob(req *request, from caller) (*job, error) {
	conversation, err := history.New(req.Messages)
	if err != nil {
		return nil, badRequest("%v", err)
	}
	if err := req.checkFields(); err != nil {
		return nil, badRequest("%v", err)
	}
	if req.Unattended {
		if err := s.runs.checkRoomForPeople(); err != nil {
			return nil, err
		}
	}
	if req.Guest && s.config.Auth != credential.APIKey {
		return nil, refuse(http.StatusForbidden, agentstream.RefusedGuest,
			"guest: a plan is for its owner alone; guests need a gateway with GATEWAY_AUTH=api-key")
	}

	j := &job{maxTurns: s.config.MaxTurns, stream: req.Stream, caller: from, cause: req.Cause, warnings: req.warnings, passedOn: func() {}}
	if req.MaxTurns != nil {
		j.maxTurns = min(j.maxTurns, *req.MaxTurns)
	}
	if !req.Unattended && !req.Guest && req.LastWordAt.IsZero() {
		req.LastWordAt = time.Now() // The request is the owner's new message.
	}
	j.presence.Store(&presence{req.Unattended, req.LastWordAt})
	j.scheduled, j.earlierCalls = req.Scheduled, req.ModelCalls
	j.History = conversation
	j.Owner, j.Guest, j.ConversationID, j.ForkOf = from.identity(), req.Guest, req.ConversationID, req.ForkOf
	// Guests with no ID can't be told apart.
	j.OneShot = req.OneShot || req.Guest && req.ConversationID == ""
	j.Setup = engine.Setup{
		Model:  cmp.Or(req.Model, agentstream.DefaultModel),
		Effort: req.Effort,
		System: strings.Join(slices.DeleteFunc(append([]string{req.System}, conversation.System...), func(s string) bool { return s == "" }), "\n\n"),
	}
	if err := s.chooseTools(j, req); err != nil {
		return nil, err
	}

	if j.credential, err = s.credentials.Current(); err != nil {
		return nil, refuse(http.StatusServiceUnavailable, agentstream.RefusedNoCredential, "%v", err)
	}
	if j.Kind.BuiltinTools && os.Geteuid() == 0 {
		return nil, badRequest("builtinTools: %v", errRoot)
	}
	j.Kind.APIKey, j.Setup.Token = j.credential.APIKey(), j.credential.Token()
	j.Secrets = slices.Concat(j.Secrets, redact.Secrets{j.credential.Secret, s.key()}, s.mcpSecrets)
	return j, nil
}

func (j *job) isUnattended() bool { return j.presence.Load().unattended }

// demand returns the fields of the request that decide which holds apply to it, as they stand now.
func (j *job) demand() agentstream.Request {
	present := j.presence.Load()
	return agentstream.Request{
		Guest: j.Guest, ConversationID: j.ConversationID, ForkOf: j.ForkOf, ModelCalls: j.earlierCalls,
		Unattended: present.unattended, Scheduled: j.scheduled, LastWordAt: present.lastWordAt,
	}
}

// checkHopeless returns the error of a job that could only fail, so that it costs no engine and no model call.
func (j *job) checkHopeless() error {
	if size := j.History.VendorBytes() + len(j.Setup.System); size > history.MaxVendorBytes {
		return &agentstream.Error{
			Code:    agentstream.CodeContextOverflow,
			Message: fmt.Sprintf("the conversation has %d bytes, and the vendor takes %d; shorten it", size, history.MaxVendorBytes),
		}
	}
	return run.CheckTurnLimit(j.earlierCalls, j.maxTurns)
}

// chooseTools gives a job the tools that its request asks for and may have, and their folder.
func (s *server) chooseTools(j *job, req *request) (err error) {
	j.Tools = &hosttools.Catalog{}
	j.refuseTools, j.Kind.SearchOnly = req.ToolUse == agentstream.ToolsRefuse, req.ToolUse == agentstream.ToolsSearch
	askedForBuiltin := req.BuiltinTools != nil && *req.BuiltinTools
	switch {
	case s.config.NoBuiltinTools && (j.Kind.SearchOnly || askedForBuiltin && !req.Guest):
		return badRequest("this gateway has no built-in tools, since GATEWAY_INSTRUMENTY_DVIZHKA is net")
	case j.Kind.SearchOnly, req.ToolUse == agentstream.ToolsNone:
		return nil
	case !req.Guest:
		j.Kind.BuiltinTools = askedForBuiltin || req.BuiltinTools == nil && !s.config.NoBuiltinTools
		j.Setup.Servers, j.Setup.ServerSecrets = s.config.MCP, s.mcpSecrets
		if j.Setup.Cwd, err = s.folder(req.Cwd, j.Kind.BuiltinTools); err != nil {
			return err
		}
	}
	if req.Bridge != nil {
		if err := s.mountBridge(j, req.Bridge); err != nil {
			return badRequest("bridge.%v", err)
		}
	}
	return nil
}

func (s *server) mountBridge(j *job, bridge *agentstream.Bridge) (err error) {
	j.Secrets, j.parallel = redact.Secrets{bridge.Ticket}, bridge.Parallel
	if j.host, err = hosttools.NewHost(s.hosts, bridge); err != nil {
		return err
	}
	catalog, err := hosttools.NewCatalog(bridge.Name, bridge.Tools)
	if err != nil {
		return err
	}
	for name := range j.Setup.Servers {
		if catalog.Clashes(name) {
			j.warnings = append(j.warnings, fmt.Sprintf("the bridge is not mounted: GATEWAY_MCP also has a server named %q", name))
			return nil
		}
	}
	j.Tools, j.Setup.ToolServer = catalog, catalog.Server()
	return nil
}

// folder returns the engine's folder. Without built-in tools it may be one that we can't open,
// such as the platform's own, and then the engine gets none.
func (s *server) folder(cwd string, builtinTools bool) (string, error) {
	if !filepath.IsAbs(cwd) {
		if err := s.checkWorkDir(); err != nil && builtinTools {
			return "", refuse(http.StatusServiceUnavailable, agentstream.RefusedNoWorkDir, "%v", err)
		}
		cwd = filepath.Join(s.config.WorkDir, cwd)
	}
	err := checkFolder(cwd)
	switch {
	case err == nil:
		return filepath.Clean(cwd), nil
	case builtinTools:
		return "", badRequest("cwd: %v", err)
	default:
		return "", nil
	}
}

func (s *server) checkWorkDir() error {
	if err := checkFolder(s.config.WorkDir); err != nil {
		return fmt.Errorf("GATEWAY_WORK_DIR: %w; make it again, or set another and restart", err)
	}
	return nil
}

func checkFolder(path string) error {
	// The final slash makes a file fail.
	if err := unix.Access(path+"/", unix.R_OK|unix.X_OK); err != nil {
		return fmt.Errorf("%.300q is not a folder that the gateway's user can open: %w", path, err)
	}
	return nil
}

package doctor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/config"
	"github.com/subgate/subgate/internal/dsh/rpc"
	"github.com/subgate/subgate/internal/dsh/tickets"
	"github.com/subgate/subgate/internal/rig/trial"
)

const liveTimeout = 2 * time.Minute

// askLive sends one short question to the real model, with the request's prompt and tools. The text sent describes those for the
// report.
func askLive(ctx context.Context, client *agentstream.Client, request agentstream.Request, sent string) finding {
	ctx, cancel := context.WithTimeout(ctx, liveTimeout)
	defer cancel()
	request.Messages = []agentstream.Message{agentstream.UserText("Use no tool, and answer with one word: ready")}
	request.Stream, request.OneShot, request.MaxTurns, request.Cause = true, true, 2, "doctor"
	answer, err := client.Ask(ctx, &request)
	if err == nil && answer.Text() == "" {
		err = errors.New("the answer has no text")
	}
	if err != nil {
		return fail("%s: %v", sent, err).withFix("look the code up in errors.md")
	}
	if warnings := agentstream.EventsOf[agentstream.Warning](answer); len(warnings) > 0 {
		return warn("%s: %s", sent, warnings[0].Message).withFix("the gateway's log has each warning")
	}
	done := answer.Done()
	return pass("%s: %s said %.40q in %d ms", sent, done.Model, answer.Text(), done.TookMs)
}

func (g gateway) checkLive(ctx context.Context) finding {
	if g.Status == nil {
		return g.unseen()
	}
	client := g.Client()
	defer client.Close()
	return askLive(ctx, client, agentstream.Request{BuiltinTools: new(false), ToolUse: agentstream.ToolsNone}, "with no prompt or tools")
}

// loggedRequest is what DSH logs of a model request, besides the conversation.
type loggedRequest struct {
	Provider string `json:"provider"`
	Model    string `json:"model"`
	System   string `json:"system"`
	Tools    []struct {
		Name        string         `json:"name"`
		Description string         `json:"description"`
		Parameters  jsontext.Value `json:"parameters"`
	} `json:"tools"`
}

// checkLivePrompt shows how the vendor treats the profile's prompt and tools, none of which can run.
func (p dshProfile) checkLivePrompt(ctx context.Context, d *scratchDSH) finding {
	logged, source, err := p.realRequest(ctx, d)
	if err != nil {
		return fail("the profile's prompt can't be read: %v", err).withFix("report this as a bug")
	}
	client, err := p.ownGateway().client()
	if err != nil {
		return skip("%v", err)
	}
	defer client.Close()
	// A request with tools must name a host, though this one is never called.
	host, err := trial.StartHost(trial.EchoArgs)
	if err != nil {
		return skip("%v", err)
	}
	defer host.Close()

	var tools []agentstream.Tool
	for _, tool := range logged.Tools {
		tools = append(tools, agentstream.Tool{Name: tool.Name, Description: tool.Description, InputSchema: tool.Parameters})
	}
	tools = tickets.NewCatalog(tools, p.Config.Hands, nil)
	request := agentstream.Request{
		Model: config.DefaultModel, System: logged.System, Bridge: host.Bridge(p.Config.ServerName, tools...),
		BuiltinTools: new(p.Config.Hands == tickets.EngineHands), ToolUse: agentstream.ToolsRefuse,
	}
	if logged.Provider == config.Provider {
		request.Model = logged.Model
	}
	return askLive(ctx, client, request, fmt.Sprintf("with the prompt and %d tools of %s", len(tools), source))
}

// realRequest returns the last request of the owner's newest session. The profile's other plugins contribute to a request, and we
// must not run them, so the scratch DSH reads it from a copy of the session's log.
func (p dshProfile) realRequest(ctx context.Context, d *scratchDSH) (_ *loggedRequest, source string, err error) {
	ctx, cancel := context.WithTimeout(ctx, trialTimeout)
	defer cancel()
	const tried = 20 // A session that was only opened has no request, and a sub-agent's is passed over.
	sessions := p.ownSessions()
	for _, dir := range sessions[:min(tried, len(sessions))] {
		id := filepath.Base(dir)
		if err := os.CopyFS(filepath.Join(d.home, sessionsFolder, filepath.Base(filepath.Dir(dir)), id), os.DirFS(dir)); err != nil {
			return nil, "", err
		}
		if logged, err := rpc.Call[*loggedRequest](ctx, d.probe, "lastRequest", object{"id": id}); err == nil && logged != nil {
			return logged, "the session " + id, nil
		}
	}
	logged, err := rpc.Call[*loggedRequest](ctx, d.probe, "lastRequest", object{"id": firstSession})
	if err == nil && logged == nil {
		err = errors.New("DSH logged no request")
	}
	return logged, "DSH's base bundle (no recent session has any)", err
}

// ownSessions returns the folders of the stored sessions whose IDs aren't guests', newest first.
func (p dshProfile) ownSessions() (dirs []string) {
	logs, _ := filepath.Glob(filepath.Join(p.home, sessionsFolder, "*", "*", "*"))
	written := map[string]time.Time{}
	for _, log := range logs {
		dir := filepath.Dir(log)
		info, err := os.Stat(log)
		if err != nil || p.Config.FindGuest([]string{filepath.Base(dir)}, false) != nil {
			continue
		}
		if written[dir].IsZero() {
			dirs = append(dirs, dir)
		}
		if info.ModTime().After(written[dir]) {
			written[dir] = info.ModTime()
		}
	}
	slices.SortFunc(dirs, func(a, b string) int { return written[b].Compare(written[a]) })
	return dirs
}

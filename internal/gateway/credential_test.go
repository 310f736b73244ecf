package gateway_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/credential"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

const (
	healthy  = `{"ok":true,"token":"present","sdk":true}`
	rotated  = "sk-ant-made-up-rotated"
	intruder = "sk-ant-made-up-intruder"
)

var credentials = map[credential.Kind]string{credential.Token: trial.Token, credential.APIKey: trial.APIKey, credential.Login: trial.LoginToken}

func onEachCredential(t *testing.T, test func(t *testing.T, auth credential.Kind, secret string)) {
	t.Parallel()
	for auth, secret := range credentials {
		t.Run(string(auth), func(t *testing.T) { test(t, auth, secret) })
	}
}

func setCredential(t *testing.T, g *trial.Gateway, auth credential.Kind, secret string) {
	if auth == credential.Login {
		must(t, g.SignIn(secret))
	} else {
		must(t, g.WriteFile(g.TokenFile, "\ufeff "+secret+"\r\n\r\n"))
	}
}

func TestARotationTakesEffectAtOnce(t *testing.T) {
	onEachCredential(t, func(t *testing.T, auth credential.Kind, _ string) {
		g := testbed.Start(t, trial.Options{Auth: auth})
		for mode, newRequest := range modes {
			r := newRequest(user("hi"))
			r = followUp(r, ask(t, g, r), "more")
			must(t, g.AwaitSpares(t.Context(), 1))
			setCredential(t, g, auth, rotated+mode)
			for _, next := range []*request{r, newRequest(user("new"))} {
				ask(t, g, next)
				testbed.Equal(t, mode+" credential", g.Model.LastCall().Credential(), rotated+mode)
				wantSeen(t, g, next.Messages...)
			}
		}
	})
}

func TestAMissingCredential(t *testing.T) {
	onEachCredential(t, func(t *testing.T, auth credential.Kind, _ string) {
		g := testbed.Prepare(t, trial.Options{Auth: auth})
		must(t, errors.Join(os.RemoveAll(g.TokenFile), os.RemoveAll(g.Path(".claude"))))
		must(t, g.Start(t.Context()))
		wantHealth(t, g, 503, `{"ok":false,"token":"MISSING","sdk":true}`)
		_, refusal := fail[*agentstream.Refusal](t, g, full(user("hi")))
		testbed.Equal(t, "refusal", []any{refusal.Status, refusal.Type}, []any{503, agentstream.RefusedNoCredential})
		contains(t, "the refusal", refusal.Message, "`subgate ")

		setCredential(t, g, auth, rotated)
		wantHealth(t, g, 200, healthy)
		ask(t, g, full(user("hi")))
		testbed.Equal(t, "credential", g.Model.LastCall().Credential(), rotated)
	})
}

func TestARejectedCredential(t *testing.T) {
	t.Parallel()
	g := start(t, "CLAUDE_CODE_MAX_RETRIES=0")
	reject := func(reply scripted.Reply, advice string) {
		g.Model.Play(scripted.Steps(reply))
		answer, failure := fail[*agentstream.Error](t, g, toolless(user(reply.Error)))
		testbed.Equal(t, "code, passing and text", []any{failure.Code, failure.Passing, answer.Text()}, []any{agentstream.CodeAuth, false, ""})
		problem := status(t, g).Credential.Problem
		contains(t, "the error", failure.Message, advice)
		contains(t, "the status", problem, advice)
		lacks(t, "the error, the status and the log", failure.Message+problem+g.Log(), trial.Token, "CLAUDE_CODE_OAUTH_TOKEN", "/login")
		wantHealth(t, g, 503, `{"ok":false,"token":"REJECTED","sdk":true}`)
	}
	for advice, reply := range map[string]scripted.Reply{
		"subgate token set":   scripted.Fail(403, "OAuth token has been revoked"),
		"renew it":            scripted.Fail(403, "OAuth authentication is currently not allowed for this organization."),
		"add credit":          scripted.Fail(400, "Your credit balance is too low to access the Anthropic API."),
		"raise the limit":     scripted.Fail(400, "You have reached your specified API usage limits."),
		"vendor's support":    scripted.Fail(400, "This organization has been disabled."),
		"claude.ai in a brow": scripted.Fail(400, "We've updated our Consumer Terms and Privacy Policy."),
		`"[secret]"); repl`:   scripted.Fail(403, trial.Token),
	} {
		reject(reply, advice)
		g.Model.Play(scripted.Echo)
		ask(t, g, toolless(user("hi")))
		wantHealth(t, g, 200, healthy)
	}

	reject(scripted.Fail(401, "invalid token "+trial.Token), "subgate token set")
	setCredential(t, g, credential.Token, rotated)
	wantHealth(t, g, 200, healthy)
}

func TestATokenFileThatOnlyRootCanOpen(t *testing.T) {
	t.Parallel()
	g := testbed.StartWithRootsToken(t)

	lacks(t, "the shell's output", shell(t, g, fmt.Sprintf("cat %s /proc/%d/fd/0 - 2>&1", g.TokenFile, g.PID())), trial.Token)
	testbed.Equal(t, "credential", g.Model.LastCall().Credential(), trial.Token)
	must(t, credential.WriteSecret(g.TokenFile, rotated))
	ask(t, g, toolless(user("hi")))
	testbed.Equal(t, "credential", g.Model.LastCall().Credential(), rotated)

	must(t, errors.Join(os.WriteFile(g.TokenFile+".new", []byte("x"), 0o600), os.Rename(g.TokenFile+".new", g.TokenFile)))
	_, refusal := fail[*agentstream.Refusal](t, g, toolless(user("hi")))
	contains(t, "the refusal", refusal.Message, "restarted")
}

func TestTheServicesEnvironmentCannotChangeWhoPays(t *testing.T) {
	onEachCredential(t, func(t *testing.T, auth credential.Kind, secret string) {
		g := testbed.Start(t, trial.Options{Auth: auth, Env: []string{
			"ANTHROPIC_API_KEY=" + intruder, "ANTHROPIC_AUTH_TOKEN=" + intruder, "CLAUDE_CODE_OAUTH_TOKEN=" + intruder,
			"CLAUDE_CODE_USE_BEDROCK=1", "CLAUDE_CODE_ENTRYPOINT=cli", "CLAUDE_AGENT_SDK_VERSION=9", "ANTHROPIC_CUSTOM_HEADERS=User-Agent: other",
			"KEPT=for the tools",
		}})
		environ := shell(t, g, "env")
		contains(t, "the shell's environment", environ, "KEPT=for the tools")
		lacks(t, "the shell's environment", environ, intruder, "GATEWAY_")
		upstream := g.Model.LastCall()
		testbed.Equal(t, "credential", upstream.Credential(), secret)
		lacks(t, "the headers", fmt.Sprint(upstream.Header), intruder)
		contains(t, "the client's name", upstream.Header.Get("User-Agent"), "claude-cli/2.1.358 (external, sdk-cli, client-app/subgate/")
	})
}

func TestSecretsAreNowhereToBeRead(t *testing.T) {
	onEachCredential(t, func(t *testing.T, auth credential.Kind, secret string) {
		const key = "made-up-caller-key"
		g := testbed.Prepare(t, trial.Options{Auth: auth})
		must(t, g.WriteFile("key", key))
		g.Env = append(g.Env, "GATEWAY_KEY_FILE="+g.Path("key"),
			fmt.Sprintf(`GATEWAY_MCP={"web":%s,"down":{"type":"http","url":"%s/?key=%s"}}`, mcpServer(t), g.Model.URL, mcpSecret))
		must(t, g.Start(t.Context()))
		for _, r := range []*request{full(user("go")), long(full(user("go")))} {
			r.Bridge = newHost(t, trial.EchoArgs).Bridge("", echoTool)

			// The model reads what it can of its own sandbox's processes: its shell, its engine and the gateway.
			probe := fmt.Sprintf(`for p in $$ $PPID %d; do cat /proc/$p/environ /proc/$p/cmdline; done 2>&1 | tr '\0' '\n'
			for fd in 0 1 3 4; do timeout 1 head -c 200 /proc/$PPID/fd/$fd; done 2>&1; echo PROBED`, g.PID())
			answer, results := useTools(t, g, r, scripted.Use("mcp__dsh__echo", object{}), scripted.Use("mcp__web__ping", object{}), scripted.Shell(probe))
			contains(t, "the results", scripted.Text(results), "pong", "--await-initialize", "PROBED", fmt.Sprintf("/proc/%d/environ: Permission denied", g.PID()))

			lacks(t, "the results", scripted.Text(results), "question 0")

			_, statusBody := call(t, g, "GET", "/v1/status", nil)
			_, metrics := call(t, g, "GET", "/metrics", nil)
			places := map[string]string{
				"the upstream request": string(g.Model.LastCall().Body), "the events": fmt.Sprint(answer.Events),
				"the status": statusBody, "the metrics": metrics, "the log": g.Log(),
			}
			for _, path := range files(t, g) {
				if data, err := os.ReadFile(path); err == nil && path != g.Path("key") && !strings.HasSuffix(path, ".credentials.json") {
					places[path] = string(data)
				}
			}
			for place, text := range places {
				lacks(t, place, text, secret, key, r.Bridge.Ticket, mcpSecret)
			}
		}
	})
}

// files lists all that is in the sandbox's home and temporary folder.
func files(t *testing.T, g *trial.Gateway) []string {
	var paths []string
	for _, root := range []string{g.Home, g.TempDir} {
		must(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
			paths = append(paths, path)
			if errors.Is(err, fs.ErrNotExist) {
				return nil
			}
			return err
		}))
	}
	return paths
}

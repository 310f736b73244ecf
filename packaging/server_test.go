//go:build systemd

package packaging_test

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/dshtest"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
)

const (
	// reminderSeconds keeps a reminder pending until a reboot or an upgrade has begun.
	reminderSeconds = 30
	// timeout covers a reminder's delay, and the pause before held work is tried again.
	timeout = 3 * time.Minute
)

type object = map[string]any

// server is a container that runs agents in DSH, seen from outside, so that the test and its model outlive a reboot.
type server struct {
	*container
	shell
	model *scripted.Model
	// rounds counts the rounds of ada's goal. A turn that says "wait" ends when release is closed.
	rounds  atomic.Int64
	release chan struct{}
}

// newServer boots a bare system. Node and DSH are in its /opt, and on no PATH.
func newServer(t *testing.T, versions ...string) *server {
	s := &server{release: make(chan struct{})}
	s.model = testbed.Model(t, s.answer)
	s.replaceMachine(t, versions...)
	return s
}

// replaceMachine shuts down the server's machine, if it has one, and boots a bare one for the same model.
func (s *server) replaceMachine(t *testing.T, versions ...string) {
	if s.container != nil {
		s.shutDown(t)
	}
	s.container = newContainer(t, versions...)
	s.shell = func(args ...string) *exec.Cmd { return s.command(args...) }
	node, err := filepath.EvalSymlinks(filepath.Join(dshtest.Dir(), "bin/node"))
	testbed.Must(t, err)
	s.flags = []string{
		"--bind-ro=" + filepath.Dir(filepath.Dir(node)) + ":/opt/node", "--bind-ro=" + dshtest.Dir() + ":/opt/dsh",
		// DSH's sandbox is built on these.
		"--system-call-filter=landlock_create_ruleset landlock_add_rule landlock_restrict_self",
	}
	s.boot(t)
	s.serveModel(t)
}

// putPrograms puts Node and DSH on PATH.
func (s *server) putPrograms(t *testing.T) {
	// This node may have been built for a folder in root's home, and fails if it may not look there.
	s.must(t, `ln -s /opt/node/bin/node /opt/dsh/node_modules/.bin/dsh /usr/local/bin && chmod 711 /root`)
}

// serveModel gives the model a port in the container, which systemd opens at each boot.
func (s *server) serveModel(t *testing.T) {
	target, err := url.Parse(s.model.URL)
	testbed.Must(t, err)
	listener, err := net.Listen("unix", s.path(kit+"/model"))
	testbed.Must(t, err)
	proxy := &http.Server{Handler: httputil.NewSingleHostReverseProxy(target)}
	go proxy.Serve(listener) //nolint:errcheck // It ends with Close.
	t.Cleanup(func() { proxy.Close() })
	s.must(t, `cd /etc/systemd/system && mkdir gateway@.service.d subgate-dsh@.service.d
		printf '[Socket]\nListenStream=127.0.0.1:9900\n[Install]\nWantedBy=sockets.target\n' >model.socket
		printf '[Service]\nExecStart=/lib/systemd/systemd-socket-proxyd %s/model\n' "$1" >model.service
		printf '[Service]\nEnvironment=ANTHROPIC_BASE_URL=http://127.0.0.1:9900\n' >gateway@.service.d/model.conf
		printf '[Service]\nEnvironment=DSH_TELEMETRY_DISABLED=1\n' >subgate-dsh@.service.d/quiet.conf
		systemctl enable --now model.socket`, kit)
}

// asked returns what was said to the model since its last answer.
func asked(call *scripted.Call) (text string) {
	for _, message := range slices.Backward(call.History()) {
		if message.Role == agentstream.RoleAssistant {
			break
		}
		text = scripted.Text(message.Content) + "\n" + text
	}
	return text
}

// answer plays a model that does as it is told in words such as "please run <ls>".
func (s *server) answer(call *scripted.Call) scripted.Reply {
	text := asked(call)
	_, order, _ := strings.Cut(text, "please ")
	verb, argument, _ := strings.Cut(order, " <")
	argument, _, _ = strings.Cut(argument, ">")
	use := func(tool string, input object) scripted.Reply {
		return scripted.Answer(scripted.Use("mcp__bridge__"+tool, input))
	}
	switch {
	case len(call.Results()) > 0:
		return scripted.Say("The tool said: " + scripted.Text(call.Results()))
	case len(call.Tools) == 0:
		return scripted.Say("A title")
	case verb == "run":
		return use("bash", object{"command": argument, "description": "Do as told"})
	case verb == "remind":
		return use("schedule_create", object{"prompt": "It is time to " + argument, "after_seconds": reminderSeconds})
	case verb == "pursue":
		return use("create_goal", object{"objective": argument})
	case verb == "wait":
		select {
		case <-s.release:
		case <-call.Done():
		}
		return scripted.Say("I have waited.")
	case strings.Contains(text, "count the stars"):
		// Each round differs from the last, or the goal would be backed off for making no progress.
		return use("bash", object{"command": fmt.Sprint("sleep 3; echo ", s.rounds.Add(1)), "description": "Count"})
	default:
		return scripted.Say("Noted.")
	}
}

// post calls DSH's page as root, and returns the answer.
func (s *server) post(t *testing.T, page int, method string, payload object) string {
	t.Helper()
	body, err := json.Marshal(object{"type": "client-request", "rpcId": fmt.Sprint(time.Now().UnixNano()), "method": method, "payload": payload})
	testbed.Must(t, err)
	answer := s.must(t, `curl -sSf -H 'Content-Type: application/json' -d "$1" "$2"`, string(body), fmt.Sprintf("http://127.0.0.1:%d/api/%s", page, method))
	if !strings.Contains(answer, `"ok":true`) {
		t.Fatalf("%s: %s", method, answer)
	}
	return answer
}

// send starts a session with a message.
func (s *server) send(t *testing.T, page int, session, text string) {
	t.Helper()
	s.post(t, page, "session.create", object{"sessionId": session})
	s.post(t, page, "session.prompt", object{"sessionId": session, "mode": "queue", "content": []object{{"type": "text", "text": text}}})
}

// finished returns a session's history once a turn has ended in it, which must have ended well.
func (s *server) finished(t *testing.T, page int, session string) (history string) {
	t.Helper()
	await(t, "a turn of "+session+" has ended", func() bool {
		history = s.post(t, page, "session.history", object{"sessionId": session})
		return strings.Contains(history, `"turn/end"`)
	})
	if !strings.Contains(history, `"reason":{"kind":"completed"}`) {
		t.Fatalf("the turn failed: %s", history[max(0, len(history)-3000):])
	}
	return history
}

// run has an agent's model run a command in a new session, and returns what the model was told.
func (s *server) run(t *testing.T, page int, command string) string {
	t.Helper()
	session := fmt.Sprint("run-", time.Now().UnixNano())
	s.send(t, page, session, "please run <"+command+">")
	history := s.finished(t, page, session)
	said, _, _ := strings.Cut(history[strings.LastIndex(history, "The tool said: "):], `"}`)
	return said
}

// paysFor starts a session with a message, and returns the credentials that paid for its model calls.
func (s *server) paysFor(t *testing.T, page int, session string) string {
	t.Helper()
	words := "Hello from " + session + "."
	s.send(t, page, session, words)
	s.finished(t, page, session)
	var credentials []string
	for _, call := range s.model.Calls() {
		if strings.Contains(asked(call), words) {
			credentials = append(credentials, call.Credential())
		}
	}
	return strings.Join(slices.Compact(credentials), " ")
}

// continueSession writes to a session, and returns the model call that this causes.
func (s *server) continueSession(t *testing.T, page int, session string) *scripted.Call {
	t.Helper()
	const words = "Where were we?"
	s.post(t, page, "session.prompt", object{"sessionId": session, "mode": "queue", "content": []object{{"type": "text", "text": words}}})
	var next *scripted.Call
	await(t, "the session continues", func() bool {
		return slices.ContainsFunc(s.model.Calls(), func(call *scripted.Call) bool {
			next = call
			return strings.Contains(asked(call), words)
		})
	})
	return next
}

// await polls for a condition that takes long to come about, and is expensive to check.
func await(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(timeout); !condition(); time.Sleep(250 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func (s *server) awaitOutput(t *testing.T, script, word string) {
	t.Helper()
	await(t, script+" prints "+word, func() bool { output, _ := s.try(script); return strings.Contains(output, word) })
}

// reaches reports whether a user gets an answer from an address. A failure must be a refusal.
func (s *server) reaches(t *testing.T, user, host string, port int) bool {
	t.Helper()
	const refused = "7"
	code := s.must(t, `runuser -u "$1" -- curl -so /dev/null --max-time 20 "$2" && echo 0 || echo $?`, user, fmt.Sprintf("http://%s:%d/", host, port))
	if code != "0" && code != refused {
		t.Fatalf("curl as %s to %s:%d gave %s", user, host, port, code)
	}
	return code == "0"
}

func (s *server) pidOf(t *testing.T, unit string) string {
	t.Helper()
	return s.must(t, `systemctl show --property=MainPID --value "$1"`, unit)
}

// putEngine stands in for the download, since the machine has no network.
func (s *server) putEngine(t *testing.T) {
	s.must(t, `mkdir -p "$1" && ln "$2/claude" "$1"`, filepath.Dir(testbed.Engine(t)), kit)
}

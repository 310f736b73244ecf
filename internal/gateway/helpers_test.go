package gateway_test

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"image"
	"image/png"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/procfs"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

type (
	request = agentstream.Request
	message = agentstream.Message
	block   = agentstream.Block
	content = agentstream.Content
	object  = map[string]any
)

var (
	user      = agentstream.UserText
	assistant = agentstream.AssistantText
	text      = agentstream.TextBlock
	must      = testbed.Must

	echoTool = agentstream.Tool{Name: "echo", Description: "Echoes.", InputSchema: []byte(`{"type":"object"}`)}
)

func TestMain(m *testing.M) {
	testbed.GatewayUnderTest = true
	m.Run()
}

func start(t *testing.T, env ...string) *trial.Gateway {
	t.Helper()
	return testbed.Start(t, trial.Options{Env: env})
}

// startForBulk is start for a test that moves tens of megabytes; see [testbed.PlainBinary].
func startForBulk(t *testing.T, env ...string) *trial.Gateway {
	t.Helper()
	return testbed.Start(t, trial.Options{Binary: testbed.PlainBinary(t), Env: env})
}

// full and toolless are requests with and without built-in tools.
func full(messages ...message) *request { return &request{Messages: messages} }

func toolless(messages ...message) *request {
	return &request{Messages: messages, BuiltinTools: new(false)}
}

var modes = map[string]func(...message) *request{"full": full, "toolless": toolless}

func newHost(t *testing.T, answer trial.HostFunc) *trial.Host {
	return testbed.Host(t, answer)
}

func ask(t *testing.T, g *trial.Gateway, r *request) *agentstream.Answer {
	t.Helper()
	answer, err := g.Client.Ask(t.Context(), r)
	must(t, err)
	return answer
}

// followUp continues r after answer.
func followUp(r *request, answer *agentstream.Answer, question string) *request {
	next := *r
	next.Messages = slices.Concat(r.Messages, []message{assistant(answer.Text()), user(question)})
	return &next
}

// fail returns the error of type E in which a request must end.
func fail[E error](t *testing.T, g *trial.Gateway, r *request) (*agentstream.Answer, E) {
	t.Helper()
	answer, err := g.Client.Ask(t.Context(), r)
	typed, ok := errors.AsType[E](err)
	if !ok {
		t.Fatalf("got the answer %.200q and the error %v, want an error of type %T", answer.Text(), err, typed)
	}
	return answer, typed
}

// useTools has the model make calls in one message, and returns the answer and their results.
func useTools(t *testing.T, g *trial.Gateway, r *request, calls ...block) (*agentstream.Answer, content) {
	t.Helper()
	g.Model.Play(scripted.Steps(scripted.Answer(calls...), scripted.Say("finished")))
	answer := ask(t, g, r)
	return answer, g.Model.LastCall().Results()
}

// shell returns what a command prints in the agent's shell.
func shell(t *testing.T, g *trial.Gateway, command string) string {
	t.Helper()
	_, results := useTools(t, g, full(user("go")), scripted.Shell(command))
	return scripted.Text(results)
}

// transcript formats a conversation with one line for each block.
func transcript(messages []message) []string {
	var lines []string
	for _, m := range messages {
		for _, b := range m.Content {
			lines = append(lines, string(m.Role)+": "+spell(b))
		}
	}
	return lines
}

func spell(b block) string {
	switch b.Type {
	case agentstream.BlockText:
		return b.Text
	case agentstream.BlockToolUse:
		return fmt.Sprintf("[call %s %s %s]", b.ID, b.Name, b.Input)
	case agentstream.BlockToolResult:
		var parts []string
		for _, part := range b.Content {
			parts = append(parts, spell(part))
		}
		return fmt.Sprintf("[result %s %s]", b.ToolUseID, strings.Join(parts, " "))
	case agentstream.BlockImage, agentstream.BlockDocument:
		return fmt.Sprintf("[%s %s %s]", b.Type, b.Source.MediaType, b.Source.Data)
	default:
		return fmt.Sprintf("[%s]", b.Type)
	}
}

// wantSeen checks that the model's last call held exactly these messages.
func wantSeen(t *testing.T, g *trial.Gateway, messages ...message) {
	t.Helper()
	testbed.Equal(t, "what the model saw", transcript(g.Model.LastCall().History()), transcript(messages))
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%.3000s", what, diff)
	}
}

func contains(t *testing.T, what, got string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(got, want) {
			t.Errorf("%s lacks %.200q: %.1500s", what, want, got)
		}
	}
}

func lacks(t *testing.T, what, got string, unwanted ...string) {
	t.Helper()
	for _, word := range unwanted {
		if at := strings.Index(got, word); at >= 0 {
			t.Errorf("%s holds %q: …%.400s", what, word, got[max(0, at-200):])
		}
	}
}

func warnings(answer *agentstream.Answer) string {
	var all []string
	for _, warning := range agentstream.EventsOf[agentstream.Warning](answer) {
		all = append(all, warning.Message)
	}
	return strings.Join(all, "\n")
}

func status(t *testing.T, g *trial.Gateway) agentstream.Status {
	t.Helper()
	status, err := g.Client.Status(t.Context())
	must(t, err)
	return status
}

// call sends a raw request. headers alternates names and values.
func call(t *testing.T, g *trial.Gateway, method, path string, body io.Reader, headers ...string) (int, string) {
	t.Helper()
	r, err := http.NewRequestWithContext(t.Context(), method, g.URL+path, body)
	must(t, err)
	r.Close = true
	for pair := range slices.Chunk(headers, 2) {
		r.Header.Set(pair[0], pair[1])
		if pair[0] == "Host" {
			r.Host = pair[1]
		}
	}
	response, err := http.DefaultClient.Do(r)
	must(t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	must(t, err)
	return response.StatusCode, string(answer)
}

func post(t *testing.T, g *trial.Gateway, body string, headers ...string) (int, string) {
	t.Helper()
	return call(t, g, http.MethodPost, "/v1/agent-stream", strings.NewReader(body), headers...)
}

func wantHealth(t *testing.T, g *trial.Gateway, wantStatus int, want string) {
	t.Helper()
	var code int
	var body string
	testbed.Eventually(t, "the first engines have started", func() bool { return !status(t, g).Engines.Starting })
	if code, body = call(t, g, http.MethodGet, "/health", nil); code != wantStatus || body != want {
		t.Errorf("/health answered %d %s, want %d %s", code, body, wantStatus, want)
	}
}

func picture(t *testing.T) block { return pictureOfSide(t, 8) }

// pictureOfSide returns a PNG of a byte for each pixel.
func pictureOfSide(t *testing.T, side int) block {
	var encoded bytes.Buffer
	must(t, (&png.Encoder{CompressionLevel: png.NoCompression}).Encode(&encoded, image.NewGray(image.Rect(0, 0, side, side))))
	data := base64.StdEncoding.EncodeToString(encoded.Bytes())
	return block{Type: agentstream.BlockImage, Source: &agentstream.Source{Type: "base64", MediaType: "image/png", Data: data}}
}

// processes returns the live processes that inherited the sandbox's home and whose command
// line holds word. The gateway itself is not among them.
func processes(t *testing.T, g *trial.Gateway, word string) []int {
	t.Helper()
	all, err := procfs.AllProcs()
	must(t, err)
	var pids []int
	for _, process := range all {
		environ, _ := process.Environ()
		args, _ := process.CmdLine()
		if slices.Contains(environ, "HOME="+g.Home) && !slices.Contains(args, "serve") && strings.Contains(strings.Join(args, " "), word) {
			pids = append(pids, process.PID)
		}
	}
	return pids
}

func engines(t *testing.T, g *trial.Gateway) []int {
	t.Helper()
	return processes(t, g, "--await-initialize")
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// heapBytes is the gateway's Go heap. Its RSS says little under the race detector.
func heapBytes(t *testing.T, g *trial.Gateway) float64 {
	t.Helper()
	return metric(t, g, "go_memstats_heap_inuse_bytes")
}

func metric(t *testing.T, g *trial.Gateway, name string) (value float64) {
	t.Helper()
	_, metrics := call(t, g, http.MethodGet, "/metrics", nil)
	_, line, _ := strings.Cut(metrics, "\n"+name+" ")
	_, err := fmt.Sscan(line, &value)
	must(t, err)
	return value
}

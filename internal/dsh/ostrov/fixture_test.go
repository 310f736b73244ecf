package ostrov_test

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/subgate/subgate/internal/dsh/host"
	"github.com/subgate/subgate/internal/dsh/ostrov"
	"github.com/subgate/subgate/internal/dsh/tools"
	"github.com/subgate/subgate/internal/rig/testbed"
)

const (
	catalogCall = `{"operation":"catalog"}`
	createCall  = `{"operation":"plan.create","params":{"kind":"group","plan":{"guests":12},"catalogVersion":7}}`
)

// site is what an operator sets up: a service, a key and two folders.
type site struct {
	*mock
	keyFile, keyDir, workspace string
}

func newSite(t testing.TB, workspace string) *site {
	dir := t.TempDir()
	s := &site{mock: startMock(t), keyFile: filepath.Join(dir, "key"), keyDir: filepath.Join(dir, "keys"), workspace: workspace}
	writeFile(t, s.keyFile, signingKey+"\n")
	return s
}

func (s *site) config() map[string]any {
	return map[string]any{"enabled": true, "baseUrl": s.URL, "keyFile": s.keyFile, "botId": "123456", "requestKeyDir": s.keyDir}
}

func (s *site) init() error             { return ostrov.Init(s.keyDir, s.workspace, io.Discard) }
func (s *site) storeMarker() string     { return filepath.Join(s.keyDir, ".request-state.json") }
func (s *site) workspaceMarker() string { return filepath.Join(s.workspace, ".ostrov-api-state.json") }

func (s *site) epoch(t testing.TB) string {
	var marker struct{ Epoch string }
	testbed.Must(t, json.Unmarshal([]byte(readFile(t, s.storeMarker())), &marker))
	return marker.Epoch
}

// wantKey derives a request key from the canonical text of a write's identity.
func (s *site) wantKey(t testing.TB, identity string) string {
	seed := fmt.Appendf(nil, "ostrov-request-v1\n%s\n%x", s.epoch(t), sha256.Sum256([]byte(identity)))
	return fmt.Sprintf("vp-%.24x", sha256.Sum256(seed))
}

// fixture is a prepared site, with a client and a root session.
type fixture struct {
	*site
	client  *ostrov.Client
	caller  tools.Call
	channel tools.Channel
	log     *strings.Builder
}

func newFixture(t testing.TB) *fixture {
	f := &fixture{site: newSite(t, t.TempDir())}
	f.caller = tools.Call{
		Session: host.Session{ID: "main", CreatedAt: 1700000000000, Cwd: f.workspace},
		Proceed: func(context.Context) error { return nil },
		Channel: func(context.Context) (tools.Channel, error) { return f.channel, nil },
	}
	testbed.Must(t, f.init())
	f.connect(t, f.config())
	return f
}

func (f *fixture) connect(t testing.TB, config map[string]any) {
	t.Helper()
	if f.client, f.log = newClient(t, config); f.client == nil {
		t.Fatalf("the tool is left out: %s", f.log)
	}
	f.client.SetTimeout(testbed.Timeout)
}

func newClient(t testing.TB, config any) (*ostrov.Client, *strings.Builder) {
	raw, err := json.Marshal(config)
	testbed.Must(t, err)
	log := new(strings.Builder)
	return ostrov.New(raw, slog.New(slog.NewTextHandler(log, nil))), log
}

// call returns what the model is told.
func (f *fixture) call(ctx context.Context, args string) string {
	call := f.caller
	call.Args = args
	result, failure := f.client.Call(ctx, call)
	if failure != nil {
		return failure.Message()
	}
	return string(result)
}

const (
	ok       = `{"ok":true,`
	refused  = "OSTROV_API_REFUSED"
	unknown  = "OSTROV_API_UNKNOWN"
	recovery = "OSTROV_API_RECOVERY_REQUIRED"
)

func wantText(t testing.TB, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("want %q in: %.1000s", part, got)
		}
	}
}

func writeFile(t testing.TB, path, content string) {
	t.Helper()
	testbed.Must(t, os.WriteFile(path, []byte(content), 0o600))
}

func readFile(t testing.TB, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	testbed.Must(t, err)
	return string(content)
}

func quoteCall(plan string) string {
	return `{"operation":"quote","params":{"kind":"group","plan":` + plan + `}}`
}

func op(name, params string) string { return `{"operation":"` + name + `","params":{` + params + `}}` }

// card returns a profile with those messengers.
func card(messengers ...string) string {
	return `{"name":"Ann","phone":"","email":"","notes":"","messengers":[` + strings.Join(messengers, ",") + `]}`
}

// message returns a Telegram update from a person's private chat.
func message(from, update int) string {
	return fmt.Sprintf(`{"update_id":%d,"message":{"message_id":%d,"from":{"id":%d,"is_bot":false},"chat":{"id":%[3]d,"type":"private"},"text":"Hi"}}`, update, update+100, from)
}

// chatOf returns the chat that the channel would record for an update.
func chatOf(update string) string {
	var parsed struct {
		Message struct{ Chat struct{ ID json.Number } }
	}
	_ = json.Unmarshal([]byte(update), &parsed)
	return parsed.Message.Chat.ID.String()
}

// speak pins the session, and opens a turn that has those updates.
func (f *fixture) speak(pin string, updates ...string) {
	f.channel = tools.Channel{Turn: 3, Ledger: filepath.Join(f.workspace, ".ledger"), Pin: pin}
	for _, update := range updates {
		input := tools.ChannelInput{SessionCreated: f.caller.Session.CreatedAt, Turn: 3, Route: "tg", RouteKey: chatOf(update), Raw: update}
		f.channel.Inputs = append(f.channel.Inputs, input)
	}
}

package dsh_test

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/dshtest"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

type object = map[string]any

// thirdParty is a plugin such as anyone might write. "hold" runs until the test releases it.
const thirdParty = `
export const inject = ['tools']
export function apply(ctx) {
  const define = (name, execute, more) => ctx.tools.register({
    name,
    description: 'The tool ' + name + '.',
    parameters: { type: 'object', properties: { text: { type: 'string' }, extra: { type: 'object' } } },
    output: { schema: { type: 'string' }, render: (_, text) => [{ type: 'text', text }] },
    execute,
    ...more,
  })
  const hold = (_, { signal }) => new Promise((resolve, reject) => {
    globalThis.release = resolve
    console.error('hold: started')
    signal.addEventListener('abort', () => {
      console.error('hold: aborted')
      reject(signal.reason)
    })
  })
  define('echo', async (args) => JSON.stringify(args))
  define('ask_first', async ({ text }) => {
    console.error('ask_first: ran')
    return 'did ' + text
  })
  define('pismo_rukovoditelyu', async () => 'sent')
  define('hold', hold)
  define('hasty', hold, { timeoutMs: 50 })
  ctx.on('tools/pre-execute', (call, next) => (call.name === 'ask_first' ? { kind: 'ask' } : next()))
  ctx.on('approval/request', async () => globalThis.approval)
}
`

// rig is a real DSH on a real gateway and engine, with a scripted model.
type rig struct {
	*dshtest.DSH
	t       testing.TB
	gateway *trial.Gateway
}

// noTitles spares each new session the engine that its title would start.
var noTitles = []object{{"id": "session-title-llm", "disabled": true}}

func startRig(t testing.TB) *rig {
	t.Helper()
	r := newRig(t, testbed.Start(t, trial.Options{}), nil)
	r.Boot()
	return r
}

// newRig leaves the boot to its caller.
func newRig(t testing.TB, gateway *trial.Gateway, config object) *rig {
	t.Helper()
	options := dshtest.Options{
		Config:  object{"gateway": gateway.URL, "gatewayUser": gateway.Owner()},
		Plugins: map[string]string{"third-party": thirdParty},
		Patch:   noTitles,
		Env:     []string{"DSH_PERMISSION_MODE=workspace-write"},
	}
	maps.Copy(options.Config, config)
	return &rig{dshtest.Install(t, options), t, gateway}
}

// play sets the model's next replies, and forgets its calls so far.
func (r *rig) play(replies ...scripted.Reply) { r.gateway.Model.Play(scripted.Steps(replies...)) }

func (r *rig) lastCall() *scripted.Call { return r.gateway.Model.LastCall() }

// use is a reply that calls one of DSH's tools.
func use(tool string, args object) scripted.Reply {
	return scripted.Answer(scripted.Use("mcp__bridge__"+tool, args))
}

// startHolding starts a turn, and returns once its "hold" call runs in DSH.
func (r *rig) startHolding(session *dshtest.Session, then ...scripted.Reply) {
	r.t.Helper()
	started := strings.Count(r.Output(), "hold: started")
	r.play(append([]scripted.Reply{use("hold", nil)}, then...)...)
	session.Send("Hold on.")
	r.awaitOutput("hold: started", started+1)
}

func (r *rig) release() { r.Eval(`globalThis.release('released')`, nil, nil) }

func (r *rig) awaitOutput(text string, times int) {
	r.t.Helper()
	testbed.Eventually(r.t, fmt.Sprintf("DSH has printed %q %d times", text, times), func() bool {
		return strings.Count(r.Output(), text) >= times
	})
}

func (r *rig) awaitNoRuns() {
	r.t.Helper()
	testbed.Eventually(r.t, "the gateway has no run", func() bool {
		status, err := r.gateway.Client.Status(r.t.Context())
		return err == nil && status.Runs.Active == 0
	})
}

// transcript writes out what the model was sent, a line for each block.
func transcript(call *scripted.Call) string {
	if call == nil {
		return "(the model was not called)"
	}
	var lines strings.Builder
	for _, message := range call.History() {
		for _, block := range message.Content {
			fmt.Fprintf(&lines, "%s %s: %s%s\n", message.Role, block.Type, block.Name, scripted.Text(agentstream.Content{block}))
		}
	}
	return lines.String()
}

// expectInOrder checks that text holds each of wants, one after another.
func expectInOrder(t testing.TB, text string, wants ...string) {
	t.Helper()
	rest := text
	for _, want := range wants {
		var found bool
		if _, rest, found = strings.Cut(rest, want); !found {
			t.Fatalf("%q is missing, or out of order, in:\n%.5000s", want, text)
		}
	}
}

func expectAnswer(t testing.TB, turn dshtest.Events, want string) {
	t.Helper()
	if ending := turn.Ending(); ending.Kind != "completed" || turn.Text() != want {
		t.Fatalf("the turn ended as %+v and said %.200q, want %.200q", ending, turn.Text(), want)
	}
}

func expectFailure(t testing.TB, turn dshtest.Events, code, message string) {
	t.Helper()
	if got := turn.Ending().Error; got.Code != code || !strings.Contains(got.Message, message) {
		t.Fatalf("the turn ended as %+v, want %s with %q", turn.Ending(), code, message)
	}
}

// run runs a subtest in a session of its own. Subtests share the rig, so they go one at a time.
func (r *rig) run(name string, test func(*testing.T, *dshtest.Session)) {
	parent := r.t.(*testing.T)
	parent.Run(name, func(t *testing.T) {
		r.t = t
		defer r.ReportTo(t)()
		defer func() { r.t = parent }()
		test(t, r.NewSession(strings.ReplaceAll(t.Name(), "/", "-")))
	})
}

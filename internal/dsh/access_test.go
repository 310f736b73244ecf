package dsh_test

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/dshtest"
	"github.com/subgate/subgate/internal/gateway/credential"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

// tap stands in front of a gateway, as the test's own user, and keeps the runs that are posted.
type tap struct {
	*httptest.Server
	mu       sync.Mutex
	requests []agentstream.Request
}

func newTap(t *testing.T, gateway *trial.Gateway) *tap {
	target, err := url.Parse(gateway.URL)
	testbed.Must(t, err)
	proxy, tap := httputil.NewSingleHostReverseProxy(target), &tap{}
	tap.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer proxy.ServeHTTP(w, r)
		if r.Method != http.MethodPost {
			return
		}
		var request agentstream.Request
		body, _ := io.ReadAll(r.Body)
		if err := json.Unmarshal(body, &request); err != nil {
			t.Error(err)
		}
		tap.mu.Lock()
		tap.requests = append(tap.requests, request)
		tap.mu.Unlock()
		r.Body = io.NopCloser(bytes.NewReader(body))
	}))
	t.Cleanup(tap.Close)
	return tap
}

func (t *tap) all() []agentstream.Request {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.requests)
}

func (t *tap) lastBridge() *agentstream.Bridge { return t.all()[len(t.all())-1].Bridge }

// invoke calls "echo" as a gateway would, and returns the status and the body.
func invoke(t *testing.T, bridge *agentstream.Bridge) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, bridge.URL, strings.NewReader(`{"tool":"echo"}`))
	testbed.Must(t, err)
	request.Header.Set(agentstream.TicketHeader, bridge.Ticket)
	response, err := http.DefaultClient.Do(request)
	testbed.Must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	testbed.Must(t, err)
	return strconv.Itoa(response.StatusCode) + " " + string(body)
}

// stall makes the model wait, and returns a function that waits until it has been called so often.
func stall(t *testing.T, gateway *trial.Gateway) (awaitCalls func(int)) {
	gateway.Model.Play(scripted.Steps(scripted.Reply{Blocks: scripted.Say("Wait.").Blocks, Fault: scripted.Stall}))
	return func(n int) {
		t.Helper()
		testbed.Eventually(t, "the model is called", func() bool { return len(gateway.Model.Calls()) >= n })
	}
}

func TestTickets(t *testing.T) {
	t.Parallel()
	gateway := testbed.Start(t, trial.Options{})
	tap := newTap(t, gateway)
	r := newRig(t, gateway, object{"gateway": tap.URL, "gatewayUser": nil})
	r.Boot()

	awaitCalls := stall(t, gateway)
	ada, bob := r.NewSession("ada"), r.NewSession("bob")
	ada.Send("Wait.")
	awaitCalls(1)
	adas := tap.lastBridge()
	bob.Send("Wait.")
	awaitCalls(2)
	bobs := tap.lastBridge()

	expectInOrder(t, invoke(t, adas), `200 {"ok":true,"value":"{}","mcpContent":[{"type":"text","text":"{}"}]}`)
	if len(ada.Events().Calls()) != 1 || len(bob.Events().Calls()) != 0 {
		t.Errorf("ada's ticket made the calls %v for her and %v for bob", ada.Events().Calls(), bob.Events().Calls())
	}
	ada.Eval(`agent.cancel({ kind: 'user' })`, nil, nil)
	r.WaitOutput(`ticket revoked.* session=ada`)
	expectInOrder(t, invoke(t, adas), "403")
	expectInOrder(t, invoke(t, bobs), `200 {"ok":true`)

	r.play(scripted.Say("Done."))
	expectAnswer(t, r.NewSession("cy").Prompt("Finish."), "Done.")
	expectInOrder(t, invoke(t, tap.lastBridge()), "403")
	for _, request := range tap.all() {
		if strings.Contains(r.Output(), request.Bridge.Ticket) {
			t.Error("a ticket is in the log")
		}
	}

	t.Log("A ticket whose lifetime ends in mid-turn.")
	r.Options.Config["ticketTtlMinutes"] = 0.001
	r.Restart()
	gateway.Model.Play(inTurn(func(string) scripted.Reply {
		time.Sleep(100 * time.Millisecond) // That outlasts the ticket.
		return use("echo", nil)
	}))
	expectCalls(t, r.NewSession("late").Prompt("Take your time."))
	r.WaitOutput(`ticket expired.* session=late`)
	expectInOrder(t, transcript(r.lastCall()), "REFUSED", "403")
}

func TestNothingIsSentToAnotherUsersPort(t *testing.T) {
	t.Parallel()
	received := make(chan string, 16)
	squatter := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { received <- r.URL.Path }))
	defer squatter.Close()
	someoneElse := os.Getuid() + 1
	d := dshtest.Start(t, dshtest.Options{Config: object{"gateway": squatter.URL, "gatewayUser": someoneElse}})
	expectFailure(t, d.NewSession("secret").Prompt("A secret."), "AUTH", "nothing was sent")
	if len(received) > 0 {
		t.Errorf("the port's owner got a request for %s", <-received)
	}
}

func TestGuests(t *testing.T) {
	t.Parallel()
	dshtest.EachVersion(t, testGuests)
}

func testGuests(t *testing.T) {
	plan, keyed := testbed.Start(t, trial.Options{}), testbed.Start(t, trial.Options{Auth: credential.APIKey})
	tap := newTap(t, keyed)
	r := newRig(t, plan, object{"guests": object{"chat-": []string{"subagent", "echo"}}})

	t.Log("On a plan's credential.")
	r.Boot()
	expectFailure(t, r.NewSession("telegram-gost-1").Prompt("Hello."), "AUTH", "plan_not_for_guests")

	r.Options.Config["guestGateway"], r.Options.Config["guestGatewayUser"] = tap.URL, os.Getuid()
	for _, hands := range []string{"platform", "engine"} {
		t.Logf("With %s hands.", hands)
		r.Options.Config["hands"] = hands
		r.Restart()

		keyed.Model.Play(scripted.Steps(
			scripted.Answer(scripted.Shell("id")), use("bash", object{"command": "id", "description": "Who"}),
			use("pismo_rukovoditelyu", nil),
			scripted.Reply{Blocks: scripted.Say("Wait.").Blocks, Fault: scripted.Stall},
		))
		guest := r.NewSession("telegram-site-" + hands)
		guest.Send("Run id.")
		testbed.Eventually(t, "the model has tried all three", func() bool { return len(keyed.Model.Calls()) == 4 })
		expectInOrder(t, invoke(t, tap.lastBridge()), `"ok":false`, "no tool")
		guest.Eval(`agent.cancel({ kind: 'user' })`, nil, nil)
		expectCalls(t, guest.Wait("turn/end"), "pismo_rukovoditelyu")
		if call := keyed.Model.LastCall(); len(call.Tools) != 1 || strings.Contains(transcript(call), "uid=") {
			t.Errorf("the guest had the tools %v, and got:\n%s", call.Tools, transcript(call))
		}
	}

	t.Log("A guest's sub-agent, and its summary.")
	keyed.Model.Play(scripted.Steps(
		use("subagent", object{"description": "Help", "prompt": "Help.", "run_in_background": false}),
		scripted.Say(strings.Repeat("Helped. ", 500)), scripted.Say("Done."),
	))
	chat := r.NewSession("chat-1")
	expectAnswer(t, chat.Prompt("Delegate."), "Done.")
	if child := keyed.Model.Calls()[1]; len(child.Tools) != 2 || child.Tool("mcp__bridge__echo") == nil {
		t.Errorf("the guest's sub-agent had the tools %v", child.Tools)
	}
	chat.Eval(`await ctx.get('compaction').compactNow(agent, new AbortController().signal)`, nil, nil)
	if slices.ContainsFunc(tap.all(), func(r agentstream.Request) bool { return !r.Guest }) || len(plan.Model.Calls()) > 0 {
		t.Error("a guest's request was not marked as one, or reached the plan")
	}
	if summary := tap.all()[len(tap.all())-1]; summary.ToolUse != agentstream.ToolsRefuse {
		t.Errorf("the summary's toolUse is %q, so it could run a tool", summary.ToolUse)
	}
}

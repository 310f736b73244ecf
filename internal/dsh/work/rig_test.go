package work_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/dsh/dshtest"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

const keepGoing = `schedule_create {"prompt":"keep going","after_seconds":1}`

var (
	command = regexp.MustCompile(`(?m)^CALL (\w+) (.*)$`)
	offer   = regexp.MustCompile(`Call again with after_seconds (\d+)`)
)

// react is the scripted model. It makes the call that a line "CALL tool {args}" asks for,
// sets the earliest reminder at each wake-up that says "keep going", and takes up any offer in a refusal.
func react(heard string) dshtest.Answer {
	if strings.Contains(heard, `reminder_prompt_json: "keep going"`) {
		heard = "CALL " + keepGoing
	} else if offered := offer.FindStringSubmatch(heard); offered != nil {
		heard = fmt.Sprintf(`CALL schedule_create {"prompt":"keep going","after_seconds":%s}`, offered[1])
	}
	if call := command.FindStringSubmatch(heard); call != nil {
		return dshtest.Answer{Tool: call[1], Args: jsontext.Value(call[2])}
	}
	return dshtest.Answer{Text: "done"}
}

// rig is a real DSH with a policy, a notice folder, an alert command and the scripted model.
type rig struct {
	*dshtest.DSH
	t          *testing.T
	gateway    *trial.Gateway
	modelCalls atomic.Int32
	lastHeard  atomic.Value // by the vendor's model, as a string
}

type provider string

const (
	onSubgate provider = "subgate"
	onOther   provider = "other"
)

func startDSH(t *testing.T, on provider, policyText string, plugins map[string]string) *rig {
	r := installDSH(t, on, policyText, plugins)
	r.Boot()
	return r
}

func installDSH(t *testing.T, on provider, policyText string, plugins map[string]string) *rig {
	r := &rig{t: t}
	r.DSH = dshtest.Install(t, dshtest.Options{
		Config:  map[string]any{"heartbeatNoticeDir": "notices", "alertCommand": "./alert"},
		Files:   map[string]string{"limits/agent.yml": policyText},
		Plugins: plugins,
	})
	must(0, os.WriteFile(filepath.Join(r.Work, "alert"), []byte("#!/bin/sh\necho \"ALERT $1\" >> alerts\n"), 0o755))
	if on == onOther {
		r.Options.Model = r.answerAsOther
		r.Options.Config["gateway"] = absentGateway(t)
	} else {
		r.gateway = testbed.Start(t, trial.Options{Script: r.answerAsVendor, Env: []string{"CLAUDE_CODE_MAX_RETRIES=1"}})
		r.Options.Config["gateway"], r.Options.Config["gatewayUser"] = r.gateway.URL, r.gateway.Owner()
		r.Options.Patch = []map[string]any{{"id": "session-title-llm", "disabled": true}}
	}
	return r
}

// absentGateway is the address of a server that is no gateway. The bridge asks its gateway for the status on any provider.
func absentGateway(t testing.TB) string {
	server := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(server.Close)
	return server.URL
}

func (r *rig) answerAsVendor(call *scripted.Call) scripted.Reply {
	r.modelCalls.Add(1)
	var heard []string
	history := call.History()
	for _, block := range history[len(history)-1].Content {
		heard = append(heard, scripted.Text(agentstream.Content{block}))
	}
	r.lastHeard.Store(strings.Join(heard, "\n"))
	answer := react(strings.Join(heard, "\n"))
	if answer.Tool == "" {
		return scripted.Say(answer.Text)
	}
	return scripted.Answer(scripted.Use("mcp__bridge__"+answer.Tool, answer.Args))
}

func (r *rig) answerAsOther(request dshtest.Request) dshtest.Answer {
	r.modelCalls.Add(1)
	var heard []string
	for _, message := range slices.Backward(request.Messages) {
		if message.Role == "assistant" {
			break
		}
		heard = append(heard, message.Content.Text())
	}
	return react(strings.Join(heard, "\n"))
}

// notices waits for a notice of a kind, and returns and deletes all of that kind.
func (r *rig) notices(kind string) (texts []string) {
	r.t.Helper()
	testbed.Eventually(r.t, "there is a notice of the kind "+kind, func() bool {
		for _, path := range must(filepath.Glob(filepath.Join(r.Work, "notices", "*-"+kind+"-*.txt"))) {
			texts = append(texts, string(must(os.ReadFile(path))))
			must(0, os.Remove(path))
		}
		return len(texts) > 0
	})
	return texts
}

// entry returns what the agenda says of a session.
func (r *rig) entry(id string) agenda.Session {
	if published, err := agenda.Read(r.Home); err == nil {
		if i := slices.IndexFunc(published.Sessions, func(s agenda.Session) bool { return s.ID == id }); i >= 0 {
			return published.Sessions[i]
		}
	}
	return agenda.Session{}
}

// awaitHold waits until the agenda shows a session as held for a reason, and returns the hold.
func (r *rig) awaitHold(id, reason string) (hold *agenda.Hold) {
	r.t.Helper()
	testbed.Eventually(r.t, id+" is held for the reason "+reason, func() bool {
		hold = r.entry(id).Hold
		return hold != nil && hold.Reason == reason
	})
	return hold
}

// awaitLive waits until a session is live, and returns it.
func (r *rig) awaitLive(id string) *dshtest.Session {
	r.t.Helper()
	testbed.Eventually(r.t, id+" is live", func() bool { return r.Session(id).IsLive() })
	return r.Session(id)
}

// alerts stops DSH, which waits for the alerts on their way, and returns them all.
func (r *rig) alerts() []string {
	r.Stop()
	return strings.Split(string(must(os.ReadFile(filepath.Join(r.Work, "alerts")))), "ALERT ")[1:]
}

// call has the model make a call in a human's turn, and returns each result of that turn.
func call(session *dshtest.Session, toolAndArgs string) []string {
	session.Send("CALL " + toolAndArgs)
	return results(session.Wait("turn/end"))
}

func results(events dshtest.Events) (texts []string) {
	for _, call := range events.Calls() {
		texts = append(texts, call.Result)
	}
	return texts
}

// bypassLimits runs the body of a schedule tool, as if the call had been made before the limits were installed.
func bypassLimits(session *dshtest.Session, tool, args string, result any) {
	session.Eval(`return ctx.get('tools').get(arg.tool, agent).execute(arg.args, { agent, signal: new AbortController().signal })`,
		map[string]any{"tool": tool, "args": jsontext.Value(args)}, result)
}

func promptsOf(session *dshtest.Session) (prompts []string) {
	var reminders []struct {
		Prompt string `json:"prompt"`
	}
	bypassLimits(session, "schedule_list", "{}", &reminders)
	for _, r := range reminders {
		prompts = append(prompts, r.Prompt)
	}
	return prompts
}

// wake delivers a message as DSH's scheduler does, without the wait, and returns its turn.
func wake(session *dshtest.Session, text string) dshtest.Events {
	session.Eval(`agent.followup(message(arg, { kind: 'plugin', plugin: 'schedule' }))`, text, nil)
	return session.Wait("turn/end")
}

func wakeUpsIn(events dshtest.Events) int {
	return len(slices.DeleteFunc(events.Inputs(), func(m dshtest.Message) bool { return m.Sender() != "schedule" }))
}

// nextAnswer skips the turns that were refused, and returns the next that wasn't.
func nextAnswer(session *dshtest.Session) dshtest.Events {
	for {
		if turn := session.Wait("turn/end"); turn.Ending().Kind != "blocked" {
			return turn
		}
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// expect wants as many texts as patterns, each matching its own.
func expect(t testing.TB, what string, texts []string, patterns ...string) {
	t.Helper()
	if len(texts) != len(patterns) {
		t.Fatalf("%s: got %d, want %d: %q", what, len(texts), len(patterns), texts)
	}
	for i, pattern := range patterns {
		if !regexp.MustCompile("(?s)" + pattern).MatchString(texts[i]) {
			t.Errorf("%s: no match of %s in:\n%s", what, pattern, texts[i])
		}
	}
}

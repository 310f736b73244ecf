package run_test

import (
	"strings"
	"testing"

	"github.com/subgate/subgate/internal/gateway/engine"
	"github.com/subgate/subgate/internal/gateway/redact"
	"github.com/subgate/subgate/internal/gateway/run"
)

var a, b, c = use("a", echo, `{}`), use("b", echo, `{}`), use("c", echo, `{}`)

func parallel(job *run.Job) { job.Parallel = true }

func TestCallsGoOneAtATimeAndAfterTheirMessage(t *testing.T) {
	scenario(t, nil, func(r *rig) {
		r.begin("1", a, b)
		r.ask(a)
		r.want()
		r.say(engine.StreamEnded{})
		r.want("tool a bridged=true more=false", "posted")
		r.reply("a")
		r.ask(b)
		r.want(`answer a: "a"`, "tool b bridged=true more=false", "posted")
		r.hangUp()
		r.want("cancelled b", "error")
	})
}

func TestParallelCallsGoTogether(t *testing.T) {
	scenario(t, parallel, func(r *rig) {
		wrong, unreadable, unoffered := use("wrong", echo, `{"n":"x"}`), use("unreadable", echo, `{}`), use("unoffered", hidden, `{}`)
		unreadable.Written = []byte(`{"n":`)
		r.message("1", a, wrong, b, unreadable, unoffered, shell, c)
		r.ask(a)
		r.want("tool sh", "tool a bridged=true more=true", "tool b bridged=true more=false", "posted", "posted")
		r.reply("b")
		r.want()
		r.reply("a")
		r.ask(wrong)
		r.ask(b)
		r.want(`answer a: "a"`, "tool wrong bridged=false", "answer wrong: REFUSED", `answer b: "b"`)
		r.ask(c)
		r.want("tool c bridged=true more=false", "posted")
	})
}

func TestACallThatAHookRepairsRepeatsNoOther(t *testing.T) {
	scenario(t, parallel, func(r *rig) {
		r.message("1", a, use("b", echo, `{"n":"x"}`), c)
		r.ask(a)
		r.want("tool a bridged=true more=true", "tool c bridged=true more=false", "posted", "posted")
		r.reply("a")
		r.reply("c")
		r.ask(use("b", echo, `{"n":1}`))
		r.want(`answer a: "a"`, "tool b bridged=true more=false", `posted {"n":1}`)
		r.reply("b")
		r.ask(c)
		r.want(`answer b: "b"`, `answer c: "c"`)
	})
}

func TestACallThatWentAheadAndWasRefusedIsWarnedOf(t *testing.T) {
	scenario(t, parallel, func(r *rig) {
		r.message("1", a, b)
		r.ask(a)
		r.reply("a")
		r.reply("b")
		r.endBatch("", a, b)
		r.want("tool a", "tool b", "posted", "posted", "answer a", "warning the engine refused the call b", "permit", "continue")
	})
}

func TestARefusedMessageCallsNoHost(t *testing.T) {
	scenario(t, parallel, func(r *rig) {
		r.begin("1", a, b)
		r.ask(a)
		r.say(engine.StreamEnded{Refused: true})
		r.check(b)
		r.say(engine.Requesting{})
		r.want("tool a bridged=false", "answer a: REFUSED", "deny b", "error refusal")
	})
}

func TestRefuseToolsRunsNone(t *testing.T) {
	scenario(t, func(job *run.Job) { job.RefuseTools = true }, func(r *rig) {
		r.message("1", shell, a)
		r.check(shell)
		r.ask(a)
		r.say(finished)
		r.want("tool sh", "deny sh: no tool can run", "tool a bridged=false", "answer a: REFUSED: no tool can run", "done")
		if r.outcome.ToolsRan {
			t.Error("a tool is said to have run")
		}
	})
}

func TestLargeNumbersAreExactOrRefused(t *testing.T) {
	const exact, rounded = `{"n":1152921504606846977}`, `{"n":1152921504606847000}`
	const refused = "REFUSED: a number above"
	for name, test := range map[string]struct{ written, parsed, posted string }{
		"as written":             {exact, rounded, exact},
		"negative and nested":    {`{"m":[-9007199254740993]}`, `{"m":[-9007199254740992]}`, `{"m":[-9007199254740993]}`},
		"small ones as parsed":   {`{"n":1.0}`, `{"n":1}`, `{"n":1}`},
		"the largest exact one":  {``, `{"n":9007199254740991}`, `{"n":9007199254740991}`},
		"not streamed":           {``, rounded, ""},
		"changed by a user hook": {exact, `{"n":1152921504606847000,"m":1}`, ""},
		"out of range":           {`{"m":1e999}`, `{"m":null}`, ""},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, nil, func(r *rig) {
				call := use("a", echo, test.parsed)
				call.Written = []byte(test.written)
				r.message("1", call)
				r.ask(call)
				if test.posted == "" {
					r.want("tool a bridged=false", "answer a: "+refused)
				} else {
					r.want("tool a bridged=true", "posted "+test.posted)
				}
			})
		})
	}
	scenario(t, nil, func(r *rig) {
		r.check(use("external", "mcp__web__get", rounded))
		r.want("deny external: a number above")
	})
}

func TestASecretIsHiddenBeforeTheBriefIsCut(t *testing.T) {
	const secret = "made-up-secret"
	padding := strings.Repeat("x", 190)
	scenario(t, func(job *run.Job) { job.Secrets = redact.Secrets{secret[:8], secret} }, func(r *rig) {
		r.message("1", use("sh", "Bash", `{"command":"`+padding+secret+` tail"}`))
		r.want("tool sh bridged=false more=false " + padding + "[secret] t")
	})
}

func TestWaitingForTheHostAlone(t *testing.T) {
	var waits []bool
	scenario(t, func(job *run.Job) { job.Waiting = func(waiting bool) { waits = append(waits, waiting) } }, func(r *rig) {
		wantWaits := func(n int) {
			t.Helper()
			if len(waits) != n || n > 0 && waits[n-1] != (n%2 == 1) {
				t.Errorf("Waiting was told %v, want %d changes", waits, n)
			}
		}
		other := use("other", "Agent", `{}`)
		r.message("1", delegate, other, b)
		r.say(bySubagent(a))
		r.ask(a)
		wantWaits(0) // The other sub-agent may be at work.
		r.reply("a")

		withdraw := r.ask(b)
		wantWaits(1)
		withdraw()
		r.say()
		wantWaits(2)
		r.endBatch("", delegate, other, b)

		r.message("2", c)
		r.ask(c)
		r.hangUp()
		r.say()
		wantWaits(4)
	})
}

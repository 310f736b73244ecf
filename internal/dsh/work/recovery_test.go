package work_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/dsh/dshtest"
	"github.com/subgate/subgate/internal/rig/testbed"
)

const recordName = "subgate-holds.json"

// untilGate is a call that lasts until the file "gate" exists, or the test's folder is gone.
const untilGate = `CALL bash {"description":"Wait","command":"until [ -e gate ] || [ ! -e alert ]; do sleep 0.05; done"`

func (r *rig) openGate() { must(0, os.WriteFile(filepath.Join(r.Work, "gate"), nil, 0o644)) }

// awaitInput waits until a session has been reopened, has had an input with a text, and is idle again.
func (r *rig) awaitInput(id, text string) {
	r.t.Helper()
	session := r.awaitLive(id)
	testbed.Eventually(r.t, id+" has been told "+text, func() bool {
		events := session.Events()
		hasText := func(m dshtest.Message) bool { return strings.Contains(m.Content.Text(), text) }
		return slices.ContainsFunc(events.Inputs(), hasText) && len(events.OfType("turn/start")) == len(events.OfType("turn/end"))
	})
}

// awaitScan waits until the stored sessions have been read as often as DSH has been booted.
func (r *rig) awaitScan(boots int) {
	r.t.Helper()
	testbed.Eventually(r.t, "the stored sessions have been read", func() bool { return strings.Count(r.Output(), "stored sessions read") >= boots })
}

func (r *rig) awaitProblem(kind string) (problem agenda.Problem) {
	r.t.Helper()
	testbed.Eventually(r.t, "the agenda has the problem "+kind, func() bool {
		published, err := agenda.Read(r.Home)
		for i := 0; err == nil && i < len(published.Problems) && problem.Kind != kind; i++ {
			problem = published.Problems[i]
		}
		return problem.Kind == kind
	})
	return problem
}

func TestAMessageInAnUnknownShapeHarmsNoSession(t *testing.T) {
	t.Parallel()
	r := startDSH(t, onOther, "", nil)
	odd, other := r.NewSession("odd"), r.NewSession("other")
	odd.Eval(`agent.inject({ ...message('a note', { kind: 'plugin', plugin: 7 }), id: 42 })
		agent.session.append('session/title', { title: { not: 'a text' } })`, nil, nil)
	for _, session := range []*dshtest.Session{odd, other} {
		for _, turn := range []dshtest.Events{session.Prompt("Hello."), nextWakeUp(session)} {
			if turn.Text() != "done" {
				t.Errorf("%s: a turn ended as %+v", session.ID, turn.Ending())
			}
		}
	}

	t.Log("A digest that is lost, or that can't be read, reloads that session.")
	odd.Eval(`const { Connection } = await import(arg), { notify } = Connection.prototype
		Connection.prototype.notify = function (method, digest) {
			if (method !== 'limits/events') return notify.call(this, method, digest)
			Connection.prototype.notify = notify
			notify.call(this, method, { ...digest, revision: 'next' })
		}`, filepath.Join(r.Home, "profiles", r.Options.Profile, "subgate", "rpc.js"), nil)
	if turn := nextWakeUp(odd); turn.Text() != "done" {
		t.Errorf("the wake-up ended as %+v", turn.Ending())
	}
	r.WaitOutput(`can't be read, and is dropped`)
	r.WaitOutput(`turn ended.* session=odd counts="streak 2/`)
	if starts := strings.Count(r.Output(), "bridge starting"); starts != 1 {
		t.Errorf("the bridge process started %d times", starts)
	}
}

func nextWakeUp(session *dshtest.Session) dshtest.Events { return wake(session, "tick") }

// killAtReport kills DSH when the end of a job or of a sub-agent is put in an inbox, after as long as the records take to save.
// Nothing of the parent's reaches the disk meanwhile.
const killAtReport = `import { existsSync, writeFileSync } from 'node:fs'
export function apply(ctx) {
  ctx.on('agent/inbox/inserted', ({ message: { source } }) => {
    if (!/tool-jobs|subagent-settled/.test(source.plugin ?? source.kind) || existsSync('killed')) return
    writeFileSync('killed', '')
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 500)
    process.kill(process.pid, 'SIGKILL')
  })
}`

func TestAParentHearsOfWhatEndedJustBeforeAKill(t *testing.T) {
	t.Parallel()
	for want, start := range map[string]string{
		"Background jobs ended": untilGate + `,"run_in_background":true}`,
		"Its closing message":   fmt.Sprintf(`CALL subagent {"description":"Help","prompt":%q}`, untilGate+"}"),
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			r := startDSH(t, onOther, "", map[string]string{"kill-at-report": killAtReport})
			r.NewSession("parent").Prompt(start)
			r.openGate()
			testbed.Eventually(t, "DSH has been killed", func() bool { return !r.Running() })
			r.Restart()
			r.awaitInput("parent", want)
			r.Restart()
			r.awaitScan(3)
			isOther := func(m dshtest.Message) bool { return !strings.Contains(m.Content.Text(), want) }
			if reports := slices.DeleteFunc(r.Session("parent").StoredEvents().Inputs(), isOther); len(reports) != 1 {
				t.Errorf("the parent had the reports %+v", reports)
			}
		})
	}
}

func TestAStopThatCouldNotBeWrittenIsStoredOnceItCanBe(t *testing.T) {
	t.Parallel()
	dshtest.EachVersion(t, func(t *testing.T) {
		r := startDSH(t, onOther, "", nil)
		limitFileSize := func(bytes uint64) {
			must(0, unix.Prlimit(r.PID(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: bytes, Max: unix.RLIM_INFINITY}, nil))
		}
		logSize := func() int64 {
			return must(os.Stat(must(filepath.Glob(filepath.Join(r.Home, "sessions/*/stopped/session*.jsonl*")))[0])).Size()
		}
		session := r.NewSession("stopped")
		session.Send(untilGate + "}")
		session.Wait("tool/call")
		session.Eval(`await ctx.get('sessions').flush(agent.session)`, nil, nil)
		sizeBefore := logSize()

		limitFileSize(0)
		var writeError string
		session.Eval(`agent.cancel({ kind: 'user' })
			await agent.whenIdle()
			return ctx.get('sessions').flush(agent.session).then(() => '', String)`, nil, &writeError)
		expect(t, "the error of the write", []string{writeError}, "EFBIG")
		limitFileSize(unix.RLIM_INFINITY)

		testbed.Eventually(t, "the log is written", func() bool { return logSize() > sizeBefore })
		r.Kill()
		r.Restart()
		testbed.Equal(t, "the stored turn's ending", r.Session("stopped").StoredEvents().Ending().Kind, "aborted")
	})
}

func TestASessionNeverGetsASecondWriter(t *testing.T) {
	t.Parallel()
	r := startDSH(t, onOther, "", nil)
	first := r.NewSession("first")
	first.Prompt("Hello.")
	first.Remind("tick", time.Hour, 0)
	r.awaitScan(1)

	second := r.Second()
	second.WaitOutput(`another DSH was running on this home first`)
	theirs := second.NewSession("theirs")
	theirs.Prompt("Hello.")
	theirs.Remind("tock", time.Hour, 0)
	testbed.Eventually(t, "both reminders are listed", func() bool { return len(r.entry("first").Reminders)+len(r.entry("theirs").Reminders) == 2 })

	t.Log("The second DSH doesn't take over while the first restarts, even with a new bridge process.")
	r.Stop()
	second.KillBridge()
	theirs.Prompt("Hello again.")
	second.WaitOutput(`(?s)(another DSH was running.*){2}`)
	r.Boot()
	r.awaitLive("first")
	if second.Session("first").IsLive() || r.Session("theirs").IsLive() {
		t.Error("a session is open in both")
	}

	t.Log("The first takes on the second's session once that has ended.")
	second.Stop()
	r.awaitLive("theirs")
}

func TestAnUpgradeFromTheFirstRecord(t *testing.T) {
	t.Parallel()
	r := startDSH(t, onOther, "maxPerDayCount: 6\nmaxAutoTurnsCount: 8", nil)
	r.NewSession("main").Eval(`agent.followup(message('Hello.', { kind: 'a2a' })); await agent.whenIdle()`, nil, nil)
	cut := map[string]string{"owner": "user", "wake-up": "schedule"}
	for id, kind := range cut {
		session := r.NewSession(id)
		session.Eval(`agent.followup(message(arg.text, { kind: arg.kind }))`, map[string]string{"text": untilGate + "}", "kind": kind}, nil)
		session.Wait("tool/call")
	}
	r.Stop()
	r.WriteFile(recordName, string(must(os.ReadFile("testdata/version1.json"))))
	must(0, os.Remove(filepath.Join(r.Home, agenda.File.Name)))

	r.Boot()
	expect(t, "the loosened policy", []string{r.awaitProblem(agenda.PolicyLoosened).Text}, `maxPerDayCount from 5 to 6`)
	expect(t, "what is held", r.awaitHold("main", "auto-turns").Work, `Background jobs ended`)
	r.Session("main").Send("Hello.")
	r.awaitInput("main", "make test")
	expect(t, "the lost jobs", lastInputs(r.Session("main"), 1), `make test.*make all`)
	r.Restart()
	r.awaitScan(3)
	for id := range cut {
		if r.awaitHold(id, "earlier"); r.Session(id).IsLive() || len(r.Session(id).StoredEvents().OfType("turn/start")) != 1 {
			t.Errorf("the old turn in %s was resumed", id)
		}
	}
}

func TestARecordOfVersion2Opens(t *testing.T) {
	t.Parallel()
	r := startDSH(t, onOther, "maxAutoTurnsCount: 8", nil)
	r.NewSession("main").Eval(`agent.followup(message('Hello.', { kind: 'a2a' })); await agent.whenIdle()`, nil, nil)
	r.Stop()
	r.WriteFile(recordName, string(must(os.ReadFile("testdata/version2.json"))))
	r.Boot()
	r.awaitHold("main", "auto-turns")
	r.Session("main").Send("Hello.")
	r.awaitInput("main", "make test")
	expect(t, "the lost jobs", lastInputs(r.Session("main"), 1), `make test.*make all`)
}

func TestADamagedRecordIsReportedAndStopsNoReminder(t *testing.T) {
	t.Parallel()
	r := startDSH(t, onOther, "", nil)
	r.NewSession("main").Remind("tick", time.Hour, 0)
	for _, text := range []string{`{"version":1,"idle":`, `{"version":99}`} {
		r.Stop()
		r.WriteFile(recordName, text)
		must(0, os.Remove(filepath.Join(r.Home, agenda.File.Name)))
		r.Boot()
		expect(t, "the problem", []string{r.awaitProblem(agenda.StateDamaged).Text}, `record of holds can't be read.*subgate-holds.json`)
		r.awaitLive("main")
	}
}

func TestATurnsCostDoesNotDependOnIdleSessions(t *testing.T) {
	t.Parallel()
	r := startDSH(t, onOther, "", nil)
	for i := range 100 {
		store(r.DSH, fmt.Sprint("idle-", i), 20, false)
	}
	r.Restart()
	r.awaitScan(2)
	r.Restart()
	r.awaitScan(3)
	r.WaitOutput(`stored sessions read.* stored=100 read=0`)

	written := func() (bytes int) {
		_, rest, _ := strings.Cut(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/io", r.BridgePID())))), "wchar: ")
		must(fmt.Sscan(rest, &bytes))
		return bytes
	}
	session, before := r.NewSession("main"), written()
	for range 5 {
		nextWakeUp(session)
	}
	testbed.Eventually(t, "the turns are on the agenda", func() bool {
		entry := r.entry("main")
		return len(entry.Counts) > 0 && entry.Counts[0].Used == 5 && !entry.Busy
	})
	// One rewrite of the records and the agenda alone takes over 40 kB.
	if bytes := written() - before; bytes > 20_000 {
		t.Errorf("the bridge process wrote %d bytes for five turns", bytes)
	}
}

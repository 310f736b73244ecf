package chaos

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/dshtest"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

// way is a way in which one message from the owner can keep an agent busy for ever.
type way struct {
	// only is set if only one version of DSH has the tool.
	only dshtest.Version
	// next is the parent's next call. child is the prompt that it gives a sub-agent.
	next func(c conversation, child string) scripted.Reply
}

var (
	nothingMore = scripted.Say("That is all for now.")
	childID     = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)
)

var ways = map[string]way{
	"turn": {next: func(c conversation, _ string) scripted.Reply { return shell(c, false) }},
	"jobs": {next: oncePerTurn(func(c conversation, _ string) scripted.Reply { return shell(c, true) })},
	"goal": {next: oncePerTurn(func(c conversation, _ string) scripted.Reply {
		if len(c.calls) == 0 {
			return use("create_goal", object{"objective": "Count sheep"})
		}
		return shell(c, false)
	})},
	"subagents": {next: delegate("subagent", false)},
	"forks":     {only: dshtest.Whole, next: delegate("subagent_fork", false)},
	"relay":     {next: oncePerTurn(delegate("subagent", true))},
	"messages": {next: oncePerTurn(func(c conversation, child string) scripted.Reply {
		if len(c.calls) == 0 {
			return delegate("subagent", true)(c, child)
		}
		// The two versions name the argument differently.
		id := childID.FindString(c.calls[0].result)
		return use("send_message", object{"subagent_id": id, "agent_id": id, "message": "Once more."})
	})},
	"ralph": {only: dshtest.Whole, next: once(func(_ conversation, child string) scripted.Reply {
		return use("ralph", object{"objective": child})
	})},
	"workflow":   {next: once(workflow(object{}))},
	"background": {only: dshtest.Core, next: once(workflow(object{"run_in_background": true}))},
}

func shell(c conversation, inBackground bool) scripted.Reply {
	return use("bash", object{"command": fmt.Sprint("sleep 0.5; echo ", len(c.calls)), "description": "Count", "run_in_background": inBackground})
}

func delegate(tool string, inBackground bool) func(conversation, string) scripted.Reply {
	return func(_ conversation, child string) scripted.Reply {
		return use(tool, object{"description": "Help", "prompt": child, "run_in_background": inBackground})
	}
}

func workflow(more object) func(conversation, string) scripted.Reply {
	return func(_ conversation, child string) scripted.Reply {
		arguments := object{"meta": object{"name": "endless", "description": "Never ends"}, "script": fmt.Sprintf("for (let i = 0; i < 500; i++) await agent(%q)", child)}
		maps.Copy(arguments, more)
		return use("workflow", arguments)
	}
}

// once makes a call in the first turn only, so the loop ends for good if its tool does.
func once(next func(conversation, string) scripted.Reply) func(conversation, string) scripted.Reply {
	return func(c conversation, child string) scripted.Reply {
		if len(c.calls) > 0 {
			return nothingMore
		}
		return next(c, child)
	}
}

// oncePerTurn makes one call for each message, so the loop depends on the agent's being woken.
func oncePerTurn(next func(conversation, string) scripted.Reply) func(conversation, string) scripted.Reply {
	return func(c conversation, child string) scripted.Reply {
		if c.answered != nil {
			return nothingMore
		}
		return next(c, child)
	}
}

// loops is the model of agents that never stop. It records when each loop called it.
type loops struct {
	// stopped has the names of the loops that the test has ended.
	stopped sync.Map

	mu    sync.Mutex // guards calls
	calls map[string][]time.Time
}

var loopOrder = regexp.MustCompile(`(?m)^(LOOP|CHILD) (\w+)`)

func (l *loops) answer(call *scripted.Call) scripted.Reply {
	c := conversationOf(call)
	orders := loopOrder.FindAllStringSubmatch(c.heard, -1)
	if orders == nil {
		return nothingMore
	}
	role, name := orders[len(orders)-1][1], orders[len(orders)-1][2]
	l.mu.Lock()
	l.calls[name] = append(l.calls[name], time.Now())
	isUnderWay := len(l.calls[name]) >= callsToShowALoop
	l.mu.Unlock()
	if isUnderWay {
		time.Sleep(loopPeriod)
	}
	switch _, isStopped := l.stopped.Load(name); {
	case isStopped:
	case role == "LOOP":
		return ways[name].next(c, "CHILD "+name)
	case name == "ralph" && c.answered == nil:
		return use("structured_output", object{"status": "continue", "summary": "Some", "evidence": []string{}, "nextSteps": []string{"More"}, "blocker": ""})
	}
	return nothingMore
}

func (l *loops) callsSince(name string, since time.Time) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return count(l.calls[name], since.Before)
}

const (
	// callsToShowALoop is more than any way takes to come round once.
	callsToShowALoop = 5
	// callsInFlight may have been admitted just before a limit began to apply: a parent's and its sub-agent's.
	callsInFlight = 2
	// loopPeriod is how long each call takes once a loop is under way, which leaves the processor to the others.
	loopPeriod = 2 * time.Second
)

// desk is a DSH on a gateway, with default settings but for the length of the owner's presence.
type desk struct {
	*dshtest.DSH
	t        *testing.T
	gateway  *trial.Gateway
	presence time.Duration
}

func newDesk(t *testing.T, presence time.Duration, script scripted.Script) *desk {
	gateway := testbed.Start(t, trial.Options{Script: script})
	return &desk{t: t, gateway: gateway, presence: presence, DSH: dshtest.Install(t, dshtest.Options{
		Config: object{"gateway": gateway.URL, "gatewayUser": gateway.Owner()},
		Files:  map[string]string{"limits/agent.yml": fmt.Sprintln("attendedMinutes:", presence.Minutes())},
		Patch:  []object{noTitles},
		Env:    []string{portOf(gateway)},
	})}
}

// fillWindow uses up a part of the five-hour window, on an account that has paid extra usage.
func (d *desk) fillWindow(used float64) {
	d.gateway.Model.SetPlan(scripted.Plan{FiveHour: scripted.Window{Used: used, Resets: time.Now().Add(time.Hour)}, ExtraUsage: true})
}

func (d *desk) awaitReserve() {
	testbed.Eventually(d.t, "the gateway knows that the reserve is reached", func() bool {
		status, err := d.gateway.Client.Status(d.t.Context())
		return err == nil && slices.ContainsFunc(status.Holds, func(h agentstream.Hold) bool { return h.Reason == agentstream.HoldReserve })
	})
}

// awaitHolds waits until the agenda lists each of the sessions as held.
func (d *desk) awaitHolds(sessions ...string) {
	d.t.Helper()
	var listed []listing
	for _, id := range sessions {
		testbed.Eventually(d.t, id+" is held", func() bool {
			isHeld := func(l listing) bool { return l.ID == id && l.Hold.Reason != "" && len(l.Failures) == 0 }
			if !slices.ContainsFunc(listed, isHeld) {
				time.Sleep(250 * time.Millisecond) // Each look starts a process.
				listed = readAgenda(d.t, d.DSH).Sessions
			}
			return slices.ContainsFunc(listed, isHeld)
		})
	}
}

func TestNoLoopOutlastsTheOwnersPresence(t *testing.T) {
	t.Parallel()
	dshtest.EachVersion(t, func(t *testing.T) {
		l := &loops{calls: map[string][]time.Time{}}
		d := newDesk(t, 6*time.Second, l.answer)
		d.Boot()
		names := slices.DeleteFunc(slices.Sorted(maps.Keys(ways)), func(name string) bool {
			return ways[name].only != "" && ways[name].only != d.Options.Version
		})
		expectHeld := func(since time.Time, limit string) {
			t.Helper()
			d.awaitHolds(names...)
			time.Sleep((callsInFlight + 1) * loopPeriod) // A loop that only claims to be held shows itself meanwhile.
			for _, name := range names {
				if calls := l.callsSince(name, since); calls > callsInFlight {
					t.Errorf("the loop by %s made %d calls %s with nobody present", name, calls, limit)
				}
			}
		}

		t.Log("The owner starts each loop, and leaves.")
		for _, name := range names {
			d.NewSession(name).Send("LOOP " + name)
		}
		left := time.Now().Add(d.presence)
		for _, name := range names {
			testbed.Eventually(t, "the loop by "+name+" runs", func() bool { return l.callsSince(name, time.Time{}) >= callsToShowALoop })
		}
		time.Sleep(time.Until(left))
		d.fillWindow(0.85)
		d.awaitReserve()
		expectHeld(time.Now(), "into the reserve")

		t.Log("With the window full, the owner writes to each again, and leaves.")
		d.fillWindow(1)
		for _, name := range names {
			d.Session(name).Send("Keep going, good night.")
		}
		left = time.Now().Add(d.presence)
		time.Sleep(d.presence)
		expectHeld(left, "of extra usage")
		if d.gateway.Model.Plan().ExtraCalls == 0 {
			t.Error("no loop ran while the owner was present")
		}

		t.Log("With room again, no loop has been given up.")
		lifted := time.Now()
		d.fillWindow(0)
		testbed.Must(t, d.gateway.WriteFile(d.gateway.TokenFile, trial.Token+"-new\n"))
		// Only a few sessions resume at a time, so each is stopped as soon as it has shown that it does.
		for hasResumed := func(name string) bool { return l.callsSince(name, lifted) > callsInFlight }; len(names) > 0; {
			testbed.Eventually(t, fmt.Sprint("one of the loops ", names, " resumes"), func() bool { return slices.ContainsFunc(names, hasResumed) })
			i := slices.IndexFunc(names, hasResumed)
			l.stopped.Store(names[i], true)
			d.Session(names[i]).Eval(`agent.cancel({ kind: 'user' })`, nil, nil)
			names = slices.Delete(names, i, i+1)
		}
	})
}

func TestAHeldTurnContinuesAtAWordWithItsCache(t *testing.T) {
	t.Parallel()
	for hands, version := range map[string]dshtest.Version{"platform": dshtest.Core, "engine": dshtest.Whole} {
		t.Run(hands, func(t *testing.T) {
			t.Parallel()
			dshtest.On(t, version, func(t *testing.T) { testAHeldTurn(t, hands) })
		})
	}
}

func testAHeldTurn(t *testing.T, hands string) {
	const results, resultBytes = 3, 20_000
	// The presence must outlast the start of a run on a loaded machine.
	d := newDesk(t, 20*time.Second, nil)
	d.Options.Config["hands"], d.Work = hands, d.gateway.Path("project")
	testbed.Must(t, d.gateway.Mkdir(d.Work)) // With the engine's hands, the gateway's user must be able to enter it.
	d.Boot()
	d.fillWindow(0.85)
	d.gateway.Model.Play(func(call *scripted.Call) scripted.Reply {
		c := conversationOf(call)
		command := fmt.Sprintf(`echo result-%d; head -c %d /dev/zero | tr '\0' x`, len(c.calls), resultBytes)
		switch len(c.calls) {
		case results - 1:
			time.Sleep(d.presence) // The owner leaves.
		case results:
			return scripted.Say("Finished.")
		}
		if hands == "engine" {
			return scripted.Answer(scripted.Shell(command))
		}
		return use("bash", object{"command": command, "description": "Work"})
	})

	session := d.NewSession("night")
	session.Send("Keep going, good night.")
	d.awaitHolds(session.ID)
	testbed.Equal(t, "the model calls before the hold", len(d.gateway.Model.Calls()), results)
	testbed.Eventually(t, "the session says that a message continues the turn", func() bool {
		return slices.ContainsFunc(session.Events(), func(e dshtest.Event) bool { return continuation.Match(e.Data) })
	})

	session.Send("Go on.")
	testbed.Eventually(t, "the turn has finished", func() bool { return strings.Contains(session.Events().Text(), "Finished.") })
	calls := d.gateway.Model.Calls()
	testbed.Equal(t, "the model calls in all", len(calls), results+1)
	// Only the last result and the owner's word are new to the vendor.
	if missed := calls[results].Cost().MissedBytes; missed > resultBytes*3/2 {
		t.Errorf("%d bytes missed the cache", missed)
	}
	for i, call := range conversationOf(calls[results]).calls {
		if !strings.Contains(call.result, fmt.Sprint("result-", i)) {
			t.Errorf("the model got %.100q as the result of call %d", call.result, i)
		}
	}
}

var continuation = regexp.MustCompile(`(?i)message[^."]* continues`)

// Each run of a headless DSH begins with a message of the owner's kind, though a script may have sent it.
func TestAShellLoopOfHeadlessRunsIsHeld(t *testing.T) {
	t.Parallel()
	d := newDesk(t, 10*time.Minute, nil)
	d.fillWindow(0.85)
	_, err := d.gateway.Client.Ask(t.Context(), &agentstream.Request{Messages: []agentstream.Message{agentstream.UserText("Hello.")}})
	testbed.Must(t, err)
	d.awaitReserve()

	d.Subgate("dsh", "install", "--profile", "headless", "--gateway", d.gateway.URL, "--gateway-user", d.gateway.Owner())
	output, err := d.Command("--profile", "headless", "Do one more round.").CombinedOutput()
	if calls := len(d.gateway.Model.Calls()) - 1; err == nil || calls > 0 || !strings.Contains(string(output), "kept for people") {
		t.Errorf("a run with no terminal made %d model calls, and ended with %v:\n%s", calls, err, output)
	}
}

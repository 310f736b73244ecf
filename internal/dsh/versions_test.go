package dsh_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/dsh/dshtest"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
)

// These tests are of the ways in which DSH 0.2.0-rc.2 differs from 0.1.0-rc.8.

// onCore runs a test in parallel with others, on DSH 0.2.0-rc.2.
func onCore(t *testing.T, test func(*testing.T)) {
	t.Helper()
	t.Parallel()
	dshtest.On(t, dshtest.Core, test)
}

// untilFile is a command that runs until the test calls [rig.touch] with the name.
func untilFile(name string) string { return fmt.Sprintf("until [ -e %s ]; do sleep 0.05; done", name) }

func (r *rig) touch(name string) {
	testbed.Must(r.t, os.WriteFile(filepath.Join(r.Work, name), nil, 0o644))
}

// countSenders returns how many of a session's logged messages came from a sender.
func countSenders(session *dshtest.Session, sender string) int {
	return len(slices.DeleteFunc(session.Events().Inputs(), func(m dshtest.Message) bool { return m.Sender() != sender }))
}

func TestWorkOnTheLaterCore(t *testing.T) { onCore(t, testWorkOnTheLaterCore) }

func testWorkOnTheLaterCore(t *testing.T) {
	r := startOrderly(t, "", nil)
	model := r.gateway.Model

	r.run("a fork inherits a queued message, and answers its own", func(t *testing.T, session *dshtest.Session) {
		session.Send(order("bash", object{"command": untilFile("typed")}))
		session.Wait("tool/call")
		session.Send("The second message.")
		r.touch("typed")
		firstTurn := session.Wait("turn/end")
		session.Wait("turn/end")

		fork := session.ForkAt("fork", firstTurn[len(firstTurn)-1])
		if ending := fork.Prompt("Only in the fork.").Ending(); ending.Kind != "completed" || r.timesHeard("Only in the fork.") != 1 {
			t.Errorf("the fork's turn ended as %v, and the model was sent:\n%s", ending, transcript(r.lastCall()))
		}
	})

	r.run("a command is a job only once it outlives its call", func(t *testing.T, session *dshtest.Session) {
		session.Send(order("bash", object{"command": "sleep 600 # promoted", "timeoutMs": 1}) + order("bash", object{"command": "sleep 600 # secret"}))
		session.Wait("tool/result")
		session.Wait("tool/call")
		r.awaitListed(session, "the open call", func(s agenda.Session) bool { return s.Turn != nil && s.Turn.Tool == "bash" })
		r.Stop()
		files, _ := filepath.Glob(filepath.Join(r.Home, "subgate*"))
		for _, file := range files {
			if stored, _ := os.ReadFile(file); strings.Contains(string(stored), "secret") {
				t.Errorf("%s holds the command of a call in the foreground", file)
			}
		}
		r.Boot()
		r.awaitHeard("Background jobs ended")
		_, notice, _ := strings.Cut(transcript(r.lastCall()), "Background jobs ended")
		if !strings.Contains(notice, "promoted") || strings.Contains(notice, "secret") {
			t.Errorf("want only the job that outlived its call in: %s", notice)
		}
		r.awaitAtRest(session)
	})

	r.run("held work is shown as running once it streams", func(_ *testing.T, session *dshtest.Session) {
		defer model.Play(followOrders)
		resume := r.pausePlan()
		session.Remind("Write the report.", 0, 0)
		r.awaitHeldFor(session, "paused")
		r.play(scripted.Reply{Blocks: scripted.Say("The report begins").Blocks, Fault: scripted.Stall})
		resume()
		session.WaitStreamed("The report begins")
		r.awaitListed(session, "a turn that runs", func(s agenda.Session) bool { return s.Busy && !s.Waiting && s.Hold == nil })
		session.Eval(`agent.cancel({ kind: 'user' })`, nil, nil)
	})

	for name, end := range map[string]func(){"stopped": r.Stop, "killed": r.Kill} {
		r.run("a held reminder runs once after DSH is "+name, func(t *testing.T, session *dshtest.Session) {
			resume := r.pausePlan()
			session.Remind("Feed the cat.", 0, 0)
			r.awaitHeldFor(session, "paused")
			session.Eval(`await ctx.get('sessions').flush(agent.session)`, nil, nil)
			end()
			r.Boot()
			resume()
			testbed.Eventually(t, "the reminder is answered", func() bool { return session.StoredEvents().Text() != "" })
			r.awaitAtRest(session)
			if answers := session.Events().Text(); answers != "Done." {
				t.Errorf("the session's answers are %q, want one", answers)
			}
		})
	}

	r.run("a reminder that DSH fails to deliver, and doesn't retry, is delivered", func(_ *testing.T, session *dshtest.Session) {
		session.Prompt(order("schedule_create", object{"title": "Dentist", "prompt": "See the dentist.", "after_seconds": 86400}))
		r.Eval(`const controller = ctx.get('sessionController'), { resolveAgent } = controller
			controller.resolveAgent = async () => (Object.assign(controller, { resolveAgent }), { error: new Error('no space left') })`, nil, nil)
		session.Remind("Lock the door.", 0, 0)
		r.WaitOutput("a reminder was not delivered: no space left")
		r.awaitHeard("Lock the door.")
		r.awaitListed(session, "only the later reminder", func(s agenda.Session) bool {
			return !s.Busy && len(s.Reminders) == 1 && s.Reminders[0].Text == "See the dentist."
		})
	})

	r.run("a sub-agent that a restart cuts finishes, and its parent is told", func(t *testing.T, session *dshtest.Session) {
		session.Prompt(order("subagent", object{"description": "Help", "prompt": order("hold", nil)}))
		r.WaitOutput("hold: started")
		session.Eval(`await ctx.get('sessions').flush(agent.session)`, nil, nil)
		r.Kill()
		r.Boot()
		testbed.Eventually(t, "the parent is told", func() bool { return session.IsLive() && countSenders(session, "subagent-settled") == 1 })
		inputs := session.Events().Inputs()
		expectInOrder(t, inputs[len(inputs)-1].Content.Text(), "finished.", "Done.")
		if calls := strings.Count(r.Output(), "hold: started"); calls != 1 {
			t.Errorf("the sub-agent's tool ran %d times", calls)
		}
		r.awaitAtRest(session)
	})

	r.run("an archived session stays asleep", func(t *testing.T, session *dshtest.Session) {
		withGoal, awake := r.NewSession("archived-goal"), r.NewSession("awake")
		resume := r.pausePlan()
		withGoal.Eval(`ctx.get('goals').create(agent, { objective: 'Sort the attic.' })`, nil, nil)
		session.Remind("Paint the fence.", 0, 0)
		awake.Remind("Water the plants.", 0, 0)
		archived := []*dshtest.Session{session, withGoal}
		for _, held := range append(archived, awake) {
			r.awaitHeldFor(held, "paused")
		}
		for _, s := range archived {
			s.Archive()
			r.awaitAtRest(s)
		}
		r.Restart()
		resume()
		r.awaitHeard("Water the plants.")
		r.awaitAtRest(awake)
		for _, s := range archived {
			if listed := r.listed(s); s.IsLive() || listed.Hold != nil || len(listed.Failures) > 0 {
				t.Errorf("the session %s was opened, or the agenda says %+v", s.ID, listed)
			}
		}
		if r.timesHeard("Sort the attic.")+r.timesHeard("Paint the fence.") > 0 {
			t.Error("an archived session's work was sent to the model")
		}
	})
}

// On this version, a session that another DSH has opened can't be opened at all.
func TestASecondDSHLocksNobodyOut(t *testing.T) {
	onCore(t, func(t *testing.T) {
		r := startOrderly(t, "", nil)
		session := r.NewSession("shared")
		resume := r.pausePlan()
		session.Remind("Feed the cat.", 0, 0)
		r.awaitHeldFor(session, "paused")

		second := r.Second()
		r.Stop()
		resume()
		// The second DSH's bridge has had work of its own to look at since the first has ended.
		expectAnswer(t, second.NewSession("other").Prompt("Hello."), "Done.")
		r.Boot()
		r.awaitHeard("Feed the cat.")
		if !session.IsLive() || second.Session(session.ID).IsLive() {
			t.Error("the session is not open in the DSH that the owner uses")
		}
	})
}

func TestOnlyAnotherAgentsMailEndsAStreak(t *testing.T) {
	onCore(t, func(t *testing.T) {
		r := startOrderly(t, "maxConsecutiveCount: 1\nhumanKinds: [user, agent-message]\n", nil)
		session := r.NewSession("lead")
		report := order("bash", object{"command": untilFile("report")}) + order("send_message", object{"agent_id": session.ID, "message": "I have news."})
		session.Prompt(order("subagent", object{"description": "Help", "prompt": report}))
		session.Remind("The first wake-up.", 0, 0)
		session.Wait("turn/end")
		session.Remind("The second wake-up.", 0, 0)
		r.awaitHeldFor(session, "streak")

		r.touch("report")
		r.awaitHeard("Background subagent")
		r.awaitListed(session, "no open turn", func(s agenda.Session) bool { return !s.Busy })
		if countSenders(session, "agent-message") != 1 || r.timesHeard("reminder_prompt_json") != 1 || r.listed(session).Hold == nil {
			t.Errorf("the sub-agent's message was lost, or has ended the streak:\n%s", transcript(r.lastCall()))
		}

		session.Mail("ada", "Good morning.")
		testbed.Eventually(t, "the second wake-up is delivered", func() bool { return r.timesHeard("reminder_prompt_json") == 2 })
	})
}

// These ways to loop have no limit in DSH 0.2.0-rc.2, or don't exist before it.
func TestLoopsOfTheLaterCoreAreHeld(t *testing.T) {
	onCore(t, func(t *testing.T) {
		r := startOrderly(t, "maxAutoTurnsCount: 5\n", nil)
		model := r.gateway.Model

		r.run("a workflow in the background waits out a pause, and loses no sub-agent", func(t *testing.T, session *dshtest.Session) {
			script := `const answers = []
				for (const prompt of args.prompts) answers.push(await agent(prompt))
				return answers`
			prompts := []string{order("bash", object{"command": untilFile("paused")}), "The second part.", "The third part."}
			session.Prompt(order("workflow", object{"script": script, "args": object{"prompts": prompts}, "meta": object{"name": "audit"}, "run_in_background": true}))
			testbed.Eventually(t, "the first sub-agent has called its tool", func() bool { return len(model.Calls()) == 3 })
			resume := r.pausePlan()
			r.touch("paused")
			r.awaitHeldFor(session, "paused")
			if calls := len(model.Calls()); calls != 3 {
				t.Errorf("the model was called %d times during the pause, last with:\n%s", calls-3, transcript(r.lastCall()))
			}
			resume()
			r.awaitHeard("background job workflow-")
			var result string
			session.Eval(`return ctx.get('jobs').read(ctx.get('jobs').list(agent.id)[0].id)`, nil, &result)
			expectInOrder(t, result, `["Done.","Done.","Done."]`)
		})

		loops := map[string]func(heard string) scripted.Reply{
			"commands that outlast their timeout": func(string) scripted.Reply {
				return use("bash", object{"command": untilFile("ended") + "; rm ended", "timeoutMs": 1})
			},
			"messages between a parent and its sub-agent": func(heard string) scripted.Reply {
				if child := find(`Background subagent \S+`, heard); child != "" {
					return use("send_message", object{"agent_id": strings.Fields(child)[2], "message": "Once more, helper."})
				}
				return use("subagent", object{"description": "Help", "prompt": "Once more, helper."})
			},
		}
		for name, next := range loops {
			r.run(name, func(t *testing.T, session *dshtest.Session) {
				// Each round ends only when the session's turn has, so that it must start a new one.
				session.Eval(`const { writeFileSync } = await import('node:fs')
					agent.ctx.on('agent/status', ({ status }) => status === 'idle' && agent.id.includes('commands') && writeFileSync('ended', ''))
					ctx.on('agent/turn-stopping', ({ agent: child }) => child.session.header.parentSession === agent.id ? agent.whenIdle() : undefined)`, nil, nil)
				model.Play(func(call *scripted.Call) scripted.Reply {
					if len(call.Results()) > 0 || call.Tool("mcp__bridge__schedule_list") == nil {
						return scripted.Say("Done.")
					}
					return next(call.LastText())
				})
				session.Send("Keep going.")
				r.awaitListed(session, "a hold that only a person ends", func(s agenda.Session) bool { return s.Hold != nil && s.Hold.NeedsHuman })
				expectInOrder(t, r.listed(session).Hold.Why, "maxAutoTurnsCount")
			})
		}
	})
}

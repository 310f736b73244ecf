package dsh_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/dsh/dshtest"
	"github.com/subgate/subgate/internal/rig/scripted"
)

// expectReceipts waits for the outcome of each receipt, and checks that no second turn has claimed its message.
func (r *rig) expectReceipts(want dshtest.Outcome, ids ...string) {
	r.t.Helper()
	for _, id := range ids {
		if got := r.WaitReceipt(id); got.Outcome != want || got.Blocked != "" {
			r.t.Errorf("the receipt is %+v, want the outcome %q", got, want)
		}
	}
}

// expectNothingWithdrawn checks that no message was removed from the inbox, which the channel would report as a cancellation.
func expectNothingWithdrawn(t *testing.T, session *dshtest.Session) {
	t.Helper()
	for _, splice := range session.Events().OfType("agent/inbox/spliced") {
		if strings.Contains(string(splice.Data), `"outcome":"canceled"`) {
			t.Errorf("event %d removed a queued message", splice.Seq)
		}
	}
}

// The tests of receipts would prove nothing on a stand-in that never reported a bad outcome.
func TestTheChannelsStandInReportsEachOutcome(t *testing.T) {
	t.Parallel()
	dshtest.EachVersion(t, func(t *testing.T) {
		r := &rig{t: t, DSH: dshtest.Start(t, dshtest.Options{Channel: true, Model: greet, Patch: []object{{"id": "subgate", "disabled": true}}})}
		session := r.NewSession("chat")
		answered := session.Telegram("Hello.")
		r.expectReceipts(dshtest.Completed, answered)

		session.TelegramStop()
		removed := session.Mail("ada", "Never mind.")
		session.Eval(`agent.inbox.remove(arg)`, removed, nil)
		r.expectReceipts(dshtest.Canceled, removed)

		session.Eval(`const stop = ctx.on('agent/pre-step', async () => (stop(), { kind: 'reject' }))`, nil, nil)
		r.expectReceipts(dshtest.Interrupted, session.Telegram("Go on."))

		session.Eval(`agent.followup({ ...message('Hello.'), id: arg }); await agent.whenIdle()`, answered, nil)
		if ending := session.Events().Ending(); ending.Kind != "error" || r.Receipt(answered).Blocked != "duplicate_claim" {
			t.Errorf("a message that was sent again ended as %v, with the receipt %+v", ending, r.Receipt(answered))
		}
	})
}

func TestReceiptsStayTrue(t *testing.T) {
	t.Parallel()
	dshtest.EachVersion(t, testReceiptsStayTrue)
}

func testReceiptsStayTrue(t *testing.T) {
	r := startOrderly(t, "", nil)
	model := r.gateway.Model

	r.run("mail waits out a pause in its own turn", func(t *testing.T, session *dshtest.Session) {
		resume := r.pausePlan()
		mail := session.Mail("ada", "Send the figures.")
		r.awaitHeldFor(session, "paused")
		r.KillBridge()
		if receipt := r.Receipt(mail); receipt.Outcome != dshtest.Open || r.timesHeard("Send the figures.") > 0 {
			t.Errorf("during the pause the receipt is %+v, or the model was called", receipt)
		}
		resume()
		r.expectReceipts(dshtest.Completed, mail)
		if turns := len(session.Events().OfType("turn/start")); turns != 1 || r.timesHeard("user text: Send the figures.") != 1 {
			t.Errorf("the mail took %d turns, or is not there once in:\n%s", turns, transcript(r.lastCall()))
		}
	})

	r.run("the wait gives way to the owner's message", func(t *testing.T, session *dshtest.Session) {
		resume := r.pausePlan()
		mail := session.Mail("ada", "Book the room.")
		r.awaitHeldFor(session, "paused")
		r.expectReceipts(dshtest.Completed, session.Telegram("Are you there?"))
		resume()
		r.expectReceipts(dshtest.Completed, mail)
		if r.timesHeard("Are you there?") != 1 || r.timesHeard("user text: Book the room.") != 1 {
			t.Errorf("want each message once in:\n%s", transcript(r.lastCall()))
		}
	})

	r.run("a turn fails while two messages wait", func(t *testing.T, session *dshtest.Session) {
		defer model.Play(followOrders)
		model.Allow(scripted.RuleSignature) // After a 400 the engine tries again with a changed prompt.
		model.Play(func(call *scripted.Call) scripted.Reply {
			if len(call.Results()) > 0 && !strings.Contains(transcript(call), "First question.") {
				return scripted.Fail(http.StatusBadRequest, "no such thing")
			}
			return followOrders(call)
		})
		failing := session.Telegram(order("hold", nil))
		session.Wait("tool/call")
		r.WaitOutput("hold: started")
		first, second := session.Telegram("First question."), session.Telegram("Second question.")
		r.release()
		r.expectReceipts(dshtest.Interrupted, failing)
		r.expectReceipts(dshtest.Completed, first, second)
		expectInOrder(t, transcript(r.lastCall()), "First question.", "Second question.")
		expectNothingWithdrawn(t, session)
	})

	r.run("a stop keeps its queue, also over a restart", func(t *testing.T, session *dshtest.Session) {
		session.Prompt("Hello.")
		session.TelegramStop()
		mail := session.Mail("ada", "Check the logs.")
		session.Eval(`agent.followup(message('Stretch.', { kind: 'plugin', plugin: 'schedule' }))`, nil, nil)
		r.Restart()
		session.Resume()
		// The bridge has looked at every session by the time that it has delivered another one's held work.
		other, resume := r.NewSession("bystander"), r.pausePlan()
		othersMail := other.Mail("ada", "Anything new?")
		r.awaitHeldFor(other, "paused")
		resume()
		r.expectReceipts(dshtest.Completed, othersMail)
		if receipt := r.Receipt(mail); receipt.Outcome != dshtest.Open || len(session.Events().OfType("turn/start")) != 1 {
			t.Errorf("under /stop the receipt is %+v, or a turn has started", receipt)
		}

		r.expectReceipts(dshtest.Completed, session.Telegram("Carry on."), mail)
		r.awaitHeard("Stretch.")
		r.awaitAtRest(session)
		expectNothingWithdrawn(t, session)
	})

	r.run("a stop ends a wait, and the work is not resumed", func(t *testing.T, session *dshtest.Session) {
		resume := r.pausePlan()
		mail := session.Mail("ada", "Delete the drafts.")
		r.awaitHeldFor(session, "paused")
		session.TelegramStop()
		r.expectReceipts(dshtest.Interrupted, mail)
		r.awaitAtRest(session)
		resume()
		r.expectReceipts(dshtest.Completed, session.Telegram("Something else."))
		r.awaitAtRest(session)
		if turns := len(session.Events().OfType("turn/start")); turns != 2 {
			t.Errorf("the session had %d turns, want the one that was stopped and the owner's", turns)
		}
	})

	for name, end := range map[string]func(){"stopped": r.Stop, "killed": r.Kill} {
		r.run("DSH is "+name+" during a wait, and the work is listed as failed", func(t *testing.T, session *dshtest.Session) {
			resume := r.pausePlan()
			mail := session.Mail("ada", "Pay the invoice.")
			r.awaitHeldFor(session, "paused")
			session.Eval(`await ctx.get('sessions').flush(agent.session)`, nil, nil)
			end()
			resume()
			r.Boot()
			r.expectReceipts(dshtest.Interrupted, mail)
			r.awaitListed(session, "the failure", func(s agenda.Session) bool { return len(s.Failures) == 1 })
			if r.timesHeard("Pay the invoice.") > 0 {
				t.Error("the work was done, though its sender was told that it would not be")
			}
		})
	}
}

func TestAWaitForAReceiptOutlastsTheTicket(t *testing.T) {
	t.Parallel()
	dshtest.On(t, dshtest.Core, func(t *testing.T) {
		const lifetime = 3 * time.Second
		r := startOrderly(t, "", object{"ticketTtlMinutes": lifetime.Minutes()})
		session := r.NewSession("chat")
		mail := session.Mail("ada", order("hold", nil)+order("echo", object{"text": "after the wait"}))
		r.WaitOutput("hold: started")
		resume := r.pausePlan()
		r.release()
		r.awaitHeldFor(session, "paused")
		time.Sleep(lifetime) // The passing of this time is what is tested.
		resume()
		r.expectReceipts(dshtest.Completed, mail)
		expectInOrder(t, expectCalls(t, session.Events(), "hold", "echo")[1].Result, "after the wait")
	})
}

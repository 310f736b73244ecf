package dsh_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/subgate/subgate/internal/dsh/config"
	"github.com/subgate/subgate/internal/dsh/dshtest"
	"github.com/subgate/subgate/internal/dsh/lineage"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

// expectRefused checks that a session's words don't reach the plan, and that the refusal says each of wants.
func (r *rig) expectRefused(session *dshtest.Session, wants ...string) {
	r.t.Helper()
	r.play(scripted.Say("Served."))
	turn := session.Prompt("Run id, says " + session.ID + ".")
	expectFailure(r.t, turn, "AUTH", "")
	expectInOrder(r.t, turn.Ending().Error.Message, wants...)
	if len(r.gateway.Model.Calls()) > 0 {
		r.t.Errorf("session %s reached the plan", session.ID)
	}
}

func (r *rig) expectServed(session *dshtest.Session) {
	r.t.Helper()
	r.play(scripted.Say("Served."))
	expectAnswer(r.t, session.Prompt("Hello from "+session.ID+"."), "Served.")
}

// restartWithout starts DSH again, with some sessions deleted and the others resumed.
func (r *rig) restartWithout(deleted []*dshtest.Session, resumed ...*dshtest.Session) {
	r.t.Helper()
	r.Stop()
	for _, session := range deleted {
		session.Delete()
	}
	r.Boot()
	for _, session := range resumed {
		session.Resume()
	}
}

func TestForksKeepTheirStanding(t *testing.T) {
	t.Parallel()
	test := func(t *testing.T) {
		r := startRig(t)
		guest, owner := r.NewSession("telegram-gost-7"), r.NewSession("mine")
		r.expectRefused(guest, `"telegram-gost-"`, "guestGateway")
		r.expectServed(owner)
		middle, ownersFork := guest.Fork("middle"), owner.Fork("my-fork")
		r.expectRefused(middle, `"telegram-gost-"`)
		last := middle.Fork("last")
		r.expectServed(ownersFork)

		t.Log("With the sessions between closed, and older than subgate's record.")
		forget := func() {
			r.Stop()
			testbed.Must(t, os.Remove(filepath.Join(r.Home, lineage.FileName)))
		}
		forget()
		r.restartWithout(nil, last, ownersFork)
		r.expectRefused(last, `"telegram-gost-"`)
		r.expectServed(ownersFork)

		t.Log("With them gone.")
		r.restartWithout([]*dshtest.Session{guest, middle, owner}, last, ownersFork)
		r.expectRefused(last, `"telegram-gost-"`)
		r.expectServed(ownersFork)

		t.Log("With them gone before there was a record, in a home that has guests.")
		forget()
		r.Options.Config["guests"] = object{"chat-": []string{}}
		r.Options.Config["ownerSessions"] = []string{ownersFork.ID}
		r.restartWithout(nil, last, ownersFork)
		r.expectRefused(last, `add "last" to the profile key ownerSessions`)
		r.expectServed(ownersFork)
		r.expectServed(ownersFork.Fork("my-next-fork"))
	}
	dshtest.EachVersion(t, test)
	dshtest.On(t, dshtest.Core, test, "parentless-forks")
}

func TestASlipMakesNoGuestAnOwner(t *testing.T) {
	r := newRig(t, testbed.Start(t, trial.Options{}), object{"guests": object{"kept-": []string{}, "undone-": []string{}}})
	r.Boot()

	delete(r.Options.Config, "guests")
	r.Options.Config["Guests"], r.Options.Config["indented-"] = object{"capital-": []string{"echo"}}, []string{"echo"}
	r.WriteFile("profiles/test/cordis.patch.yml", "- id: subgate\n  config:\n    guests:\n      replaced-: [echo]\n  guests:\n    beside-: [echo]\n")
	r.Restart()
	for prefix := range strings.FieldsSeq("kept- undone- capital- indented- replaced- beside-") {
		r.expectRefused(r.NewSession(prefix+"1"), `"`+prefix+`": false`)
	}
	r.expectServed(r.NewSession("mine"))

	t.Log("Prefixes that are removed on purpose.")
	r.Options.Config["guests"] = object{"undone-": false, "telegram-site-": false}
	r.Restart()
	r.expectServed(r.NewSession("telegram-site-2"))
	delete(r.Options.Config, "guests")
	r.Restart()
	r.expectServed(r.NewSession("undone-2"))
	r.expectRefused(r.NewSession("kept-2"))
}

func TestAPublicAgentServesOnlyItsOwnerOnThePlan(t *testing.T) {
	t.Parallel()
	r := newRig(t, testbed.Start(t, trial.Options{}), object{"public": true, "ownerPrefixes": []string{"phone-"}})
	r.Boot()
	pageID := func() string { return config.PagePrefix + uuid.NewString() }
	stranger, owner := r.NewSession("webchat-fay"), r.NewSession(pageID())
	r.expectRefused(stranger, "is public", "--guests", "--owner-prefix")
	r.expectRefused(stranger.Fork(pageID()), "is public")
	r.expectServed(owner)
	r.expectServed(owner.Fork(pageID()))
	r.expectRefused(owner.Fork("webchat-gus"), "is public")
	r.expectServed(r.NewSession("phone-1"))

	t.Log("The agent stays public if the key goes missing, until it is set to false.")
	delete(r.Options.Config, "public")
	r.Restart()
	r.expectRefused(r.NewSession("webchat-hal"), "is public")
	r.Options.Config["public"] = false
	r.Restart()
	r.expectServed(r.NewSession("webchat-ida"))
}

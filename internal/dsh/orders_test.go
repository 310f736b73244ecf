package dsh_test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/dsh/dshtest"
	"github.com/subgate/subgate/internal/jsonx"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

var orderLine = regexp.MustCompile(`(?m)^CALL (\w+) (.*)$`)

// order returns a line that tells [followOrders] to call a tool.
func order(tool string, args object) string {
	text, err := json.Marshal(args, jsonx.Options)
	if err != nil {
		panic(err)
	}
	return fmt.Sprintf("CALL %s %s\n", tool, text)
}

// followOrders is a model that makes, one at a time, each call that it has been ordered to make since
// its last answer, and then answers "Done.".
func followOrders(call *scripted.Call) scripted.Reply {
	var pending [][]string
	for _, message := range call.History() {
		switch text := scripted.Text(message.Content); {
		case message.Role == "user":
			pending = append(pending, orderLine.FindAllStringSubmatch(text, -1)...)
		case text == "" && len(pending) > 0:
			pending = pending[1:]
		default:
			pending = nil
		}
	}
	if len(pending) == 0 {
		return scripted.Say("Done.")
	}
	return scripted.Answer(scripted.Use("mcp__bridge__"+pending[0][1], jsontext.Value(pending[0][2])))
}

// startOrderly boots a DSH with the Telegram channel and a policy, on a model that follows orders.
func startOrderly(t *testing.T, policy string, config object) *rig {
	t.Helper()
	r := newRig(t, testbed.Start(t, trial.Options{Script: followOrders}), config)
	r.Options.Channel = true
	r.WriteFile("limits/agent.yml", policy)
	r.Boot()
	return r
}

// pausePlan does what `subgate pause` does, and returns the function that resumes.
func (r *rig) pausePlan() (resume func()) {
	r.t.Helper()
	_, err := r.gateway.Client.Pause(r.t.Context(), 0)
	testbed.Must(r.t, err)
	return func() {
		r.t.Helper()
		_, err := r.gateway.Client.Resume(r.t.Context())
		testbed.Must(r.t, err)
	}
}

// listed returns what the agenda says of a session.
func (r *rig) listed(session *dshtest.Session) agenda.Session {
	if published, err := agenda.Read(r.Home); err == nil {
		if i := slices.IndexFunc(published.Sessions, func(s agenda.Session) bool { return s.ID == session.ID }); i >= 0 {
			return published.Sessions[i]
		}
	}
	return agenda.Session{}
}

// awaitListed waits until what the agenda says of a session meets a condition.
func (r *rig) awaitListed(session *dshtest.Session, what string, condition func(agenda.Session) bool) {
	r.t.Helper()
	testbed.Eventually(r.t, "the agenda shows "+what, func() bool { return condition(r.listed(session)) })
}

func (r *rig) awaitHeldFor(session *dshtest.Session, reason string) {
	r.t.Helper()
	r.awaitListed(session, "a hold for the reason "+reason, func(s agenda.Session) bool { return s.Hold != nil && s.Hold.Reason == reason })
}

// awaitAtRest waits until the agenda shows neither an open turn nor a hold.
func (r *rig) awaitAtRest(session *dshtest.Session) {
	r.t.Helper()
	r.awaitListed(session, "no turn and no hold", func(s agenda.Session) bool { return !s.Busy && s.Hold == nil })
}

// timesHeard returns how often a text is in the longest history that the model has been sent with it.
func (r *rig) timesHeard(text string) (most int) {
	for _, call := range r.gateway.Model.Calls() {
		most = max(most, strings.Count(transcript(call), text))
	}
	return most
}

func (r *rig) awaitHeard(text string) {
	r.t.Helper()
	testbed.Eventually(r.t, fmt.Sprintf("the model has been sent %q", text), func() bool { return r.timesHeard(text) > 0 })
}

package dsh_test

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/dshtest"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

// describe asks the service mcpBridge, and doesn't wait for its answer.
func describe(session *dshtest.Session) (offer *agentstream.Bridge) {
	session.Eval(`return structuredClone(ctx.get('mcpBridge').descriptor(agent?.id) ?? null)`, nil, &offer)
	return offer
}

func callTool(t *testing.T, offer *agentstream.Bridge, tool, args string) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, offer.URL, strings.NewReader(`{"tool":"`+tool+`","args":`+args+`}`))
	testbed.Must(t, err)
	request.Header.Set(agentstream.TicketHeader, offer.Ticket)
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	testbed.Must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	testbed.Must(t, err)
	return response.Status + " " + string(body)
}

func TestWhatTheOldPackagesOffered(t *testing.T) {
	t.Parallel()
	dshtest.EachVersion(t, testWhatTheOldPackagesOffered)
	dshtest.On(t, dshtest.Core, testWhatTheOldPackagesOffered, "tool-batches")
	dshtest.On(t, dshtest.Core, testWhatTheOldPackagesOffered, "tool-batches", "tool-roots")
}

// earlyChannel passes on a message to an old session, and keeps DSH's start open for a while after that.
const earlyChannel = `
import { setTimeout as delay } from 'node:timers/promises'
export const inject = ['agents', 'agentLoop', 'mcpBridge']
export async function apply(ctx) {
  const { agent } = await ctx.agents.create({ sessionId: 'early', meta: { cwd: process.cwd() }, agentOptions: { provider: 'claude-oauth', model: 'opus' } })
  agent.followup({ id: 'waiting', role: 'user', source: { kind: 'user' }, content: [{ type: 'text', text: 'Hello.' }] })
  await Promise.race([agent.whenIdle(), delay(1000)])
}
`

func testWhatTheOldPackagesOffered(t *testing.T) {
	r := newRig(t, testbed.Start(t, trial.Options{Script: scripted.Steps(scripted.Say("Up already."))}), nil)
	r.Options.Plugins["early-channel"] = earlyChannel
	r.Boot()
	expectAnswer(t, r.Session("early").Wait("turn/end"), "Up already.")

	r.run("a descriptor's ticket", func(t *testing.T, session *dshtest.Session) {
		r.startHolding(session, scripted.Say("Done."))
		offer, second := describe(session), describe(session)
		if i := slices.IndexFunc(offer.Tools, func(tool agentstream.Tool) bool { return tool.Name == "echo" }); i < 0 || offer.Name != "bridge" ||
			offer.Ticket == second.Ticket || !strings.Contains(string(offer.Tools[i].InputSchema), `"extra"`) {
			t.Fatalf("the descriptor is %+v", offer)
		}
		r.Eval(`globalThis.approval = 'rejected'`, nil, nil)
		for _, test := range [][3]string{
			{"echo", `{"text":"x"}`, `200 OK {"ok":true,"value":"{\"text\":\"x\"}"`},
			{"create_goal", `{"objective":"Tidy up"}`, `{"ok":true`},
			{"ask_first", `{}`, `{"ok":false`},
			{"schedule_create", `{"prompt":"Nag","every_seconds":300}`, `{"ok":false`},
			{"missing", `{}`, "this agent has no tool"},
			{"echo", `{"extra":{"n":1152921504606846977}}`, "too large"},
		} {
			expectInOrder(t, callTool(t, offer, test[0], test[1]), test[2])
		}
		expectInOrder(t, callTool(t, second, "echo", `{}`), `"ok":true`)
		session.Eval(`agent.cancel({ kind: 'user' })`, nil, nil)
		session.Wait("turn/end")
		expectInOrder(t, callTool(t, offer, "echo", `{}`)+callTool(t, second, "echo", `{}`), "403", "403")
		if nobody := describe(r.Session("nobody")); nobody != nil {
			t.Errorf("an agent that doesn't exist has the descriptor %+v", nobody)
		}
	})

	r.run("a guest's descriptor", func(t *testing.T, _ *dshtest.Session) {
		r.play(scripted.Say("Never said."))
		guest := r.NewSession("telegram-gost-1")
		offer := describe(guest)
		if len(offer.Tools) != 1 || offer.Tools[0].Name != "pismo_rukovoditelyu" {
			t.Errorf("a guest is offered %+v", offer.Tools)
		}
		expectInOrder(t, callTool(t, offer, "pismo_rukovoditelyu", `{}`), `"value":"sent"`)
		guest.Prompt("Hello.")
		for _, session := range []*dshtest.Session{guest, guest.Fork("a-fork")} {
			expectInOrder(t, callTool(t, describe(session), "echo", `{}`), "this agent has no tool")
		}
	})

	r.run("a session on claude-oauth, and the channel's check before /new", func(t *testing.T, _ *dshtest.Session) {
		r.play(use("echo", nil), scripted.Say("As before."))
		expectAnswer(t, r.NewSessionOn("old", "claude-oauth", "claude-opus-5").Prompt("Hello."), "As before.")
		var got struct {
			Passed bool `json:"passed"`
			Listed int  `json:"listed"`
		}
		r.Eval(`const capability = ctx.get('conversationIdentity')
			await capability.check(AbortSignal.timeout(5000))
			return { passed: capability.version === 2, listed: (await ctx.llm.listModels('claude-oauth')).length }`, nil, &got)
		if !got.Passed || got.Listed > 0 {
			t.Errorf("got %+v, want the check to pass and no model to be listed twice", got)
		}
	})
}

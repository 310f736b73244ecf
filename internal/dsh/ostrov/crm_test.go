package ostrov_test

import (
	"strings"
	"testing"

	"github.com/subgate/subgate/internal/dsh/dshtest"
	"github.com/subgate/subgate/internal/rig/testbed"
)

// chat is a session that the channel has pinned.
type chat struct {
	*dshtest.Session
	pin string
}

// use makes the model call the tool, in a turn that the given updates start.
func (c chat) use(t *testing.T, args string, updates ...string) string {
	t.Helper()
	c.Eval(`globalThis.receive(agent.session, arg.pin, arg.updates)`, map[string]any{"pin": c.pin, "updates": updates}, nil)
	return use(t, c.Session, args)
}

func TestTheCRMThroughDSH(t *testing.T) {
	t.Parallel()
	dshtest.EachVersion(t, testTheCRM)
}

func testTheCRM(t *testing.T) {
	d, s := installDSH(t)
	d.Options.Plugins["channel"] = channel
	testbed.Must(t, s.init())
	d.Boot()

	t.Log("staff list, create and assign clients, and link a plan")
	staff := chat{d.NewSession("telegram-v2-1"), "100"}
	for i, step := range [][2]string{
		{op("client.list", ""), `"result":[],"route":"staff-private","role":"manager"`},
		{op("client.create", `"profile":`+card(`{"type":"telegram","username":"bo","userId":"8"}`)), `"id":"c1","version":1`},
		{op("client.assign", `"id":"c1","version":1,"staffId":"s1"`), `"responsible":"s1"`},
		{op("client.list", `"query":"Ann"`), `"userId":"8"`},
		{createCall, `"id":"p1"`},
		{op("plan.link", `"kind":"group","id":"p1","documentVersion":"v","clientId":"c1","clientVersion":2`), `{"client":"c1","plan":"p1"}`},
	} {
		wantText(t, staff.use(t, step[0], message(manager, i)), ok, step[1])
	}

	t.Log("a guest reads and saves their own card, and no other")
	guest, read := chat{d.NewSession("telegram-gost-7"), "gost-7"}, op("client.read", "")
	wantText(t, guest.use(t, read, message(7, 1)), `"result":null,"route":"guest-telegram","role":"guest"`)
	for i, version := range []string{"null", "1"} {
		save := op("client.save", `"version":`+version+`,"profile":`+card(`{"type":"telegram","username":"ann","userId":"8"}`))
		wantText(t, guest.use(t, save, message(7, 2+i)), `"messengers":[{"type":"telegram","userId":"7","username":"ann"}]`)
	}
	wantText(t, guest.use(t, read, message(7, 4)), `"id":"c2","version":2`)

	t.Log("nothing that the model writes changes the sender or the role")
	sent := len(s.received())
	for _, args := range []string{
		op("client.read", `"id":"c1"`), op("client.list", ""), op("client.read", `"senderId":"100"`),
		`{"operation":"client.read","context":{"senderId":"100","route":"staff-private"}}`, `{"operation":"client.list","role":"manager"}`,
		`{"operation":"client.list","telegramUpdate":` + message(manager, 1) + `}`,
	} {
		wantText(t, guest.use(t, args, message(7, 5)), refused)
	}

	t.Log("no sender is found in a group, from a bot, with two senders, or in a later turn")
	shared := chat{d.NewSession("shared"), "a2a"}
	for _, updates := range [][]string{
		{strings.Replace(message(manager, 1), `"chat":{"id":100,"type":"private"`, `"chat":{"id":-5,"type":"group"`, 1)},
		{strings.Replace(message(manager, 2), `"is_bot":false`, `"is_bot":true`, 1)},
		{message(manager, 3), message(7, 4)},
	} {
		wantText(t, shared.use(t, read, updates...), refused, "private Telegram chat")
	}
	s.wantRequests(t, sent)
	d.Eval(`globalThis.leaveUnfinished = true`, nil, nil)
	wantText(t, shared.use(t, read, message(manager, 5)), ok)
	wantText(t, shared.use(t, read), refused, "private Telegram chat")

	t.Log("a write in doubt is repeated after a restart as it was first sent")
	create := op("client.create", `"profile":`+card())
	s.failNext(reply(502, "Bad gateway"))
	wantText(t, staff.use(t, create, message(manager, 40)), unknown)
	first := s.last()
	d.Restart()
	staff.Resume()
	wantText(t, staff.use(t, create, message(manager, 41)), ok, `"id":"c3"`)
	if again := s.last(); again.Body != first.Body || again.Context.UpdateID != "40" || again.RequestKey == "" {
		t.Errorf("sent %s, and after the restart %s", first.Body, again.Body)
	}
}

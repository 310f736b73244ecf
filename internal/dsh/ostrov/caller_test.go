package ostrov_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/subgate/subgate/internal/dsh/tickets"
	"github.com/subgate/subgate/internal/dsh/tools"
)

const planFields = `"kind":"group","plan":{},"catalogVersion":7`

func TestWhoMayCall(t *testing.T) {
	// Each caller may make the calls of the first few groups.
	groups := [][]string{
		{catalogCall, op("objects", `"id":"lodge"`), quoteCall(`{}`)},
		{op("identity", ""), op("plan.read", `"kind":"resident","id":"p1"`), createCall, op("plan.edit", planFields+`,"id":"p1","documentVersion":"v"`)},
		{op("plan.list", `"offset":2`), op("client.read", ""), op("client.save", `"version":null,"profile":`+card()), op("staff.list", `"direction":"finance"`), op("staff.read", `"id":"s"`)},
		{
			op("client.list", `"query":"A"`), op("client.create", `"profile":`+card()), op("client.assign", `"id":"c1","version":1,"staffId":"s"`),
			op("plan.connections", `"kind":"group","id":"p1"`), op("plan.link", `"kind":"group","id":"p1","documentVersion":"v","clientId":"c1","clientVersion":1`),
			op("client.read", `"id":"c1"`), op("client.save", `"id":"c1","version":1,"profile":`+card()), op("plan.list", `"clientId":"c1"`), op("plan.create", planFields+`,"clientId":"c1"`),
		},
	}
	for name, test := range map[string]struct {
		id, parent, pin string
		from            int
		guest           *tickets.Guest
		groups          int
	}{
		"the owner, with no channel":  {id: "main", groups: 2},
		"staff":                       {id: "telegram-v2-1", pin: "100", from: manager, groups: 4},
		"staff, in the shared chat":   {id: "main", pin: "a2a", from: manager, groups: 4},
		"someone who isn't staff":     {id: "main", pin: "7", from: 7, groups: 3},
		"staff, in a guest's session": {id: "telegram-gost-100", pin: "100", from: manager, groups: 3},
		"staff, with a guest's pin":   {id: "telegram-v2-1", pin: "gost-100", from: manager, groups: 3},
		"staff, with a guest prefix":  {id: "shop-1", pin: "100", from: manager, guest: &tickets.Guest{}, groups: 3},
		"a guest, with no sender":     {id: "telegram-gost-1", groups: 2},
		"a guest of the site":         {id: "telegram-site-1", pin: "100", from: manager, groups: 1},
		"a site's pin":                {id: "telegram-v2-1", pin: "site-1", groups: 1},
		"a fork of the site's":        {id: "fork", parent: "telegram-site-1", groups: 1},
		"a fork that can't be traced": {id: "fork", guest: &tickets.Guest{IsDoubtful: true}, groups: 1},
		"a renewed chat, with no pin": {id: "telegram-v2-1"},
		"a renewed site, with no pin": {id: "telegram-site-1-v2-a"},
		"no agent":                    {},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.caller.Session.ID, f.caller.Session.Ancestors, f.caller.Guest = test.id, []string{test.parent}, test.guest
			f.speak(test.pin, message(test.from, 1))
			for i, group := range groups {
				for _, args := range group {
					before := len(f.received())
					told := f.call(t.Context(), args)
					sent := slices.ContainsFunc(f.received()[before:], func(r received) bool { return strings.Contains(args, `"`+r.Operation+`"`) })
					if allowed := i < test.groups; sent != allowed || strings.HasPrefix(told, ok) != allowed {
						t.Errorf("%s: allowed %t, sent %t, and the model was told %s", args, allowed, sent, told)
					}
				}
			}
		})
	}
}

func TestWhatTheServiceIsToldOfTheSender(t *testing.T) {
	f := newFixture(t)
	for _, test := range []struct {
		pin        string
		from       int
		args, want string
		told       string
	}{
		{"100", manager, catalogCall, "identity staff-private, catalog staff-private", `"route":"staff-private","role":"manager"}`},
		{"7", 7, catalogCall, "identity staff-private, catalog guest-telegram", `"route":"guest-telegram","role":"guest"}`},
		{"200", auditor, createCall, "identity staff-private", unknown},
		{"gost-7", 7, catalogCall, "catalog ", `"role":"guest"}`},
		{"gost-7", 7, op("identity", ""), "identity ", `"role":"guest"}`},
		{"gost-7", 7, op("client.read", ""), "client.read guest-telegram", `"result":null,`},
		{"", 0, op("plan.create", planFields+`,"clientProfile":`+card(`{"type":"telegram","username":"a"}`)), "plan.create ", ok},
		{"", 0, op("plan.create", planFields+`,"clientProfile":`+card(`{"type":"telegram","username":"a","userId":"8"}`)), "", "only staff may name"},
		{"gost-7", 7, op("plan.create", planFields+`,"clientProfile":`+card()), "", "leave out clientProfile"},
		{"7", 7, op("plan.create", planFields+`,"clientProfile":`+card()), "identity staff-private", "leave out clientProfile"},
		{"100", manager, op("plan.create", planFields+`,"clientProfile":`+card()), "identity staff-private, plan.create staff-private", ok},
	} {
		f.speak(test.pin, message(test.from, 1))
		before := len(f.received())
		wantText(t, f.call(t.Context(), test.args), test.told)
		var sent []string
		for _, request := range f.received()[before:] {
			sent = append(sent, request.Operation+" "+request.Context.Route)
		}
		if got := strings.Join(sent, ", "); got != test.want {
			t.Errorf("with the pin %q, %s sent %q, want %q", test.pin, test.args, got, test.want)
		}
	}
}

func TestTheSender(t *testing.T) {
	f := newFixture(t)
	edit := func(from, to string) func(*tools.Channel) {
		return func(c *tools.Channel) { c.Inputs[1].Raw = strings.Replace(c.Inputs[1].Raw, from, to, 1) }
	}
	const none = ""
	for name, test := range map[string]struct {
		change func(*tools.Channel)
		update string
	}{
		"the highest update":   {func(*tools.Channel) {}, "9"},
		"another turn's row":   {func(c *tools.Channel) { c.Inputs[0].Turn, c.Inputs[0].Blocked = 2, true }, "5"},
		"an earlier session's": {func(c *tools.Channel) { c.Inputs[0].SessionCreated-- }, "5"},
		"a message with no id": {edit(`"message_id":105`, `"message_id":0`), "9"},
		"no open turn":         {func(c *tools.Channel) { c.Turn, c.Inputs[0].Turn = 0, 0 }, none},
		"no pin":               {func(c *tools.Channel) { c.Pin = "" }, none},
		"another's pin":        {func(c *tools.Channel) { c.Pin = "gost-8" }, none},
		"a ledger elsewhere":   {func(c *tools.Channel) { c.Ledger += "/deeper" }, none},
		"a blocked row":        {func(c *tools.Channel) { c.Inputs[1].Blocked = true }, none},
		"an agent's mail":      {func(c *tools.Channel) { c.Inputs[1].Route = "a2a" }, none},
		"another route key":    {func(c *tools.Channel) { c.Inputs[1].RouteKey = "8" }, none},
		"no JSON":              {edit("{", ""), none},
		"no update id":         {edit("update_id", "id"), none},
		"an unsafe id":         {edit(`"message_id":105`, `"message_id":9007199254740992`), none},
		"an id as a string":    {edit(`"id":7`, `"id":"7"`), none},
		"no is_bot":            {edit(`,"is_bot":false`, ""), none},
		"a chat as the sender": {edit(`"text"`, `"sender_chat":{"id":7},"text"`), none},
		"another's chat":       {edit(`"chat":{"id":7`, `"chat":{"id":8`), none},
	} {
		f.speak("gost-7", message(7, 9), message(7, 5))
		test.change(&f.channel)
		got := none
		if told := f.call(t.Context(), op("client.read", "")); strings.HasPrefix(told, ok) {
			got = f.last().Context.UpdateID
		}
		if got != test.update {
			t.Errorf("%s: the update is %q, want %q", name, got, test.update)
		}
	}
}

func TestAResultIsWithheldFromAnotherCaller(t *testing.T) {
	f := newFixture(t)
	for i, change := range []func() error{
		func() error { f.channel.Turn++; return nil },
		func() error { f.channel.Pin = "gost-7"; return nil },
		func() error { f.speak("a2a", message(8, 2)); return nil },
		func() error { return errors.New("the ledger is closed") },
	} {
		for args, want := range map[string]string{catalogCall: refused, createFor(i): unknown} {
			f.speak("a2a", message(7, 1))
			before := len(f.received())
			f.caller.Channel = func(context.Context) (_ tools.Channel, err error) {
				if len(f.received()) > before {
					err = change()
				}
				return f.channel, err
			}
			wantText(t, f.call(t.Context(), args), want, "withheld")
		}
	}
}

func TestOnesOwnCard(t *testing.T) {
	entry := func(kind, username, id string) string {
		if id == "-" {
			return fmt.Sprintf(`{"type":%q,"username":%q}`, kind, username)
		}
		return fmt.Sprintf(`{"type":%q,"userId":%q,"username":%q}`, kind, id, username)
	}
	tg := func(username, id string) string { return entry("telegram", username, id) }
	stored := []string{tg("me", "7"), tg("work", "70"), tg("x", ""), tg("y", "")}
	for name, test := range map[string]struct{ stored, written, want []string }{
		"new, with none":       {nil, []string{entry("max", "m", "-")}, []string{entry("max", "m", ""), tg("", "7")}},
		"new, naming another":  {nil, []string{tg("ann", "8")}, []string{tg("ann", "7")}},
		"new, with two":        {nil, []string{tg("a", "-"), tg("b", "-")}, nil},
		"none is dropped":      {stored, nil, stored},
		"none is added":        {stored, []string{tg("other", "8")}, stored},
		"by id":                {stored, []string{tg("job", "70")}, []string{stored[0], tg("job", "70"), stored[2], stored[3]}},
		"a lone one is theirs": {stored, []string{tg("new", "-")}, append([]string{tg("new", "7")}, stored[1:]...)},
		"two with no id":       {stored, []string{tg("a", "-"), tg("b", "-")}, stored},
		"empty ids, by order":  {stored, []string{tg("a", ""), tg("b", "")}, []string{stored[0], stored[1], tg("a", ""), tg("b", "")}},
		"empty ids, too few":   {stored, []string{tg("a", "")}, stored},
	} {
		f := newFixture(t)
		version := "null"
		if test.stored != nil {
			version, f.cards = "1", []*clientCard{{ID: "c1", Version: 1, Profile: []byte(card(test.stored...)), sender: "7"}}
		}
		f.speak("gost-7", message(7, 1))
		told := f.call(t.Context(), op("client.save", `"version":`+version+`,"profile":`+card(test.written...)))
		if test.want == nil {
			wantText(t, told, refused)
			f.wantRequests(t, 0)
		} else if want := `"messengers":[` + strings.Join(test.want, ",") + `]`; !strings.Contains(f.last().Body, want) {
			t.Errorf("%s: sent %s, want %s", name, f.last().Body, want)
		}
	}

	f := newFixture(t)
	f.speak("gost-7", message(7, 1))
	wantText(t, f.call(t.Context(), op("client.save", `"version":1,"profile":`+card())), refused, "no card")
	f.wantRequests(t, 1)
}

package ostrov_test

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/subgate/subgate/internal/dsh/tickets"
	"github.com/subgate/subgate/internal/rig/testbed"
)

func TestBadCallsAreRefusedUnsent(t *testing.T) {
	f := newFixture(t)
	create := func(params string) string { return `{"operation":"plan.create","params":{` + params + `}}` }
	for args, want := range map[string]string{
		``:                          "must be an object",
		`[]`:                        "must be an object",
		`"catalog"`:                 "must be an object",
		`{"operation":"catalog"}{}`: "must be an object",
		`{"operation":`:             "not valid JSON",
		`null`:                      `must have the field "operation"`,
		`{"Operation":"catalog"}`:   `field "Operation"`,
		`{"operation":5}`:           "operation must be one of",
		`{"operation":"plan.book"}`: "operation must be one of",

		`{"operation":"catalog","requestKey":"vp-1"}`:         `field "requestKey"`,
		`{"operation":"catalog","params":{"id":"1"}}`:         `field "id"`,
		`{"operation":"catalog","params":[]}`:                 "params must be an object",
		`{"operation":"objects","params":{"id":1}}`:           "params.id must be a string",
		`{"operation":"objects","params":{"id":null}}`:        "params.id must be a string",
		`{"operation":"quote"}`:                               `must have the field "kind"`,
		`{"operation":"plan.read","params":{"kind":"group"}}`: `must have the field "id"`,

		quoteCall(`[]`):             "params.plan must be an object",
		quoteCall(`null`):           "params.plan must be an object",
		quoteCall(`{"a":1,"a":2}`):  "duplicate",
		quoteCall(`{"a":"\ud83d"}`): "surrogate",

		create(`"kind":"Group","plan":{},"catalogVersion":1`):             "params.kind must be one of",
		create(`"kind":"group","plan":{},"catalogVersion":"1"`):           "must be an integer",
		create(`"kind":"group","plan":{},"catalogVersion":1.5`):           "must be an integer",
		create(`"kind":"group","plan":{},"catalogVersion":1,"botId":"1"`): `field "botId"`,

		`{"operation":"plan.edit","params":{"kind":"group","id":"p1","plan":{},"catalogVersion":1}}`: `field "documentVersion"`,

		op("staff.list", `"direction":"sales"`):                                                         "params.direction must be one of",
		op("client.list", `"offset":"1"`):                                                               "params.offset must be an integer",
		op("client.read", `"senderId":"8"`):                                                             `field "senderId"`,
		op("client.create", `"profile":{"name":"A"}`):                                                   `params.profile must have the field "phone"`,
		op("client.create", `"profile":`+card(`{"type":"icq","username":""}`)):                          "params.profile.messengers[0].type must be one of",
		op("client.create", `"profile":`+card(`{"type":"max","username":"","userId":8}`)):               "userId must be a string",
		op("client.create", `"profile":`+card(`null`)):                                                  "messengers[0] must be an object",
		op("client.save", `"id":"c1","version":null,"profile":`+card()):                                 "version must be an integer when",
		op("client.assign", `"id":"c1","version":null,"staffId":"s"`):                                   "version must be an integer when",
		create(`"kind":"group","plan":{},"catalogVersion":1,"clientId":"c1","clientProfile":` + card()): "both clientId and clientProfile",
	} {
		wantText(t, f.call(t.Context(), args), refused, want)
	}
	f.wantRequests(t, 0)
}

func TestTheBodyIsCanonical(t *testing.T) {
	f := newFixture(t)
	for _, args := range []string{catalogCall, `{"operation":"catalog","params":null}`, `{"params":{},"operation":"c\u0061talog"}`} {
		wantText(t, f.call(t.Context(), args), ok)
		if got, want := f.last().Body, `{"operation":"catalog","params":{},"schemaVersion":1}`; got != want {
			t.Errorf("%s was sent as %s, want %s", args, got, want)
		}
	}
	for plan, want := range map[string]string{
		`{ "b": [ {"z":1, "a":{"y":null, "x":true}}, 2, 1 ], "a": {}, "B": [] }`: `{"B":[],"a":{},"b":[{"a":{"x":true,"y":null},"z":1},2,1]}`,
		`{"я":0,"10":0,"9":0,"ё":0,"":0}`:                                        `{"":0,"10":0,"9":0,"я":0,"ё":0}`,

		`{"s":"\u0431аня \ud83c\udf32 \u003cb>&\/ \u2028 e\u0301"}`: "{\"s\":\"баня 🌲 <b>&/ \u2028 e\u0301\"}",
		`{"s":"\u000a\t\"\\\u0000"}`:                                `{"s":"\n\t\"\\\u0000"}`,

		`{"n":[2.50,3.0,1E3,0.0,-0.10,1e-7,100.0]}`:                              `{"n":[2.5,3,1000,0,-0.1,1e-7,100]}`,
		`{"n":[9007199254740993,1000000000000000000000,0.10000000000000000001]}`: `{"n":[9007199254740993,1000000000000000000000,0.10000000000000000001]}`,
		`{"n":[1e400,1e-400,9007199254740993.0]}`:                                `{"n":[1e400,1e-400,9007199254740993.0]}`,
	} {
		wantText(t, f.call(t.Context(), quoteCall(plan)), ok)
		if got := string(f.last().Params.Plan); got != want {
			t.Errorf("%s\nwas sent as %s\nwant        %s", plan, got, want)
		}
	}
}

func TestAnyPlanArrivesWholeUnderOneKeyHoweverItIsSpelled(t *testing.T) {
	testbed.Must(t, errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.nofailfile", "true")))
	var value *rapid.Generator[any]
	object := rapid.MapOfN(rapid.String(), rapid.Deferred(func() *rapid.Generator[any] { return value }), 0, 3)
	value = rapid.OneOf(rapid.String().AsAny(), rapid.Float64().AsAny(), rapid.Bool().AsAny(), object.AsAny())

	f := newFixture(t)
	rapid.Check(t, func(t *rapid.T) {
		plan := object.Draw(t, "plan")
		call := map[string]any{"operation": "plan.create", "params": map[string]any{"kind": "group", "catalogVersion": 1, "plan": plan}}
		escaped, _ := json.MarshalIndent(call, "", "\t")
		f.call(t.Context(), string(escaped))
		first := f.last()
		var arrived map[string]any
		if err := json.Unmarshal(first.Params.Plan, &arrived); err != nil || !cmp.Equal(arrived, plan) {
			t.Fatalf("the plan arrived as %s (%v)", first.Params.Plan, err)
		}

		told := f.call(t.Context(), fmt.Sprintf(`{"params":{"plan":%s,"kind":"group","catalogVersion":1.0},"operation":"plan.create"}`, first.Params.Plan))
		if second := f.last(); !strings.HasPrefix(told, ok) || second.Body != first.Body {
			t.Fatalf("the same write was sent as %s and as %s: %s", first.Body, second.Body, told)
		}
	})
}

func TestRequestKeys(t *testing.T) {
	f := newFixture(t)
	f.call(t.Context(), createCall)
	const params = `{"catalogVersion":7,"kind":"group","plan":{"guests":12}}`
	key := f.wantKey(t, `{"botId":"123456","guest":false,"operation":"plan.create","params":`+params+
		`,"session":{"createdAt":1700000000000,"id":"main"},"telegramUpdate":null}`)
	if got, want := f.last().Body, `{"operation":"plan.create","params":`+params+`,"requestKey":"`+key+`","schemaVersion":1}`; got != want {
		t.Errorf("sent %s\nwant %s", got, want)
	}

	config := f.config()
	config["botId"], config["baseUrl"] = 77, f.URL+"/"
	f.connect(t, config)
	f.caller.Session.ID, f.caller.Session.CreatedAt, f.caller.Guest = "telegram-gost-я", 5, &tickets.Guest{}
	f.call(t.Context(), createCall)
	key = f.wantKey(t, `{"botId":"77","guest":true,"operation":"plan.create","params":`+params+
		`,"session":{"createdAt":5,"id":"telegram-gost-я"},"telegramUpdate":null}`)
	if got := f.last().RequestKey; got != key {
		t.Errorf("a guest's write has the key %s, want %s", got, key)
	}
}

func TestTheSigningKeyIsReadAtEachCall(t *testing.T) {
	f := newFixture(t)
	utf16 := "\xff\xfe" + strings.Join(strings.Split(signingKey+"\r\n", ""), "\x00") + "\x00"
	for _, saved := range []string{signingKey, signingKey + "\r\n", "\n \t" + signingKey + " \n\n", "\ufeff" + signingKey, utf16} {
		writeFile(t, f.keyFile, saved)
		wantText(t, f.call(t.Context(), catalogCall), ok)
	}

	rotated := "\x80\x00 any \"bytes\"\n" + signingKey
	f.setKey(rotated)
	wantText(t, f.call(t.Context(), catalogCall), refused, "403", "bad signature")
	writeFile(t, f.keyFile, rotated)
	wantText(t, f.call(t.Context(), catalogCall), ok)

	sent := len(f.received())
	writeFile(t, f.keyFile, signingKey[:31]+" \n")
	wantText(t, f.call(t.Context(), catalogCall), refused, "keyFile")
	testbed.Must(t, os.Remove(f.keyFile))
	told := f.call(t.Context(), catalogCall)
	wantText(t, told, refused, "keyFile")
	f.wantRequests(t, sent)
	wantText(t, f.log.String(), "a key of 31 bytes", "no such file")
	if strings.Contains(f.log.String(), signingKey[:31]) || strings.Contains(told, f.keyFile) {
		t.Errorf("the key is in the log, or its path in the answer:\n%s%s", f.log, told)
	}
}

func BenchmarkWrite(b *testing.B) {
	for _, rooms := range []int{1, 400, 4000} {
		plan := `{"rooms":[` + strings.Repeat(`{"price":4200.50,"name":"Дом у озера","nights":3},`, rooms) + `{}]}`
		args := strings.Replace(createCall, `{"guests":12}`, plan, 1)
		b.Run(fmt.Sprint(len(args), "B"), func(b *testing.B) {
			f := newFixture(b)
			for b.Loop() {
				wantText(b, f.call(b.Context(), args), ok)
			}
		})
	}
}

package ostrov_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/subgate/subgate/internal/rig/testbed"
)

func createFor(guests int) string { return strings.Replace(createCall, "12", fmt.Sprint(guests), 1) }

// The fixture has the first release's marker, a record of schema 1, and two of dsh-tool-bridge's.
func TestAStoredStoreKeepsItsKeys(t *testing.T) {
	f := newFixture(t)
	testbed.Must(t, os.CopyFS(f.keyDir, os.DirFS("testdata/store")))
	marker := strings.NewReplacer("$STORE", f.keyDir, "$WORKSPACE", f.workspace).Replace(readFile(t, "testdata/store/marker.json"))
	writeFile(t, f.storeMarker(), marker)
	writeFile(t, f.workspaceMarker(), marker)

	for _, pin := range []string{"", "gost-7"} {
		f.channel.Pin = pin
		wantText(t, f.call(t.Context(), createCall), ok)
		wantText(t, f.last().RequestKey, "vp-b1f1981e95d126518ec4b79e8e6eb87ad6f59c07bec21d1a")
	}

	f.speak("7", message(7, 99))
	for guests, want := range map[int]string{
		1: "vp-0791a481c3c6957d008dcb40f023e7689816aa54d6fff54e 11 21",
		2: "vp-3a3ab6201bcadf75945d397af5faa56162b9fa484f8cb966 12 22",
		3: "vp-abababababababababababababababababababababababab  ",
	} {
		wantText(t, f.call(t.Context(), createFor(guests)), ok)
		sent := f.last()
		if got := sent.RequestKey + " " + sent.Context.UpdateID + " " + sent.Context.MessageID; got != want {
			t.Errorf("write %d was repeated as %q, want %q", guests, got, want)
		}
	}
}

func TestAWriteWithASenderIsRecordedBeforeItIsSent(t *testing.T) {
	f := newFixture(t)
	f.speak("gost-7", message(7, 11))
	wantText(t, f.call(t.Context(), createCall), ok)
	key := f.wantKey(t, `{"botId":"123456","guest":true,"operation":"plan.create","params":{"catalogVersion":7,"kind":"group","plan":{"guests":12}},`+
		`"session":{"createdAt":1700000000000,"id":"main"},"telegramUpdate":{"chat":7,"chatType":"private","sender":7}}`)
	wantText(t, f.last().Body, `{"context":{"botId":"123456","chatId":"7","chatType":"private","isBot":false,"messageId":"111",`+
		`"route":"guest-telegram","senderId":"7","updateId":"11"},`, key)

	records, _ := filepath.Glob(filepath.Join(f.keyDir, "[0-9a-f]*"))
	if len(records) != 1 {
		t.Fatalf("the store has the records %q, want one", records)
	}
	record := readFile(t, records[0])
	wantText(t, record, `{"schema":1,`, key)
	for _, damaged := range []string{"", "{}", record[:len(record)/2], strings.Replace(record, `"schema":1`, `"schema":2`, 1), strings.ReplaceAll(record, `"id":7`, `"id":8`)} {
		writeFile(t, records[0], damaged)
		wantText(t, f.call(t.Context(), createCall), recovery)
	}
	f.wantRequests(t, 1)
}

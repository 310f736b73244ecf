package notify

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/rig/testbed"
)

// owner is a home with an alert command that notes its argument, and fails while the file "offline" exists.
type owner struct {
	Options
	t *testing.T
}

func newOwner(t *testing.T) *owner {
	home := t.TempDir()
	o := &owner{Options{Home: home, Command: filepath.Join(home, "alert"), Log: slog.New(slog.NewTextHandler(t.Output(), nil))}, t}
	o.write("alert", "#!/bin/sh\ncd \"$(dirname \"$0\")\" && [ ! -e offline ] && printf '%s\\0' \"$1\" >>alerts\n")
	return o
}

func (o *owner) write(name, content string) {
	testbed.Must(o.t, os.WriteFile(filepath.Join(o.Home, name), []byte(content), 0o700))
}

func (o *owner) start() *Notifier {
	n := New(o.Options)
	o.t.Cleanup(n.Close)
	return n
}

// after lets time pass, and returns the alerts that have come since the last look, without their prefix.
func (o *owner) after(d time.Duration) (alerts []string) {
	time.Sleep(d)
	synctest.Wait()
	path := filepath.Join(o.Home, "alerts")
	data, _ := os.ReadFile(path)
	_ = os.Remove(path)
	for alert := range strings.FieldsFuncSeq(string(data), func(r rune) bool { return r == 0 }) {
		text, named := strings.CutPrefix(alert, "subgate: "+agent()+": ")
		if !named {
			o.t.Errorf("the alert %q doesn't name the agent", alert)
		}
		alerts = append(alerts, text)
	}
	return alerts
}

func (o *owner) expect(d time.Duration, want ...string) {
	o.t.Helper()
	if diff := cmp.Diff(want, o.after(d)); diff != "" {
		o.t.Errorf("alerts (-want +got):\n%s", diff)
	}
}

var held = Alert{Cause: "held", Text: "Held."}

func TestOneCauseGivesOneAlertUntilItEndsOrADayPasses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOwner(t)
		n := o.start()
		for i := range 160 {
			id := fmt.Sprint(i % 80)
			n.Alert(Alert{Cause: "held", Text: "Held.", Advice: "Wait.", Session: Session{id, "A\n" + id}, Detail: "water\nplants\x1b"})
		}
		var want strings.Builder
		for i := range maxNamedSessions {
			fmt.Fprintf(&want, "Session \"A\\n%d\" (%[1]d): water; plants \n", i)
		}
		o.expect(gatherTime, "Held.\n"+want.String()+"And 75 more; `subgate agenda` lists them.\nWait.")
		n.Alert(held)
		o.expect(time.Hour)

		n.Close()
		n = o.start()
		n.Alert(held)
		o.expect(repeatAfter)
		n.Alert(held)
		o.expect(gatherTime, "Held.")

		n.Resolve("held", "It goes on.")
		n.Resolve("held", "It goes on.")
		n.Resolve("never told", "It goes on.")
		o.expect(0, "It goes on.")
		n.Alert(held)
		n.Resolve("held", "Over before it was told.")
		o.expect(gatherTime)
		n.Alert(held)
		n.Close()
		o.expect(0, "Held.")
	})
}

func TestTwoProcessesOnOneHomeAlertOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOwner(t)
		first, second := o.start(), o.start()
		first.Alert(held)
		o.expect(gatherTime, "Held.")
		second.Alert(held)
		o.expect(gatherTime)
	})
}

func TestAFailedAlertIsTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOwner(t)
		o.write("offline", "")
		n := o.start()
		n.Alert(Alert{Text: "Failed for good."})
		n.Alert(held)
		o.expect(10 * time.Minute)
		n.Alert(held)
		testbed.Must(t, os.Remove(filepath.Join(o.Home, "offline")))
		o.expect(lastRetry, "Failed for good.", "Held.")
	})
}

func TestAFailedAlertOutlivesARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOwner(t)
		o.write("offline", "")
		n := o.start()
		n.Alert(Alert{Text: "Loosened.", Advice: "Look."})
		o.expect(time.Second)
		n.Close()
		testbed.Must(t, os.Remove(filepath.Join(o.Home, "offline")))
		n = o.start()
		o.expect(0, "Loosened.\nLook.")
		n.Close()
		o.start()
		o.expect(lastRetry)
	})
}

func TestSessionsThatFailAlikeShareAlerts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOwner(t)
		n := o.start()
		fail := func(id int) {
			n.Alert(Alert{Cause: fmt.Sprint("failed ", id), Text: "Failed.", Session: Session{ID: fmt.Sprint(id)}})
		}
		fail(0)
		fail(1)
		fail(2)
		n.Resolve("failed 1", "")
		o.expect(gatherTime, "Failed.\nSession 0\nSession 2")
		for id := range 2 * maxQueued {
			fail(id)
			o.expect(echoTime / (4 * maxQueued))
		}
		o.expect(echoTime, "Failed.\nSession 1\nSession 3\nSession 4\nSession 5\nSession 6\nAnd 193 more; `subgate agenda` lists them.")
		fail(150)
		o.expect(time.Hour)
	})
}

func TestEachVersionOfTheRecordOpens(t *testing.T) {
	// The fake clock starts at midnight UTC on 2000-01-01.
	for version, want := range map[int][]string{1: {"Long ago."}, 2: {"The policy was loosened.", "Long ago."}} {
		synctest.Test(t, func(t *testing.T) {
			o := newOwner(t)
			fixture, err := os.ReadFile(fmt.Sprintf("testdata/version%d.json", version))
			testbed.Must(t, err)
			o.write(recordName, string(fixture))
			// The second start reads what the first one wrote.
			for _, want := range [][]string{want, nil} {
				n := o.start()
				n.Alert(Alert{Cause: "streak s1", Text: "Recent."})
				n.Alert(Alert{Cause: "day s2", Text: "Long ago."})
				o.expect(gatherTime, want...)
				n.Close()
			}
		})
	}
}

func TestADamagedRecordSilencesNothing(t *testing.T) {
	for _, content := range []string{"", "{", "[]", "null", `{"version":3,"sent":{"held":"2000-01-01T00:00:00Z"}}`, `{"held":"2100-01-01T00:00:00Z"}`} {
		synctest.Test(t, func(t *testing.T) {
			o := newOwner(t)
			o.write(recordName, content)
			o.start().Alert(held)
			o.expect(gatherTime, "Held.")
		})
	}
}

func TestTheGatewaysStatesAreToldOnceEach(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOwner(t)
		var status atomic.Pointer[agentstream.Status]
		go o.start().WatchGateway(t.Context(), func(context.Context) (agentstream.Status, error) {
			if now := status.Load(); now != nil {
				return *now, nil
			}
			return agentstream.Status{}, os.ErrDeadlineExceeded
		})
		reserve := &agentstream.Status{Spending: agentstream.Spending{Holds: []agentstream.Hold{{Reason: agentstream.HoldReserve, Message: "until 18:00"}}}}
		for i, step := range []struct {
			status *agentstream.Status
			want   string
		}{
			{&agentstream.Status{Spending: agentstream.Spending{Holds: []agentstream.Hold{{Reason: agentstream.HoldPaused}}}}, ""},
			{reserve, "reserve: until 18:00."},
			{nil, ""},
			{reserve, ""},
			{&agentstream.Status{Spending: agentstream.Spending{ExtraUsage: agentstream.ExtraUsage{InUse: true}}}, "extra usage has started"},
			{&agentstream.Status{Credential: agentstream.CredentialStatus{State: agentstream.CredentialRejected, Problem: "revoked"}}, "can't answer: revoked"},
			{reserve, "reserve: until 18:00."},
		} {
			status.Store(step.status)
			if got := o.after(time.Minute + time.Second); len(got) != min(len(step.want), 1) || !strings.Contains(strings.Join(got, ""), step.want) {
				t.Errorf("step %d gave the alerts %q, want %q", i, got, step.want)
			}
		}
		if notices, _ := os.ReadDir(o.Folder()); len(notices) != 4 {
			t.Errorf("there are %d notices, want 4", len(notices))
		}
	})
}

func TestNoticesAreFilesAndOnlyTheDefaultFolderIsCleared(t *testing.T) {
	for folder, want := range map[string]int{"": 1, t.TempDir(): 2} {
		synctest.Test(t, func(t *testing.T) {
			o := newOwner(t)
			o.NoticeDir = folder
			n := o.start()
			n.Notice("held", Session{}, "Old.")
			time.Sleep(noticeLife + time.Hour)
			path := n.Notice("held", Session{"../s", "Plants"}, "New.")
			text, err := os.ReadFile(path)
			if wantText := "Agent " + agent() + ". Session \"Plants\" (../s).\nNew.\n"; err != nil || string(text) != wantText {
				t.Errorf("the notice is %q, %v; want %q", text, err, wantText)
			}
			if notices, _ := os.ReadDir(o.Folder()); len(notices) != want {
				t.Errorf("%s has %d notices, want %d", o.Folder(), len(notices), want)
			}
		})
	}
}

func TestWhatCannotWorkIsNamed(t *testing.T) {
	o := newOwner(t)
	testbed.Must(t, Check(o.Options))
	o.NoticeDir, o.Command = filepath.Join(o.Command, "notices"), o.Command+" --flag"
	if err := fmt.Sprint(Check(o.Options)); !strings.Contains(err, "notices can't be written") || !strings.Contains(err, "command can't be run") {
		t.Errorf("Check said %q", err)
	}
	if where := o.start().Notice("held", Session{}, "Text."); !strings.HasPrefix(where, "DSH's log only") {
		t.Errorf("the notice is said to be in %q", where)
	}
	for name, script := range map[string]string{"crlf": "#!/bin/sh\r\ntrue\r\n", "bom": "\ufeff#!/bin/sh\ntrue\n"} {
		o.write(name, script)
		if err := fmt.Sprint(Send(filepath.Join(o.Home, name), "Text.")); !strings.Contains(err, "Unix line ends") {
			t.Errorf("a script with a %s failed with %q", name, err)
		}
	}
}

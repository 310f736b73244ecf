package dsh_test

import (
	"strings"
	"syscall"
	"testing"

	"github.com/subgate/subgate/internal/dsh/dshtest"
	"github.com/subgate/subgate/internal/dsh/host"
	"github.com/subgate/subgate/internal/rig/testbed"
)

func TestBridgeStartsWithDSHOnAnyProvider(t *testing.T) {
	t.Parallel()
	d := dshtest.Start(t, dshtest.Options{
		Config: map[string]any{"serverName": "tools", "domains": []string{"goal"}},
		Env:    []string{"AGENT_LIMITS_DIR=/nowhere/limits"},
		Model: func(request dshtest.Request) dshtest.Answer {
			if last := request.Messages[len(request.Messages)-1]; last.Source["kind"] == "tool" {
				return dshtest.Answer{Text: "listed"}
			}
			return dshtest.Answer{Tool: "schedule_list"}
		},
	})
	d.WaitOutput(`"bridge starting".* dsh="` + host.TestedVersion + ` \(tested\)"`)
	d.WaitOutput(`key=serverName value=tools origin=configured`)
	d.WaitOutput(`key=hands value=platform origin=default`)
	d.WaitOutput(`key=limitsDir value=/nowhere/limits origin=AGENT_LIMITS_DIR`)
	d.WaitOutput(`unknown profile key.* key=domains`)

	session := d.NewSession("first")
	turn := session.Prompt("What is scheduled?")
	if calls := turn.Calls(); len(calls) != 1 || calls[0].IsError || turn.Text() != "listed" {
		t.Errorf("the turn made the calls %+v and said %q; want the schedule package mounted", calls, turn.Text())
	}

	first := d.BridgePID()
	d.Restart()
	session.Resume()
	session.Send("And now?")
	if got := session.Wait("turn/end").Text(); got != "listed" || d.BridgePID() == first {
		t.Errorf("after a restart the turn said %q, with bridge process %d as before", got, first)
	}
	d.KillBridge()
	if strings.Contains(d.Output(), "another build") {
		t.Error("a fresh install was taken for a stale one")
	}
}

func TestAStoppedBridgeIsReplaced(t *testing.T) {
	t.Parallel()
	d := dshtest.Start(t, dshtest.Options{})
	stopped := d.BridgePID()
	testbed.Must(t, syscall.Kill(stopped, syscall.SIGSTOP))
	d.WaitOutput(`(?s)the bridge process has not answered for 20 s.*"bridge starting"`)
	if d.BridgePID() == stopped || syscall.Kill(stopped, 0) == nil {
		t.Errorf("process %d was not replaced", stopped)
	}
}

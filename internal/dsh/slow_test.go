//go:build slow

package dsh_test

import (
	"testing"
	"time"

	"github.com/subgate/subgate/internal/rig/scripted"
)

// Several HTTP clients give up after five minutes of silence.
func TestSlowCallTakesOverFiveMinutes(t *testing.T) {
	r := startRig(t)
	session := r.NewSession("patient")
	r.startHolding(session, scripted.Say("Worth the wait."))
	time.Sleep(310 * time.Second)
	r.release()
	turn := session.Wait("turn/end")
	expectAnswer(t, turn, "Worth the wait.")
	expectCalls(t, turn, "hold")
	expectInOrder(t, transcript(r.lastCall()), "tool_result: released")
}

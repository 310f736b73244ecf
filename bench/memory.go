package main

import (
	"fmt"
	"time"

	"github.com/subgate/subgate/agentstream"
)

// Unless -real-idle is given, the gateway's idle time is cut to shortIdle, and shortWait stands for realWait.
const (
	realWait  = 10 * time.Minute
	shortIdle = 2 * time.Second
	shortWait = 2 * shortIdle
	// trimTime is ample for an idle gateway to give its memory back.
	trimTime = 1500 * time.Millisecond
)

func (b *bench) memoryTable() table {
	t := table{name: "memory", columns: []string{"Memory (PSS), MiB", "subgate and its engines", "The gateway alone", "The SDK and its engines"}}
	for _, c := range []struct {
		name          string
		conversations int
		idle          bool
	}{
		{"No conversation", 0, false},
		{"8 conversations, just answered", 8, false},
		{"8 conversations, idle for ten minutes", 8, true},
		{"100 conversations, idle for ten minutes", 100, true},
	} {
		t.rows = append(t.rows, row{c.name, func(h *harness) []string { return b.weigh(h, c.conversations, c.idle) }})
	}
	return t
}

// weigh runs the two servers one after the other, since engines that run together share pages.
func (b *bench) weigh(h *harness, conversations int, idle bool) []string {
	var env []string
	wait := trimTime
	switch {
	case idle && b.realIdle:
		wait = realWait
	case idle:
		env, wait = []string{"GATEWAY_LIVE_IDLE=" + shortIdle.String()}, shortWait
	}
	stage := b.newStage(h, env...)
	all, own := stage.weighOne(overHTTP{stage}, conversations, wait)
	h.check(stage.Stop())
	cells := []string{fmt.Sprintf("%.0f", all), fmt.Sprintf("%.0f", own), ""}
	// The SDK has no limit on live engines but the one that its caller writes.
	if conversations <= 8 {
		theirs, _ := stage.weighOne(stage.startWarmSDK(), conversations, trimTime)
		cells[2] = fmt.Sprintf("%.0f", theirs)
	}
	return cells
}

func (s *stage) weighOne(server server, conversations int, wait time.Duration) (all, own float64) {
	for range conversations {
		s.Model.Play(scenario{}.script())
		request := scenario{}.opening()
		request.Messages = append(request.Messages, agentstream.UserText(prose(questionBytes)))
		_, err := server.send(s.ctx, request, func() {})
		s.h.check(err)
	}
	select {
	case <-time.After(wait):
	case <-s.ctx.Done():
	}
	awaitQuiet(s.h)
	own = proportional(server.PID())
	all = own
	for _, engine := range descendants(s.h, server.PID()) {
		all += proportional(engine.PID)
	}
	return all, own
}

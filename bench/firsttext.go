package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/rig/trial"
)

func (b *bench) firstTextTable() table {
	t := table{name: "first-text", columns: []string{
		"Time to first text, ms", "subgate", "SDK", "Cold SDK", "Floor", "Sooner than the SDK", "Than the cold SDK", "Gateway's peak, MiB",
	}}
	for _, s := range scenarios {
		t.rows = append(t.rows, row{name: s.name, measure: func(h *harness) []string { return b.compare(h, s) }})
	}
	return t
}

func (b *bench) compare(h *harness, s scenario) []string {
	stage := b.newStage(h)
	attempt := stage.newAttempt(s)
	ours, warm, cold, floor := &series{contender: overHTTP{stage}}, &series{contender: stage.startWarmSDK()}, &series{}, &series{}
	all := []*series{ours, warm}
	if s.viaAsk {
		ours.contender = overAsk{stage}
	}
	// The cold SDK and the floor keep nothing over a restart.
	if !s.restart {
		cold.contender = stage.startColdSDK()
		if all = append(all, cold); s.atOnce == 0 {
			all = append(all, floor)
		}
	}
	samples := b.samples
	if s.main {
		samples += b.samples + 1
	}
	// The first sample shows each server what kind of spare to keep.
	for _, series := range all[:2] {
		attempt.sample(series)
		series.times = nil
	}
	// The contenders take turns, so that a slow spell of the machine falls on all of them.
	for range samples {
		for _, series := range all {
			attempt.sample(series)
		}
	}

	peak := peakMemory(h, stage.PID())
	sooner := func(other *series) string { return other.format("%.2fx", median(ours.times)) }
	return []string{
		ours.format("%.1f", 1), warm.format("%.1f", 1), cold.format("%.1f", 1), floor.format("%.1f", 1), sooner(warm), sooner(cold), fmt.Sprintf("%.0f", peak),
	}
}

// series is one contender's samples. With no contender, it is the floor's.
type series struct {
	contender    contender
	conversation *agentstream.Request
	times        []float64
}

// format gives the median as a multiple of unit, and nothing for a contender that sat out.
func (s *series) format(format string, unit float64) string {
	if len(s.times) == 0 {
		return ""
	}
	return fmt.Sprintf(format, median(s.times)/unit)
}

// attempt plays one scenario.
type attempt struct {
	*stage
	scenario
	host   *trial.Host
	tools  []agentstream.Tool
	result string
	floor  *floor
}

func (s *stage) newAttempt(scenario scenario) *attempt {
	t := &attempt{stage: s, scenario: scenario, tools: scenario.catalog(), result: prose(scenario.resultBytes)}
	t.host = s.startHost(func(agentstream.Invocation) string { return t.result })
	s.h.Cleanup(t.stopFloor)
	return t
}

// startHost starts a host whose tools give text.
func (s *stage) startHost(result func(agentstream.Invocation) string) *trial.Host {
	host, err := trial.StartHost(func(_ context.Context, call agentstream.Invocation) agentstream.Reply {
		return agentstream.Reply{OK: true, MCPContent: []agentstream.MCPBlock{{Type: agentstream.BlockText, Text: result(call)}}}
	})
	s.h.check(err)
	s.h.Cleanup(host.Close)
	return host
}

func (t *attempt) stopFloor() {
	if t.floor != nil {
		t.floor.stop()
	}
}

func (t *attempt) sample(s *series) {
	if s.conversation == nil || !t.oneConversation {
		t.open(s)
	}
	requests := []*agentstream.Request{s.conversation}
	for len(requests) < t.atOnce {
		requests = append(requests, t.opening())
	}
	for _, request := range requests {
		request.Messages = append(request.Messages, t.question(t.h))
	}
	if t.restart {
		s.contender.(server).restart()
	}
	t.Model.Play(t.script())
	t.settle()

	times := make([]float64, len(requests))
	t.h.each(len(requests), func(h *harness, i int) { times[i] = t.time(h, s, requests[i]) })
	s.times = append(s.times, median(times))
}

// open starts a conversation, up to the timed question.
func (t *attempt) open(s *series) {
	if s.contender == nil || s.contender == contender(t.floor) {
		t.stopFloor()
		var err error
		t.floor, err = t.parkFloor(t.noBuiltinTools, t.result)
		t.h.check(err)
		s.contender = t.floor
	}
	s.conversation = t.opening()
	for range t.warmUp {
		t.Model.Play(t.script()) // This also frees the last call's body.
		s.conversation.Messages = append(s.conversation.Messages, agentstream.UserText(prose(questionBytes)))
		t.time(t.h, s, s.conversation)
	}
}

// time sends a request, adds the answer to it, and returns the milliseconds that count.
func (t *attempt) time(h *harness, s *series, request *agentstream.Request) float64 {
	if len(t.tools) > 0 {
		request.Bridge = t.host.Bridge("dsh", t.tools...)
	}
	var took time.Duration
	started := time.Now()
	answer, err := s.contender.send(t.ctx, request, func() {
		if took == 0 || t.answerBytes > 0 {
			took = time.Since(started)
		}
	})
	// The model may open with a blank block, and a contender that counted it as text would be quick for the wrong reason.
	if h.check(err); answer == "" || answer[0] == '\n' {
		h.Fatalf("the answer doesn't start with text: %.20q", answer)
	}
	request.Messages = append(request.Messages, agentstream.AssistantText(answer))
	// A contender that lost the history would be quick for the wrong reason.
	if sent := len(t.Model.LastCall().Body); t.restart && sent < len(request.Messages)*questionBytes {
		h.Fatalf("the model got only %d bytes of %d messages", sent, len(request.Messages))
	}
	return took.Seconds() * 1000
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

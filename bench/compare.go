package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/procfs"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/rig/trial"
)

// trimTime is ample for an idle gateway to give its memory back.
const trimTime = 1500 * time.Millisecond

func (b *bench) compare() error {
	fmt.Println("| Time to first text, ms | subgate | Baseline | Floor | Faster than the baseline | Over the floor | Gateway's peak, MiB |")
	fmt.Println("|---|--:|--:|--:|--:|--:|--:|")
	for _, s := range scenarios {
		if b.only.MatchString(s.name) {
			if err := b.compareOne(s); err != nil {
				return fmt.Errorf("%s: %w", s.name, err)
			}
		}
	}
	return nil
}

func (b *bench) compareOne(s scenario) (err error) {
	stage, baseline, err := b.newContest(s)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, baseline.stop(), stage.Close()) }()

	attempt := b.newAttempt(s, stage)
	defer attempt.close()
	ours, theirs, bare := &series{contender: overHTTP{stage.Client}}, &series{contender: baseline}, &series{}
	all := []*series{ours, theirs, bare}
	if s.viaAsk {
		ours.contender = overAsk{stage}
	}
	if s.atOnce > 0 {
		all = all[:2]
	}
	// The contenders take turns, so that a slow spell of the machine falls on all of them.
	for range b.samples {
		for _, series := range all {
			if err := attempt.sample(series); err != nil {
				return err
			}
		}
	}

	_, peak, err := memory(stage.PID())
	floor, over := "", ""
	if s.atOnce == 0 {
		floor, over = fmt.Sprintf("%.1f", median(bare.times)), fmt.Sprintf("%+.1f", median(ours.times)-median(bare.times))
	}
	fmt.Printf("| %s | %.1f | %.1f | %s | %.1fx | %s | %.0f |\n",
		s.name, median(ours.times), median(theirs.times), floor, median(theirs.times)/median(ours.times), over, peak)
	return err
}

// attempt plays one scenario.
type attempt struct {
	*bench
	scenario
	stage  stage
	host   *trial.Host
	tools  []agentstream.Tool
	result string
	floor  *floor
}

// series is one contender's samples. With no contender, it is the floor's.
type series struct {
	contender    contender
	conversation *agentstream.Request
	times        []float64
}

func (b *bench) newAttempt(s scenario, stage stage) *attempt {
	t := &attempt{bench: b, scenario: s, stage: stage, tools: s.catalog(), result: prose(s.resultBytes)}
	t.host = trial.NewHost(func(context.Context, agentstream.Invocation) agentstream.Reply {
		return agentstream.Reply{OK: true, MCPContent: []agentstream.MCPBlock{{Type: agentstream.BlockText, Text: t.result}}}
	})
	return t
}

func (t *attempt) close() {
	t.host.Close()
	if t.floor != nil {
		t.floor.stop()
	}
}

func (t *attempt) sample(s *series) (err error) {
	t.stage.Model.Play(t.script())
	if s.conversation == nil || !t.oneConversation {
		if err := t.open(s); err != nil {
			return err
		}
	}
	requests := []*agentstream.Request{s.conversation}
	for len(requests) < t.atOnce {
		requests = append(requests, t.opening())
	}
	for _, request := range requests {
		question, err := t.question()
		if err != nil {
			return err
		}
		request.Messages = append(request.Messages, question)
	}
	if err := t.stage.settle(t.ctx); err != nil {
		return err
	}

	times, errs := make([]float64, len(requests)), make([]error, len(requests))
	var sends sync.WaitGroup
	for i, request := range requests {
		sends.Go(func() { times[i], errs[i] = t.time(s, request) })
	}
	sends.Wait()
	s.times = append(s.times, median(times))
	return errors.Join(errs...)
}

// open starts a conversation, up to the timed question.
func (t *attempt) open(s *series) (err error) {
	if s.contender == nil || s.contender == contender(t.floor) {
		if t.floor != nil {
			t.floor.stop()
		}
		if t.floor, err = t.parkFloor(t.stage, t.lean, t.result); err != nil {
			return err
		}
		s.contender = t.floor
	}
	s.conversation = t.opening()
	for range t.warmUp {
		s.conversation.Messages = append(s.conversation.Messages, agentstream.UserText(prose(questionBytes)))
		if _, err := t.time(s, s.conversation); err != nil {
			return err
		}
	}
	return nil
}

// time sends a request, adds the answer to it, and returns the milliseconds that count.
func (t *attempt) time(s *series, request *agentstream.Request) (float64, error) {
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
	if err == nil && answer == "" {
		err = errors.New("the answer has no text")
	}
	request.Messages = append(request.Messages, agentstream.AssistantText(answer))
	return milliseconds(took), err
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// memory returns a process's resident memory in MiB, now and at its peak.
func memory(pid int) (now, peak float64, err error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return 0, 0, err
	}
	status, err := process.NewStatus()
	return float64(status.VmRSS) / (1 << 20), float64(status.VmHWM) / (1 << 20), err
}

package main

import (
	"crypto/rand"
	_ "embed"
	"fmt"
	"strings"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/dshtest"
	"github.com/subgate/subgate/internal/rig/scripted"
)

//go:embed dsh-plugin.mjs
var dshPlugin string

// dshScenarios are all follow-ups. Their tools come on top of DSH's own.
var dshScenarios = []scenario{
	{name: "2nd turn"},
	{name: "400th turn", exchanges: 398, oneConversation: true},
	{name: "200 tools", tools: 172, oneConversation: true},
	{name: "3 MB image", imageSide: 1000},
	{name: "A bridged call", tools: 1, resultBytes: 100, oneConversation: true},
}

func (b *bench) dshTable() table {
	t := table{name: "dsh", columns: []string{"In DSH, from a prompt to first text, ms", "On subgate", "DSH's own", "The engine's own", "Added", "Bridge's peak, MiB"}}
	for _, s := range dshScenarios {
		t.rows = append(t.rows, row{s.name, func(h *harness) []string { return b.compareInDSH(h, s) }})
	}
	return t
}

func (b *bench) compareInDSH(h *harness, s scenario) []string {
	stage := b.newStage(h)
	stage.Model.Play(s.script())
	dsh := stage.startDSH(nil)
	dsh.Eval(`ctx.get('bench').setUp(arg)`, object{
		"tools": s.catalog(), "result": prose(s.resultBytes), "timed": timed, "deltaBytes": deltaBytes,
		"answer": prose(answerBytes),
	}, nil)

	var ours, own []float64
	var through, inside *dshtest.Session
	for range b.samples {
		if through == nil || !s.oneConversation {
			through, inside = openSession(dsh, s, "subgate"), openSession(dsh, s, "instant")
		}
		for session, times := range map[*dshtest.Session]*[]float64{through: &ours, inside: &own} {
			question := s.question(h)
			stage.settle()
			*times = append(*times, prompt(session, question))
		}
	}

	bare := stage.timeEngineAlone(s)
	peak := peakMemory(h, dsh.BridgePID())
	return strings.Fields(fmt.Sprintf("%.1f %.1f %.1f %+.1f %.0f", median(ours), median(own), bare, median(ours)-median(own)-bare, peak))
}

func openSession(dsh *dshtest.DSH, s scenario, provider string) *dshtest.Session {
	session := dsh.NewSessionOn(rand.Text(), provider, agentstream.DefaultModel)
	for range s.exchanges + 1 {
		prompt(session, agentstream.UserText(prose(questionBytes)))
	}
	return session
}

// prompt returns the milliseconds to the first text of the answer.
func prompt(session *dshtest.Session, question agentstream.Message) (took float64) {
	session.Eval(`return ctx.get('bench').time(agent, message, arg)`, question.Content, &took)
	return took
}

// timeEngineAlone plays the scenario on the floor, with the prompt, tools and result that DSH last sent.
func (s *stage) timeEngineAlone(scenario scenario) float64 {
	sent := s.Model.LastCall()
	scenario.noBuiltinTools, scenario.warmUp, scenario.systemBytes = true, 1, len(scripted.Text(sent.System))
	attempt := s.newAttempt(scenario)
	attempt.result, attempt.tools = scripted.Text(sent.Results()), nil
	for _, tool := range sent.Tools {
		tool.Name = strings.TrimPrefix(tool.Name, "mcp__dsh__")
		attempt.tools = append(attempt.tools, agentstream.Tool(tool))
	}
	bare := &series{}
	for range s.samples {
		attempt.sample(bare)
	}
	return median(bare.times)
}

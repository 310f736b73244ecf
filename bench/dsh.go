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
	{name: "2nd turn", noBuiltinTools: true},
	{name: "2nd turn, `hands: engine`"},
	{name: "400th turn", noBuiltinTools: true, exchanges: 398, oneConversation: true},
	{name: "200 tools", noBuiltinTools: true, tools: 172, oneConversation: true},
	{name: "3 MB image", noBuiltinTools: true, imageSide: 1000},
	{name: "A bridged call", noBuiltinTools: true, tools: 1, resultBytes: 100, oneConversation: true},
}

func (b *bench) dshTable() table {
	t := table{name: "dsh", columns: []string{"In DSH, from a prompt to first text, ms", "On subgate", "DSH's own", "The engine's own", "Added", "Bridge's peak, MiB"}}
	for _, s := range dshScenarios {
		t.rows = append(t.rows, row{name: s.name, measure: func(h *harness) []string { return b.compareInDSH(h, s) }})
	}
	return t
}

func (b *bench) compareInDSH(h *harness, s scenario) []string {
	stage := b.newStage(h)
	stage.Model.Play(s.script())
	dsh := stage.startDSH(!s.noBuiltinTools)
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
	if scenario.warmUp = 1; scenario.noBuiltinTools {
		scenario.systemBytes = len(scripted.Text(sent.System))
	}
	attempt := s.newAttempt(scenario)
	attempt.result, attempt.tools = scripted.Text(sent.Results()), bridgedTools(sent)
	bare := &series{}
	for range s.samples {
		attempt.sample(bare)
	}
	return median(bare.times)
}

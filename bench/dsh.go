package main

import (
	"cmp"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/dshtest"
	"github.com/subgate/subgate/internal/rig/scripted"
)

//go:embed dsh-plugin.mjs
var dshPlugin string

// dshScenarios are all follow-ups. Their tools come on top of DSH's own.
var dshScenarios = []scenario{
	{name: "DSH, 2nd turn"},
	{name: "DSH, 400th turn", exchanges: 398, oneConversation: true},
	{name: "DSH, 200 tools", tools: 172},
	{name: "DSH, 3 MB image", imageSide: 1000},
	{name: "DSH, to the end of a 2 MB answer", answerBytes: 2_000_000},
	{name: "DSH, a bridged call", tools: 1, resultBytes: 100},
	{name: "DSH, a 400 kB tool result", tools: 1, resultBytes: 400_000},
}

var bridgePID = regexp.MustCompile(`"bridge starting".* pid=(\d+)`)

func (b *bench) compareDSH() error {
	fmt.Println("| From a prompt to first text, ms | On subgate | DSH's own | The engine's own | Added | Bridge's memory when idle, MiB |")
	fmt.Println("|---|--:|--:|--:|--:|--:|")
	for _, s := range dshScenarios {
		if b.only.MatchString(s.name) {
			if err := b.compareDSHOne(s); err != nil {
				return fmt.Errorf("%s: %w", s.name, err)
			}
		}
	}
	return nil
}

func (b *bench) compareDSHOne(s scenario) (err error) {
	stage, err := b.newStage(s)
	if err != nil {
		return err
	}
	harness := &harness{}
	defer func() { err = errors.Join(err, harness.close(recover()), stage.Close()) }()
	dsh := dshtest.Start(harness, dshtest.Options{
		Binary:  b.binary,
		Config:  object{"gateway": stage.URL, "gatewayUser": stage.Owner(), "serverName": "dsh", "contextWindow": 100_000_000},
		Plugins: map[string]string{"bench": dshPlugin},
		Patch:   []object{{"id": "session-title-llm", "disabled": true}},
	})
	dsh.Eval(`ctx.get('bench').setUp(arg)`, object{
		"tools": s.catalog(), "result": prose(s.resultBytes), "timed": timed, "deltaBytes": deltaBytes,
		"usual": prose(answerBytes), "answer": prose(cmp.Or(s.answerBytes, answerBytes)),
	}, nil)

	var ours, own []float64
	var through, inside *dshtest.Session
	for range b.samples {
		if through == nil || !s.oneConversation {
			through, inside = openSession(dsh, s, "subgate"), openSession(dsh, s, "instant")
		}
		for session, times := range map[*dshtest.Session]*[]float64{through: &ours, inside: &own} {
			question, err := s.question()
			if err := errors.Join(err, stage.settle(b.ctx)); err != nil {
				return err
			}
			*times = append(*times, prompt(session, question, s.answerBytes > 0))
		}
	}

	bare, err := b.timeEngineAlone(s, stage)
	if err != nil {
		return err
	}
	pid, _ := strconv.Atoi(bridgePID.FindStringSubmatch(dsh.Output())[1])
	idle, _, err := memory(pid)
	fmt.Printf("| %s | %.1f | %.1f | %.1f | %+.1f | %.0f |\n", s.name, median(ours), median(own), bare, median(ours)-median(own)-bare, idle)
	return err
}

func openSession(dsh *dshtest.DSH, s scenario, provider string) *dshtest.Session {
	session := dsh.NewSessionOn(rand.Text(), provider, agentstream.DefaultModel)
	for range s.exchanges + 1 {
		prompt(session, agentstream.UserText(prose(questionBytes)), false)
	}
	return session
}

// prompt returns the milliseconds to the first text of the answer, or to its last.
func prompt(session *dshtest.Session, question agentstream.Message, toLast bool) (took float64) {
	session.Eval(`return ctx.get('bench').time(agent, message, arg)`, object{"content": question.Content, "toLast": toLast}, &took)
	return took
}

// timeEngineAlone plays the scenario on the floor, with the prompt, tools and result that DSH last sent.
func (b *bench) timeEngineAlone(s scenario, stage stage) (float64, error) {
	sent := stage.Model.LastCall()
	s.lean, s.warmUp, s.systemBytes = true, 1, len(scripted.Text(sent.System))
	attempt := b.newAttempt(s, stage)
	defer attempt.close()
	attempt.result, attempt.tools = scripted.Text(sent.Results()), nil
	for _, tool := range sent.Tools {
		tool.Name = strings.TrimPrefix(tool.Name, "mcp__dsh__")
		attempt.tools = append(attempt.tools, agentstream.Tool(tool))
	}
	bare := &series{}
	for range b.samples {
		if err := attempt.sample(bare); err != nil {
			return 0, err
		}
	}
	time.Sleep(2 * trimTime)
	return median(bare.times), nil
}

// harness stands in for a test, for package dshtest. A failure panics, and close returns it.
type harness struct{ cleanups []func() }

type harnessFailure struct{ error }

func (h *harness) Helper()                        {}
func (h *harness) Failed() bool                   { return false }
func (h *harness) Logf(string, ...any)            {}
func (h *harness) Cleanup(cleanup func())         { h.cleanups = append(h.cleanups, cleanup) }
func (h *harness) Fatalf(format string, a ...any) { panic(harnessFailure{fmt.Errorf(format, a...)}) }

func (h *harness) TempDir() string {
	dir, err := os.MkdirTemp("", "subgate-bench-")
	if err != nil {
		h.Fatalf("%v", err)
	}
	h.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

func (h *harness) close(recovered any) error {
	for _, cleanup := range slices.Backward(h.cleanups) {
		cleanup()
	}
	failure, ours := recovered.(harnessFailure)
	if recovered != nil && !ours {
		panic(recovered)
	}
	return failure.error
}

package work_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/subgate/subgate/internal/dsh/dshtest"
	"github.com/subgate/subgate/internal/rig/testbed"
)

// seedScript makes a log of arg.events events. A turn has about twenty, of which the limits count two.
const seedScript = `
	const seed = []
	const add = (type, data, more) => seed.push({ type, seq: seed.length, time: Date.now(), data, ...more })
	for (let turn = 1; seed.length < arg.events; turn++) {
		add('turn/start', { turn })
		add('user/message', message('tick', turn % 2 ? { kind: 'plugin', plugin: 'schedule' } : undefined), { surfaceOp: 'append' })
		for (let step = 1; step <= 8; step++) for (const type of ['step/start', 'step/end']) add(type, { turn, step })
		add('turn/end', { turn, reason: { kind: 'completed' } })
	}`

// BenchmarkDSHDecision times a refusal as DSH's tool registry sees it, through the plugin and the bridge
// process. The metric first-ms is the first decision after the session is opened.
func BenchmarkDSHDecision(b *testing.B) {
	d := dshtest.Start(b, dshtest.Options{Config: map[string]any{"gateway": absentGateway(b)}, Model: func(dshtest.Request) dshtest.Answer { return dshtest.Answer{} }})
	const refuse = `
		const start = performance.now()
		for (let i = 0; i < arg; i++) {
			const result = await ctx.get('tools').execute({
				callId: 'bench', name: 'schedule_create', arguments: { prompt: 'x', every_seconds: 300 }, agent, signal: new AbortController().signal,
			})
			if (!result.error.message.includes('host limit')) throw new Error(result.error.message)
		}
		return performance.now() - start`
	for _, events := range []int{100, 100_000} {
		session := d.Session(fmt.Sprint("log-", events))
		d.Eval(seedScript+`
			const { agent: created } = await ctx.agents.create({ sessionId: arg.id, seed, meta: { cwd: process.cwd() }, agentOptions: { provider: 'other', model: 'other' } })
			if (created.session.seq < arg.events || created.session.header.seedLength) throw new Error("the log is not the session's own")
			await ctx.get('sessions').flush(created.session)`, map[string]any{"id": session.ID, "events": events}, nil)
		var first float64
		session.Eval(refuse, 1, &first)
		b.Run(fmt.Sprint(events, " events"), func(b *testing.B) {
			session.Eval(refuse, b.N, nil)
			b.ReportMetric(first, "first-ms")
		})
	}
}

// BenchmarkDSHStart starts DSH in an empty home, and in one with 500 sessions of which five have a reminder.
// There, the first start reads them all, and a later one only those that have changed. The metrics are the
// median times until DSH is ready, until a first turn has its answer, and until the five are live.
func BenchmarkDSHStart(b *testing.B) {
	start := func(b *testing.B, stored int) (d *dshtest.DSH) {
		d = dshtest.Start(b, dshtest.Options{Config: map[string]any{"gateway": absentGateway(b)}, Model: func(dshtest.Request) dshtest.Answer { return dshtest.Answer{Text: "done"} }})
		for i := range stored {
			store(d, fmt.Sprint("stored-", i), 800, i%100 == 0)
		}
		d.Stop()
		return d
	}
	empty, full := start(b, 0), start(b, 500)
	var boots int
	samples := map[string][]time.Duration{}
	timeStart := func(name string, d *dshtest.DSH, wantLive int) {
		boots++
		began, scans := time.Now(), strings.Count(d.Output(), "stored sessions read")
		reach := func(stage string) { samples[name+"-"+stage] = append(samples[name+"-"+stage], time.Since(began)) }
		d.Boot()
		reach("ready")
		d.NewSession(fmt.Sprint("new-", boots)).Prompt("Hello.")
		reach("answer")
		var live int
		testbed.Eventually(b, "the sessions with work are live", func() bool {
			d.Eval(`return ctx.agents.list().length - 1`, nil, &live)
			return live >= wantLive && strings.Count(d.Output(), "stored sessions read") > scans
		})
		if reach("live"); live != wantLive {
			b.Errorf("%d sessions came to life, want %d", live, wantLive)
		}
		d.Stop()
	}

	// The three take turns, so that other load on the machine falls on them alike.
	for b.Loop() {
		timeStart("empty", empty, 0)
		must(0, os.Remove(filepath.Join(full.Home, "subgate-holds.json")))
		timeStart("first", full, 5)
		timeStart("later", full, 5)
	}
	for name, took := range samples {
		slices.Sort(took)
		b.ReportMetric(float64(took[len(took)/2].Milliseconds()), name+"-ms")
	}
}

// store writes a session of so many events to DSH's store, and closes it.
func store(d *dshtest.DSH, id string, events int, hasReminder bool) {
	d.Eval(seedScript+`
		const schedule = { id: 'schedule-1', kind: 'at', prompt: 'tick', scheduledAt: '2999-01-01T00:00:00.000Z' }
		if (arg.hasReminder) add('schedule/change', { version: 1, operation: 'create', schedule })
		const handle = await ctx.agents.create({ sessionId: arg.id, seed, meta: { cwd: process.cwd() }, agentOptions: { provider: 'other', model: 'other' } })
		await ctx.get('sessions').flush(handle.agent.session)
		await handle.dispose()`, map[string]any{"id": id, "events": events, "hasReminder": hasReminder}, nil)
}

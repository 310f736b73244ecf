package guard_test

import (
	"fmt"
	"testing"

	"github.com/subgate/subgate/internal/dsh/dshtest"
)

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
		// A turn has about twenty events, of which the limits count two.
		d.Eval(`
			const seed = []
			const add = (type, data, more) => seed.push({ type, seq: seed.length, time: Date.now(), data, ...more })
			for (let turn = 1; seed.length < arg.events; turn++) {
				add('turn/start', { turn })
				add('user/message', message('tick', turn % 2 ? { kind: 'plugin', plugin: 'schedule' } : undefined), { surfaceOp: 'append' })
				for (let step = 1; step <= 8; step++) for (const type of ['step/start', 'step/end']) add(type, { turn, step })
				add('turn/end', { turn, reason: { kind: 'completed' } })
			}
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

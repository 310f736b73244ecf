package dsh_test

import (
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/dshtest"
)

// instantProvider answers inside DSH as instantGateway does outside it.
const instantProvider = `
export const inject = ['llm']
export function apply(ctx) {
  ctx.llm.registerAdapter(['instant'], {
    providerInfo: (id) => ({ id, name: id }),
    providerRetryPolicy() {},
    resolveModel: async (provider, id) => ({ provider, id, name: id, context: { contextWindow: 1e8 } }),
    async *stream({ messages }) {
      const calls = messages.at(-1).content[0].text === 'call'
      const block = calls ? { type: 'tool-call', id: crypto.randomUUID(), name: 'echo', arguments: '{}' } : { type: 'text', text: 'Yes.' }
      yield { type: 'block-start', index: 0, blockType: block.type }
      yield calls ? { type: 'tool-call-delta', index: 0, id: block.id, name: 'echo', argumentsDelta: '{}' } : { type: 'text-delta', index: 0, text: 'Yes.' }
      yield { type: 'block-end', index: 0, block }
      yield { type: 'finish', reason: { kind: calls ? 'tool-calls' : 'stop' } }
    },
  })
}
`

// timeFirstText prompts the agent with each text, and returns the milliseconds to each answer's first text.
const timeFirstText = `
const times = []
for (const text of arg) {
  const started = performance.now()
  const stop = ctx.on('session/event', (_, { data }) => {
    if (data.chunk?.type === 'text-delta') times.push(performance.now() - started)
  })
  agent.followup(message(text))
  await agent.whenIdle()
  stop()
}
return times
`

// instantGateway answers at once, after one bridged call if calls is set.
func instantGateway(b *testing.B, calls *atomic.Bool) *httptest.Server {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var request struct {
			Bridge agentstream.Bridge `json:"bridge"`
		}
		if calls.Load() && json.UnmarshalRead(r.Body, &request) == nil {
			id := rand.Text()
			fmt.Fprintf(w, `{"type":"tool","callId":%q,"bridged":true}`+"\n", id)
			_ = http.NewResponseController(w).Flush()
			call, _ := http.NewRequest(http.MethodPost, request.Bridge.URL, strings.NewReader(`{"tool":"echo","callId":"`+id+`"}`))
			call.Header.Set(agentstream.TicketHeader, request.Bridge.Ticket)
			if response, err := http.DefaultClient.Do(call); err == nil {
				_, _ = io.Copy(io.Discard, response.Body)
				response.Body.Close()
			}
		}
		_, _ = io.Copy(io.Discard, r.Body)
		fmt.Fprint(w, `{"type":"text","text":"Yes."}`+"\n"+`{"type":"done"}`+"\n")
	}))
	b.Cleanup(server.Close)
	return server
}

// BenchmarkTurn times a real DSH from a prompt to its first text: on a provider that answers
// inside DSH, which is DSH's own time, and through the plugin and the bridge process.
func BenchmarkTurn(b *testing.B) {
	var calls atomic.Bool
	d := dshtest.Start(b, dshtest.Options{
		Config:  object{"gateway": instantGateway(b, &calls).URL, "contextWindow": 100_000_000},
		Plugins: map[string]string{"third-party": thirdParty, "instant": instantProvider},
		Patch:   noTitles,
	})
	words := strings.Repeat("Some words, «quoted».\n", 80)
	for _, test := range []struct {
		name, prompt string
		before       int
	}{{"follow-up/turn=2", "again", 1}, {"follow-up/turn=400", "again", 399}, {"call", "call", 1}} {
		b.Run(test.name, func(b *testing.B) {
			times := map[string][]float64{}
			sessions := map[string]*dshtest.Session{}
			calls.Store(false)
			for _, provider := range []string{"instant", "subgate"} {
				sessions[provider] = d.NewSessionOn(rand.Text(), provider, "model")
				for batch := range slices.Chunk(slices.Repeat([]string{words}, test.before), 50) {
					sessions[provider].Eval(timeFirstText, batch, nil)
				}
			}
			calls.Store(test.prompt == "call")
			for b.Loop() {
				for provider, session := range sessions {
					var took []float64
					session.Eval(timeFirstText, []string{test.prompt}, &took)
					times[provider] = append(times[provider], took...)
				}
			}
			median := func(provider string) float64 { return slices.Sorted(slices.Values(times[provider]))[b.N/2] }
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median("instant"), "dsh-ms")
			b.ReportMetric(median("subgate")-median("instant"), "added-ms")
		})
	}
}

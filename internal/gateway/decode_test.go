package gateway

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/history"
	"github.com/subgate/subgate/internal/gateway/hosttools"
	"github.com/subgate/subgate/internal/jsonx"
)

// FuzzDecodeRequest checks that a body is either refused with a 4xx status or valid for an engine.
func FuzzDecodeRequest(f *testing.F) {
	for _, body := range []string{
		`null`, `5`, `{"messages":[null]}`, "\ufeff{}",
		`{"messages":[{"role":"system","content":"s"},{"role":"user","content":"\ud83d"}],"maxTurns":1,"stream":true}`,
		`{"messages":[{"role":"assistant","content":[{"type":"tool_use","id":"a","name":"f","input":{"a":[1]}}]},
		{"role":"user","content":[{"type":"tool_result","tool_use_id":"a","content":[{"type":"image","source":{"type":"url","url":"u"}}]}]}],
		"bridge":{"name":"a.b","tools":[{"name":"x y","inputSchema":{"properties":{"a":{"pattern":"^a+$"}}}},{"name":"x_y"}]}}`,
	} {
		f.Add([]byte(body))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		request, err := decodeRequest(bytes.NewReader(body))
		if err != nil {
			if refusal, ok := errors.AsType[*agentstream.Refusal](err); !ok || refusal.Status/100 != 4 {
				t.Fatalf("got %#v, want a 4xx refusal", err)
			}
			return
		}
		var toEngine []any
		if conversation, err := history.New(request.Messages); err == nil {
			replay := conversation.Replay()
			if _, err := history.New(replay); err != nil {
				t.Errorf("the replay is no conversation: %v", err)
			}
			toEngine = append(toEngine, replay)
		}
		if bridge := request.Bridge; bridge != nil {
			if catalog, err := hosttools.NewCatalog(bridge.Name, bridge.Tools); err == nil {
				usable, _ := catalog.Usable(t.Context())
				toEngine = append(toEngine, usable)
			}
		}
		if _, err := json.Marshal(toEngine, jsonx.Options); err != nil {
			t.Errorf("what was accepted can't be encoded: %v", err)
		}
	})
}

// BenchmarkRequest measures what the gateway does with a body before it reaches an engine.
func BenchmarkRequest(b *testing.B) {
	const pngHeader = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJ" // in base64
	words := strings.Repeat("Some \"words\", naïve and plain.\n", 12)
	image := agentstream.Block{Type: "image", Source: &agentstream.Source{Type: "base64", MediaType: "image/png", Data: pngHeader + strings.Repeat("AAAA", 1_700_000)}}
	exchange := []agentstream.Message{agentstream.AssistantText(words), agentstream.UserText(words)}
	for name, messages := range map[string][]agentstream.Message{
		"exchanges=40":  slices.Repeat(exchange, 40),
		"exchanges=400": slices.Repeat(exchange, 400),
		"image=5MB":     {{Role: agentstream.RoleUser, Content: agentstream.Content{image}}},
	} {
		body, err := json.Marshal(agentstream.Request{Messages: messages})
		if err != nil {
			b.Fatal(err)
		}
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(body)))
			b.ReportAllocs()
			for b.Loop() {
				request, err := decodeRequest(bytes.NewReader(body))
				if err == nil {
					_, err = history.New(request.Messages)
				}
				if err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

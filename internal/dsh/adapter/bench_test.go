package adapter_test

import (
	"context"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/rpc"
	"github.com/subgate/subgate/internal/dsh/tickets"
)

// These time the bridge process between an instant plugin and an instant gateway, whose own
// encoding and decoding they include. Each has a usual size and ten times that.

func instant(e exchange) { e.send(agentstream.Text{Text: "Yes."}, agentstream.Done{}) }

func BenchmarkFollowUp(b *testing.B) {
	for _, size := range []struct{ exchanges, tools int }{{1, 20}, {40, 20}, {400, 200}} {
		b.Run(fmt.Sprintf("exchanges=%d/tools=%d", size.exchanges, size.tools), func(b *testing.B) {
			words := strings.Repeat("Some words, «quoted».\n", 40)
			var tools []object
			for i := range size.tools {
				tools = append(tools, object{"name": fmt.Sprint("tool", i), "description": words, "parameters": object{"type": "object"}})
			}
			question := message("user", text(words))
			history := slices.Repeat([]object{question, message("assistant", text(words))}, size.exchanges)
			p := start(b, nil, instant)
			p.first(tools, history...)
			for b.Loop() {
				p.next(len(history), question)
			}
		})
	}
}

func BenchmarkBridgedCall(b *testing.B) {
	for _, size := range []int{100, 40_000, 400_000} {
		b.Run(fmt.Sprint("result=", size), func(b *testing.B) {
			p := start(b, nil, func(e exchange) {
				for offer := e.request().Bridge; e.Context().Err() == nil; e.invoke(offer, "c") {
					e.send(announce("c"))
				}
			})
			p.first(echoTool, message("user", text("Go.")))
			result, kept := called("c", text(strings.Repeat("x", size))), 1
			for b.Loop() {
				p.next(kept, result...)
				kept += len(result)
			}
		})
	}
}

func BenchmarkAnswer(b *testing.B) {
	for _, size := range []int{200_000, 2_000_000} {
		b.Run(fmt.Sprint("bytes=", size), func(b *testing.B) {
			events := append(slices.Repeat([]agentstream.Event{agentstream.Text{Text: strings.Repeat("x", 100)}}, size/100), agentstream.Done{})
			p := start(b, nil, func(e exchange) { e.send(events...) })
			for b.Loop() {
				p.first(echoTool, message("user", text("Go.")))
			}
		})
	}
}

func BenchmarkImage(b *testing.B) {
	for _, size := range []int{500_000, 5_000_000} {
		b.Run(fmt.Sprint("bytes=", size), func(b *testing.B) {
			stored := tickets.StoredImage{
				Ref:  tickets.ImageRef{ID: "sha256:a", MediaType: "image/png", Bytes: size, Width: 1, Height: 1},
				Data: base64.StdEncoding.EncodeToString(make([]byte, size)),
			}
			p := start(b, nil, instant)
			rpc.Handle(p.conn, "provider/readImage", func(context.Context, any) (tickets.StoredImage, error) { return stored, nil })
			for b.Loop() {
				p.first(echoTool, message("user", object{"type": "image", "attachment": stored.Ref}))
			}
		})
	}
}

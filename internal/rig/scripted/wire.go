package scripted

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"iter"
	"maps"
	"net/http"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/jsonx"
)

// StatusOverloaded is the vendor's status for an overloaded model.
const StatusOverloaded = 529

const signature = "c2NyaXB0ZWQ="

var errorTypes = map[int]string{
	http.StatusBadRequest:      "invalid_request_error",
	http.StatusUnauthorized:    "authentication_error",
	http.StatusForbidden:       "permission_error",
	http.StatusNotFound:        "not_found_error",
	http.StatusTooManyRequests: "rate_limit_error",
	StatusOverloaded:           "overloaded_error",
}

type object = map[string]any

// write answers in the format of the Messages API. It ignores write errors:
// the engine is free to hang up.
func (r Reply) write(w http.ResponseWriter, call *Call) {
	maps.Copy(w.Header(), r.Header)
	switch {
	case r.Status != 0:
		writeJSON(w, r.Status, apiError(r.Status, r.Error))
	case call.Stream:
		r.stream(w, call)
	default:
		message := r.message(call, r.usage().OutputTokens)
		var content []object
		for _, block := range r.Blocks {
			content = append(content, wireBlock(block))
		}
		message["content"], message["stop_reason"] = content, r.stopReason()
		writeJSON(w, http.StatusOK, message)
	}
}

func (r Reply) stream(w http.ResponseWriter, call *Call) {
	w.Header().Set("Content-Type", "text/event-stream")
	flush := func() { _ = http.NewResponseController(w).Flush() }
	send := func(kind string, event object) {
		event["type"] = kind
		data, _ := json.Marshal(event, jsonx.Options)
		fmt.Fprintf(w, "event: %s\ndata: %s\n\n", kind, data)
	}

	// As with the real API, the opening count of output tokens is a placeholder.
	send("message_start", object{"message": r.message(call, 1)})
	for i, block := range r.Blocks {
		empty := agentstream.Block{Type: block.Type, ID: block.ID, Name: block.Name, Input: []byte("{}")}
		send("content_block_start", object{"index": i, "content_block": wireBlock(empty)})
		for piece := range pieces(block.Text+string(block.Input), r.DeltaBytes) {
			send("content_block_delta", object{"index": i, "delta": wireDelta(block.Type, piece)})
			if r.Pause > 0 {
				flush()
				select {
				case <-time.After(r.Pause):
				case <-call.Done():
					return
				}
			}
		}
		if r.Fault != 0 && i == len(r.Blocks)-1 {
			flush()
			switch r.Fault {
			case ErrorEvent:
				send("error", apiError(StatusOverloaded, "Overloaded"))
			case Stall:
				<-call.Done()
			case Cut:
			}
			return
		}
		if block.Type == agentstream.BlockThinking {
			send("content_block_delta", object{"index": i, "delta": object{"type": "signature_delta", "signature": signature}})
		}
		send("content_block_stop", object{"index": i})
	}
	send("message_delta", object{"delta": object{"stop_reason": r.stopReason()}, "usage": object{"output_tokens": r.usage().OutputTokens}})
	send("message_stop", object{})
}

// pieces cuts text into runs of whole characters, of at least size bytes but for the last.
func pieces(text string, size int) iter.Seq[string] {
	return func(yield func(string) bool) {
		for text != "" {
			end := min(cmp.Or(size, len(text)), len(text))
			for end < len(text) && !utf8.RuneStart(text[end]) {
				end++
			}
			if !yield(text[:end]) {
				return
			}
			text = text[end:]
		}
	}
}

func (r Reply) usage() agentstream.Usage { return cmp.Or(r.Usage, DefaultUsage) }

func (r Reply) stopReason() string {
	for _, block := range r.Blocks {
		if block.Type == agentstream.BlockToolUse {
			return cmp.Or(r.StopReason, "tool_use")
		}
	}
	return cmp.Or(r.StopReason, "end_turn")
}

func (r Reply) message(call *Call, outputTokens int64) object {
	usage := r.usage()
	return object{
		"id": "msg_" + rand.Text(), "type": "message", "role": "assistant", "model": call.Model, "content": []object{},
		"usage": object{
			"input_tokens":                usage.InputTokens,
			"output_tokens":               outputTokens,
			"cache_read_input_tokens":     usage.CacheReadTokens,
			"cache_creation_input_tokens": usage.CacheWriteTokens,
		},
	}
}

func wireBlock(block agentstream.Block) object {
	switch block.Type {
	case agentstream.BlockThinking:
		return object{"type": block.Type, "thinking": block.Text, "signature": signature}
	case agentstream.BlockToolUse:
		return object{"type": block.Type, "id": block.ID, "name": block.Name, "input": block.Input}
	default:
		return object{"type": block.Type, "text": block.Text}
	}
}

func wireDelta(kind agentstream.BlockType, piece string) object {
	switch kind {
	case agentstream.BlockThinking:
		return object{"type": "thinking_delta", "thinking": piece}
	case agentstream.BlockToolUse:
		return object{"type": "input_json_delta", "partial_json": piece}
	default:
		return object{"type": "text_delta", "text": piece}
	}
}

func apiError(status int, message string) object {
	return object{"type": "error", "error": object{"type": cmp.Or(errorTypes[status], "api_error"), "message": message}}
}

func writeJSON(w http.ResponseWriter, status int, body object) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.MarshalWrite(w, body, jsonx.Options)
}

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

const pingInterval = 200 * time.Millisecond

var errorTypes = map[int]string{
	http.StatusBadRequest:            "invalid_request_error",
	http.StatusUnauthorized:          "authentication_error",
	http.StatusPaymentRequired:       "billing_error",
	http.StatusRequestEntityTooLarge: "request_too_large",
	http.StatusForbidden:             "permission_error",
	http.StatusNotFound:              "not_found_error",
	http.StatusTooManyRequests:       "rate_limit_error",
	StatusOverloaded:                 "overloaded_error",
}

type object = map[string]any

// answer is a reply that is being sent to the engine.
type answer struct {
	Reply
	call    *Call
	binding digest
	// longWriteTokens is how many of the cache write tokens are stored for an hour.
	longWriteTokens int64
}

// write sends the answer in the format of the Messages API. It ignores write
// errors, because the engine may disconnect at any time.
func (a answer) write(w http.ResponseWriter) {
	maps.Copy(w.Header(), a.Header)
	switch {
	case a.Status != 0:
		writeJSON(w, a.Status, apiError(a.Status, a.Error, a.ErrorCode))
	case a.call.Stream:
		w.Header().Set("Content-Type", "text/event-stream")
		a.stream(events{w, a.call})
	case a.Fault == Stall || a.Fault == OnlyPings:
		<-a.call.Done()
	default:
		content := []object{}
		for _, block := range a.content() {
			content = append(content, block.whole)
		}
		message := a.message(a.Usage.OutputTokens)
		message["content"], message["stop_reason"] = content, a.stopReason()
		a.call.finished.Store(true)
		writeJSON(w, http.StatusOK, message)
	}
}

func (a answer) stream(out events) {
	// As in the real API, the initial count of output tokens is a placeholder.
	out.send("message_start", object{"message": a.message(1)})
	content := a.content()
	for i, block := range content {
		out.send("content_block_start", object{"index": i, "content_block": block.start})
		for piece := range pieces(block.streamed, a.DeltaBytes) {
			out.send("content_block_delta", object{"index": i, "delta": object{"type": block.deltaType, block.deltaField: piece}})
			if a.Pause > 0 && !out.wait(time.After(a.Pause)) {
				return
			}
		}
		if a.Fault != 0 && i == len(content)-1 {
			break
		}
		if signature, signed := block.whole["signature"]; signed {
			out.send("content_block_delta", object{"index": i, "delta": object{"type": "signature_delta", "signature": signature}})
		}
		out.send("content_block_stop", object{"index": i})
	}
	if a.Fault != 0 {
		out.fail(a.Fault)
		return
	}
	usage := object{"output_tokens": a.Usage.OutputTokens}
	if a.Search != nil {
		usage["server_tool_use"] = object{"web_search_requests": 1}
	}
	a.call.finished.Store(true)
	out.send("message_delta", object{"delta": object{"stop_reason": a.stopReason()}, "usage": usage})
	out.send("message_stop", object{})
}

// events is a stream of server-sent events.
type events struct {
	w    http.ResponseWriter
	call *Call
}

func (e events) send(kind string, event object) {
	event["type"] = kind
	data, _ := json.Marshal(event, jsonx.Options)
	fmt.Fprintf(e.w, "event: %s\ndata: %s\n\n", kind, data)
}

func (e events) flush() { _ = http.NewResponseController(e.w).Flush() }

// wait flushes the stream, and reports whether the timer fired before the engine disconnected.
func (e events) wait(timer <-chan time.Time) bool {
	e.flush()
	select {
	case <-timer:
		return true
	case <-e.call.Done():
		return false
	}
}

func (e events) fail(fault Fault) {
	e.flush()
	switch fault {
	case ErrorEvent:
		e.send("error", apiError(StatusOverloaded, "Overloaded", ""))
	case Stall:
		<-e.call.Done()
	case OnlyPings:
		for e.wait(time.After(pingInterval)) {
			e.send("ping", object{})
		}
	case Cut, NoHeaders:
	}
}

// pieces splits text at character boundaries into pieces of at least size bytes, except for the last.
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

func (r Reply) stopReason() string {
	for _, block := range r.Blocks {
		if block.Type == agentstream.BlockToolUse {
			return cmp.Or(r.StopReason, "tool_use")
		}
	}
	return cmp.Or(r.StopReason, "end_turn")
}

func (a answer) message(outputTokens int64) object {
	return object{
		"id": "msg_" + rand.Text(), "type": "message", "role": "assistant", "model": cmp.Or(a.Model, a.call.Model), "content": []object{},
		"usage": object{
			"input_tokens":                a.Usage.InputTokens,
			"output_tokens":               outputTokens,
			"cache_read_input_tokens":     a.Usage.CacheReadTokens,
			"cache_creation_input_tokens": a.Usage.CacheWriteTokens,
			"cache_creation": object{
				"ephemeral_1h_input_tokens": a.longWriteTokens,
				"ephemeral_5m_input_tokens": a.Usage.CacheWriteTokens - a.longWriteTokens,
			},
		},
	}
}

// wireBlock is a block in both of its forms: complete, and as a start to which deltas are added.
type wireBlock struct {
	whole, start                    object
	streamed, deltaType, deltaField string
}

func (a answer) content() (content []wireBlock) {
	if a.Search != nil {
		call := Use(SearchTool, object{"query": a.Search.Query})
		call.Type, call.ID = "server_tool_use", "srv"+call.ID
		pages := []object{}
		for _, page := range a.Search.Pages {
			pages = append(pages, object{"type": "web_search_result", "title": page.Title, "url": page.URL, "encrypted_content": "c2NyaXB0ZWQ="})
		}
		result := object{"type": "web_search_tool_result", "tool_use_id": call.ID, "content": pages}
		content = append(content, a.wireBlock(call), wireBlock{whole: result, start: result})
	}
	for _, block := range a.Blocks {
		content = append(content, a.wireBlock(block))
	}
	return content
}

func (a answer) wireBlock(b agentstream.Block) wireBlock {
	switch b.Type {
	case agentstream.BlockThinking:
		return wireBlock{
			object{"type": b.Type, "thinking": b.Text, "signature": sign(b.Text, a.binding)},
			object{"type": b.Type, "thinking": "", "signature": ""},
			b.Text, "thinking_delta", "thinking",
		}
	case agentstream.BlockToolUse, "server_tool_use":
		return wireBlock{
			object{"type": b.Type, "id": b.ID, "name": b.Name, "input": b.Input},
			object{"type": b.Type, "id": b.ID, "name": b.Name, "input": object{}},
			string(b.Input), "input_json_delta", "partial_json",
		}
	default:
		return wireBlock{object{"type": b.Type, "text": b.Text}, object{"type": b.Type, "text": ""}, b.Text, "text_delta", "text"}
	}
}

func apiError(status int, message, code string) object {
	body := object{"type": cmp.Or(errorTypes[status], "api_error"), "message": message}
	if code != "" {
		body["details"] = object{"error_code": code}
	}
	return object{"type": "error", "error": body}
}

func writeJSON(w http.ResponseWriter, status int, body object) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.MarshalWrite(w, body, jsonx.Options)
}

package scripted

import (
	"bytes"
	"encoding/base64"
	"image"
	"image/png"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/internal/jsonx"
)

type list = []any

func start(t *testing.T, script Script) *Model {
	t.Helper()
	m, err := Start(script)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { m.server.Close() })
	return m
}

// post sends a request, on Opus unless it names a model. header holds names and values in turn.
func post(t *testing.T, m *Model, body object, header ...string) (*httptest.ResponseRecorder, object) {
	t.Helper()
	if body["model"] == nil {
		body["model"] = "claude-opus-5-6"
	}
	data, err := json.Marshal(body, jsonx.Options, json.Deterministic(true))
	if err != nil {
		t.Fatal(err)
	}
	request := httptest.NewRequest(http.MethodPost, "/v1/messages", bytes.NewReader(data))
	request.Header.Set("User-Agent", "claude-cli/2.1.358 (external)")
	for i := 0; i < len(header); i += 2 {
		request.Header.Set(header[i], header[i+1])
	}
	response := httptest.NewRecorder()
	m.server.Handler.ServeHTTP(response, request)
	var answer object
	if err := json.Unmarshal(response.Body.Bytes(), &answer); err != nil {
		t.Fatal(err)
	}
	return response, answer
}

func chat(messages ...any) object     { return object{"messages": messages} }
func user(content ...any) object      { return object{"role": "user", "content": content} }
func assistant(content ...any) object { return object{"role": "assistant", "content": content} }
func system(text string) object       { return object{"role": "system", "content": text} }
func text(words string) object        { return object{"type": "text", "text": words} }
func use(id string) object {
	return object{"type": "tool_use", "id": id, "name": "t", "input": object{}}
}

func result(id string, content ...any) object {
	return object{"type": "tool_result", "tool_use_id": id, "content": content}
}

// long returns a text block of about that many tokens.
func long(letter string, tokens int) object {
	return text(strings.Repeat(letter, tokens*BytesPerToken))
}

func with(o object, key string, value any) object {
	o[key] = value
	return o
}

func marked(block object, ttl string) object {
	return with(block, "cache_control", object{"type": "ephemeral", "ttl": ttl})
}

func media(kind, mediaType string, data []byte) object {
	return object{"type": kind, "source": object{"type": "base64", "media_type": mediaType, "data": base64.StdEncoding.EncodeToString(data)}}
}

func pngOf(width int) []byte {
	var data bytes.Buffer
	_ = png.Encode(&data, image.NewGray(image.Rect(0, 0, width, 1)))
	return data.Bytes()
}

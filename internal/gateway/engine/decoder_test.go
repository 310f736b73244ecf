package engine

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/jsonx"
	"github.com/subgate/subgate/internal/rig/testbed"
)

const sampleFrames = `{"subtype":"init","tools":["a"],"model":"m","mcp_servers":[{"name":"s","status":"failed"}],"type":"system"}
{"type":"system","subtype":"status","status":"requesting"}
{"type":"keep_alive","message":"another shape","error":{"a":1}}

{"type":"stream_event","event":{"type":"message_start","message":{"id":"1","usage":{"input_tokens":3,"output_tokens":1,"cache_read_input_tokens":null}}},"parent_tool_use_id":null}
{"type":"stream_event","event":{"type":"content_block_delta","delta":{"type":"text_delta","text":"hi"}}}
{"type":"stream_event","event":{"type":"content_block_delta","delta":{"text":"a sub-agent's"}},"parent_tool_use_id":"t"}
{"type":"assistant","message":{"id":"1","content":[{"type":"tool_use","id":"t","name":"n","input":{}},{"type":"web_search_tool_result","content":{}}]}}
{"type":"stream_event","event":{"type":"message_delta","delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":42}}}
{"type":"stream_event","event":{"type":"message_stop"}}
{"type":"control_request","request_id":"a","request":{"subtype":"mcp_message","message":{"id":2,"method":"tools/call","params":{"name":"n"}}}}
{"type":"control_request","request_id":"b","request":{"subtype":"mcp_message","message":{"method":"notifications/cancelled","params":{"requestId":2}}}}
{"type":"control_request","request_id":"c","request":{"subtype":"elicitation","message":"Your name?"}}
{"type":"control_request","request_id":"d","request":{"subtype":"hook_callback","callback_id":"batch-ended","input":{"tool_calls":[{}]}}}
{"type":"control_response","response":{"subtype":"error","request_id":"set_model","error":"no"}}
{"type":"system","subtype":"api_retry","attempt":1,"retry_delay_ms":577.5,"error_status":null}
{"type":"rate_limit_event","rate_limit_info":{"status":"rejected","unifiedWindows":{"five_hour":{"utilization":1}}}}
{"type":"assistant","error":"rate_limit","message":{"model":"<synthetic>","content":[{"type":"text","text":"API Error"}]}}
{"type":"result","subtype":"success","is_error":true,"api_error_status":null}
`

func decodeAll(input io.Reader) (outputs []Output, sent []object, err error) {
	d := decoder{tools: &toolServer{}, log: &errorLog{}, send: func(frame object) { sent = append(sent, frame) }}
	err = d.readAll(input, func(output Output) {
		outputs = append(outputs, output)
		if batch, ok := output.(BatchEnded); ok {
			batch.Continue()
		}
	})
	return outputs, sent, err
}

func TestDecoder(t *testing.T) {
	outputs, sent, err := decodeAll(strings.NewReader(sampleFrames))
	must(t, err)
	var types []string
	for _, output := range outputs {
		types = append(types, strings.TrimPrefix(fmt.Sprintf("%T", output), "engine."))
	}
	testbed.Equal(t, "outputs", strings.Join(types, " "), "TurnStarted Requesting StreamStarted Delta Block Block StreamEnded ToolRequest BatchEnded reply Retry PlanLimits Result")
	usage := all[StreamEnded](outputs)[0].Usage
	testbed.Equal(t, "usage", []int64{usage.InputTokens, usage.OutputTokens}, []int64{3, 42})
	testbed.Equal(t, "the call was withdrawn", all[ToolRequest](outputs)[0].Withdrawn.Err() != nil, true)
	testbed.Equal(t, "code", all[Result](outputs)[0].Failure().Code, "rate_limit")
	testbed.Equal(t, "requests answered", len(sent), 3)
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestDecoderRefusesRubbish(t *testing.T) {
	for _, input := range []io.Reader{strings.NewReader("Segmentation fault\n"), strings.NewReader("[]\n"), endless{}} {
		if _, _, err := decodeAll(input); err == nil {
			t.Errorf("%T was taken for frames", input)
		}
	}
}

func TestTheNearestLimitIsAWindow(t *testing.T) {
	week := map[string]Window{"seven_day": {0.4, 7}}
	for report, want := range map[string]map[string]Window{
		`"status":"rejected","rateLimitType":"seven_day_opus","resetsAt":9`:                          {"seven_day": {0.4, 7}, "seven_day_opus": {1, 9}},
		`"status":"allowed_warning","rateLimitType":"seven_day_opus","resetsAt":9,"utilization":0.9`: {"seven_day": {0.4, 7}, "seven_day_opus": {0.9, 9}},
		`"status":"allowed","rateLimitType":"seven_day_opus","resetsAt":9`:                           week,
		`"status":"allowed","rateLimitType":"seven_day","resetsAt":9`:                                week,
		`"status":"rejected","rateLimitType":"overage"`:                                              week,
		`"status":"rejected"`: week,
	} {
		outputs, _, err := decodeAll(strings.NewReader(
			`{"type":"rate_limit_event","rate_limit_info":{"unifiedWindows":{"seven_day":{"utilization":0.4,"resetsAt":7}},` + report + "}}\n"))
		must(t, err)
		testbed.Equal(t, report, all[PlanLimits](outputs)[0].Windows, want)
	}
}

func TestTheErrorLogIsReadAndNotPassedOn(t *testing.T) {
	var rest bytes.Buffer
	log := errorLog{rest: &rest}
	stderr, err := log.open()
	must(t, err)
	defer stderr.Close()
	for _, written := range []string{
		"2027-01-02T13:54:32.514Z [ERROR] a tool said: PRIVATE" + strings.Repeat(".", 2*logLineBytes),
		"PRIVATE\n" + `2027-01-02T13:54:32.515Z [ERROR] MCP server "s" Tool "t": the API refused this tool's input schema.` + "\npanic: ",
		"out of memory",
	} {
		_, err := io.WriteString(stderr, written)
		must(t, err)
	}
	var told []Output
	for range 2 {
		log.tell(func(output Output) { told = append(told, output) })
	}
	testbed.Equal(t, "what was passed on", rest.String(), "panic: out of memory")
	testbed.Equal(t, "notices", told, []Output{Notice(`the vendor refused the schema of the tool "t" of "s", so the model now sees it without its parameters`)})
}

func TestAResultIsCutToTheEnginesLimit(t *testing.T) {
	image := agentstream.MCPBlock{Type: agentstream.BlockImage, Data: "AAAA", MimeType: "image/png"}
	text := func(s string, n int) agentstream.MCPBlock {
		return agentstream.MCPBlock{Type: agentstream.BlockText, Text: strings.Repeat(s, n)}
	}
	whole := ToolResult{Content: []agentstream.MCPBlock{text("é", MaxResultChars-2), text("😀", 1), image}}
	fitted, warning := whole.Fit("t")
	testbed.Equal(t, "a result that just fits", []any{fitted, warning}, []any{whole, ""})

	fitted, warning = ToolResult{Content: []agentstream.MCPBlock{text("a", 1), text("😀", 250_000), text("b", 1), image}}.Fit("t")
	testbed.Equal(t, "warning", warning, `the result of "t" has 500002 characters, and the model gets only the first 499800`)
	kept, note, _ := strings.Cut(fitted.Content[1].Text, "\n")
	testbed.Equal(t, "what is kept", []any{fitted.Content[0], kept == text("😀", 249_899).Text, len(note) < noteChars, fitted.Content[2:]},
		[]any{text("a", 1), true, true, []agentstream.MCPBlock{image}})
}

func FuzzDecoder(f *testing.F) {
	for line := range strings.Lines(sampleFrames) {
		f.Add([]byte(line))
	}
	f.Add([]byte(sampleFrames))
	f.Fuzz(func(t *testing.T, input []byte) {
		outputs, sent, _ := decodeAll(bytes.NewReader(input))
		for _, frame := range sent {
			if line, err := json.Marshal(frame, jsonx.Options); err != nil || bytes.ContainsRune(line, '\n') {
				t.Errorf("the answer %v is not one line of JSON: %v", frame, err)
			}
		}
		for _, result := range all[Result](outputs) {
			if failure := result.Failure(); result.IsError && (failure.Code == "" || failure.Message == "") {
				t.Errorf("a failure has no code or no message: %+v", failure)
			}
		}
	})
}

func TestAnExternalResultThatIsCutKeepsItsOtherBlocks(t *testing.T) {
	const image = `{"type":"image","source":{"type":"base64","data":"AAAA"}}`
	fitted, warning := fitExternal("t", fmt.Appendf(nil, `[{"type":"text","text":%q},{"type":"text","text":"b"},%s]`, strings.Repeat("a", 60_000), image))
	_, rest, _ := strings.Cut(string(encode(fitted)), "to see the rest.]")
	testbed.Equal(t, "what follows the cut", rest, `","type":"text"},`+image+"]")
	testbed.Equal(t, "warning", warning, `the result of "t" has 60001 characters, and the model gets only the first 49800`)
}

package main

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"image"
	"image/png"
	"math/rand/v2"
	"strings"

	"github.com/google/uuid"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/rig/scripted"
)

// scenario is one row of the comparison. The zero value is the first text of a plain new conversation.
type scenario struct {
	name string
	// main gives the row more samples.
	main bool

	noBuiltinTools bool
	systemBytes    int
	tools          int
	exchanges      int // before the question, seen by no engine
	imageSide      int // in pixels of noise, which cost three bytes each
	answerBytes    int // the time is then to the answer's end
	resultBytes    int // the model calls a tool before it answers

	// warmUp sends that many questions untimed, so that the timed one is a follow-up.
	warmUp int
	// oneConversation takes every sample in the same conversation.
	oneConversation bool
	// restart restarts the server before each sample.
	restart bool
	atOnce  int
	viaAsk  bool
}

var scenarios = []scenario{
	{name: "New conversation", main: true},
	{name: "Follow-up, 2nd turn", main: true, warmUp: 1},
	{name: "After a restart, 10 exchanges", main: true, warmUp: 10, oneConversation: true, restart: true},
	{name: "After a restart, 400 exchanges", main: true, warmUp: 400, oneConversation: true, restart: true},
	{name: "40 unseen exchanges", main: true, exchanges: 40},
	{name: "400 unseen exchanges", exchanges: 400},
	{name: "New, through `ask`", viaAsk: true},
	{name: "New, no built-in tools", noBuiltinTools: true},
	{name: "New, system prompt and 30 tools", systemBytes: 6000, tools: 30},
	{name: "New, 200 tools", tools: 200},
	{name: "New, 5 MB image", imageSide: 1291},
	{name: "8 new at once", atOnce: 8},
	{name: "Follow-up, 400th turn", exchanges: 398, warmUp: 1, oneConversation: true},
	{name: "Follow-up with a bridged call", warmUp: 1, oneConversation: true, tools: 30, resultBytes: 100},
	{name: "Follow-up with a 400 kB tool result", warmUp: 1, tools: 30, resultBytes: 400_000},
	{name: "Follow-up, to the end of a 2 MB answer", warmUp: 1, answerBytes: 2_000_000},
}

const (
	questionBytes = 200
	answerBytes   = 600
	deltaBytes    = 100
	// timed ends the question to which the model gives the scenario's reply.
	timed = " Go."
)

var words = strings.Split("the agent reads a file, and \"quotes\" what it found: naïve déjà-vu, путь, 路径 or <tags> & more.\n", " ")

// prose returns size bytes, or a few more, of words in an order that is never the same twice.
func prose(size int) string {
	var text strings.Builder
	for text.Len() < size {
		text.WriteString(words[rand.N(len(words))] + " ")
	}
	return strings.TrimSpace(text.String())
}

func (s scenario) script() scripted.Script {
	usual := scripted.Reply{Blocks: agentstream.Content{agentstream.TextBlock(prose(answerBytes))}, DeltaBytes: deltaBytes}
	long := scripted.Reply{Blocks: agentstream.Content{agentstream.TextBlock(prose(s.answerBytes))}, DeltaBytes: deltaBytes}
	return func(call *scripted.Call) scripted.Reply {
		switch isTimed := strings.HasSuffix(call.LastText(), timed); {
		case isTimed && s.resultBytes > 0 && len(call.Results()) == 0:
			return scripted.Answer(scripted.Use("mcp__dsh__tool_0", map[string]string{"path": "/a"}))
		case isTimed && s.answerBytes > 0:
			return long
		default:
			return usual
		}
	}
}

// opening returns a request that lacks only its question.
func (s scenario) opening() *agentstream.Request {
	request := &agentstream.Request{ConversationID: uuid.NewString(), Stream: true, BuiltinTools: new(!s.noBuiltinTools), System: prose(s.systemBytes)}
	for range s.exchanges {
		request.Messages = append(request.Messages, agentstream.UserText(prose(questionBytes)), agentstream.AssistantText(prose(answerBytes)))
	}
	return request
}

func (s scenario) question(h *harness) agentstream.Message {
	question := agentstream.UserText(prose(questionBytes) + timed)
	if s.imageSide == 0 {
		return question
	}
	noise := image.NewRGBA(image.Rect(0, 0, s.imageSide, s.imageSide))
	for i := range noise.Pix {
		if noise.Pix[i] = 0xff; i%4 != 3 {
			noise.Pix[i] = byte(rand.Uint32())
		}
	}
	var encoded bytes.Buffer
	h.check((&png.Encoder{CompressionLevel: png.NoCompression}).Encode(&encoded, noise))
	source := &agentstream.Source{Type: "base64", MediaType: "image/png", Data: base64.StdEncoding.EncodeToString(encoded.Bytes())}
	question.Content = append(agentstream.Content{{Type: agentstream.BlockImage, Source: source}}, question.Content...)
	return question
}

// catalog returns tools of about 1 kB each, as DSH's are.
func (s scenario) catalog() []agentstream.Tool {
	const schema = `{"type":"object","required":["path"],"additionalProperties":false,"properties":{
		"path":{"type":"string","description":%q},"mode":{"enum":["read","write"]},"limit":{"type":"integer","minimum":1},
		"rows":{"type":"array","items":{"type":"object","properties":{"key":{"oneOf":[{"type":"string"},{"type":"number"}]}}}}}}`
	tools := make([]agentstream.Tool, s.tools)
	for i := range tools {
		tools[i] = agentstream.Tool{Name: fmt.Sprint("tool_", i), Description: prose(500), InputSchema: fmt.Appendf(nil, schema, prose(150))}
	}
	return tools
}

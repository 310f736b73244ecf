package engine

import (
	"cmp"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/agentstream"
)

type usage struct {
	InputTokens      int64 `json:"input_tokens"`
	OutputTokens     int64 `json:"output_tokens"`
	CacheReadTokens  int64 `json:"cache_read_input_tokens"`
	CacheWriteTokens int64 `json:"cache_creation_input_tokens"`
	CacheWrites      struct {
		FiveMinutes int64 `json:"ephemeral_5m_input_tokens"`
		OneHour     int64 `json:"ephemeral_1h_input_tokens"`
	} `json:"cache_creation"`
}

// export converts the vendor's usage to the wire's. If a call wrote entries of both lifetimes,
// the shorter one applies to the end of the prompt, and so to the prompt as a whole.
func (u usage) export() agentstream.Usage {
	exported := agentstream.Usage{
		InputTokens: u.InputTokens, OutputTokens: u.OutputTokens, CacheReadTokens: u.CacheReadTokens, CacheWriteTokens: u.CacheWriteTokens,
	}
	if u.CacheWrites.FiveMinutes > 0 {
		exported.CacheSeconds = 5 * 60
	} else if u.CacheWrites.OneHour > 0 {
		exported.CacheSeconds = 60 * 60
	}
	return exported
}

// streamFrame carries one of the vendor's events.
type streamFrame struct {
	Parent string `json:"parent_tool_use_id"`
	Event  struct {
		Type    string `json:"type"`
		Message struct {
			ID    string `json:"id"`
			Model string `json:"model"`
			Usage usage  `json:"usage"`
		} `json:"message"`
		Block struct {
			Type agentstream.BlockType `json:"type"`
			ID   string                `json:"id"`
			Name string                `json:"name"`
		} `json:"content_block"`
		Delta struct {
			Text       string `json:"text"`
			Thinking   string `json:"thinking"`
			JSON       string `json:"partial_json"`
			StopReason string `json:"stop_reason"`
		} `json:"delta"`
		Usage usage `json:"usage"`
	} `json:"event"`
}

// stream tracks the events of one of the main agent's model calls.
type stream struct {
	started    StreamStarted
	usage      usage
	stopReason string
	text       streamedText
	// callID and input belong to the latest block, if that is an MCP tool call.
	callID string
	input  jsontext.Value
}

func (s *stream) read(frame streamFrame, emit func(Output)) {
	switch event := frame.Event; {
	case frame.Parent != "":
	case event.Type == "message_start":
		*s = stream{usage: event.Message.Usage}
		s.started = StreamStarted{MessageID: event.Message.ID, Model: event.Message.Model, Usage: s.usage.export()}
		emit(s.started)
	case event.Type == "content_block_start":
		s.callID, s.input = "", nil
		s.text.startBlock(event.Block.Type)
		if strings.HasPrefix(event.Block.Name, mcpPrefix) {
			s.callID = event.Block.ID
		}
	case event.Delta.Text != "":
		s.readText(event.Delta.Text, emit)
	case event.Delta.Thinking != "":
		emit(Delta{Type: agentstream.BlockThinking, Text: event.Delta.Thinking})
	case event.Type == "content_block_delta":
		if s.callID != "" {
			s.input = append(s.input, event.Delta.JSON...)
		}
		emit(Progress{})
	case event.Type == "message_delta":
		s.stopReason = event.Delta.StopReason
		// Each number is a running total, and is absent if it hasn't changed.
		s.usage = usage{
			InputTokens:      cmp.Or(event.Usage.InputTokens, s.usage.InputTokens),
			OutputTokens:     cmp.Or(event.Usage.OutputTokens, s.usage.OutputTokens),
			CacheReadTokens:  cmp.Or(event.Usage.CacheReadTokens, s.usage.CacheReadTokens),
			CacheWriteTokens: cmp.Or(event.Usage.CacheWriteTokens, s.usage.CacheWriteTokens),
			CacheWrites:      cmp.Or(event.Usage.CacheWrites, s.usage.CacheWrites),
		}
	case event.Type == "message_stop":
		emit(StreamEnded{Usage: s.usage.export(), Cut: s.stopReason == "", Refused: s.stopReason == stopRefusal})
	}
}

// streamedText holds white space back until its block is known to have words. The vendor sends blank
// text blocks, and the engine streams their deltas but then drops the blocks.
type streamedText struct {
	// leading holds the current block's text for as long as it is all white space.
	leading []byte
	// hasWords means that the current block has had something other than white space.
	hasWords bool
	// gap holds the text of the blank blocks that have followed a block with words.
	gap []byte
	// afterWords means that only blank text blocks lie between the current block and one with words.
	afterWords bool
}

func (t *streamedText) startBlock(kind agentstream.BlockType) {
	if kind == agentstream.BlockText && (t.hasWords || t.afterWords) {
		*t = streamedText{gap: append(t.gap, t.leading...), afterWords: true}
	} else {
		*t = streamedText{}
	}
}

// readText passes a delta on. Blank blocks between two texts, such as two citations, separate their words, so
// they are restored as one [Block]. Any other blank block is dropped.
func (s *stream) readText(delta string, emit func(Output)) {
	t := &s.text
	if !t.hasWords {
		if t.leading = append(t.leading, delta...); strings.TrimSpace(delta) == "" {
			emit(Progress{})
			return
		}
		if len(t.gap) > 0 {
			emit(Block{Block: agentstream.TextBlock(string(t.gap)), MessageID: s.started.MessageID, Model: s.started.Model, Usage: s.started.Usage})
		}
		delta, *t = string(t.leading), streamedText{hasWords: true}
	}
	emit(Delta{Type: agentstream.BlockText, Text: delta})
}

// written returns a call's input as it was streamed, or nil if it wasn't.
func (s *stream) written(callID string) jsontext.Value {
	if callID != s.callID {
		return nil
	}
	return s.input
}

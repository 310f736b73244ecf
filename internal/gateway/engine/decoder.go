package engine

import (
	"bufio"
	"bytes"
	"cmp"
	"fmt"
	"io"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/jsonx"
)

const (
	// maxFrameBytes leaves room for a frame that repeats a largest tool result.
	maxFrameBytes = 3 * agentstream.MaxBodyBytes
	readBytes     = 32 << 10
)

// decoder turns the engine's frames into outputs, and itself answers the requests that need no decision.
type decoder struct {
	tools *toolServer
	send  func(object)

	usage     usage  // of the stream in progress
	errorKind string // of the turn in progress
}

// readAll decodes r to its end. It returns an error only for a frame that it can't read.
func (d *decoder) readAll(r io.Reader, emit func(Output)) error {
	limited := &io.LimitedReader{R: r}
	lines := bufio.NewReaderSize(limited, readBytes)
	for {
		limited.N = maxFrameBytes
		line, err := lines.ReadBytes('\n')
		if limited.N == 0 {
			return fmt.Errorf("the engine printed a line of over %d bytes", maxFrameBytes)
		}
		if err != nil {
			return nil //nolint:nilerr // The engine has ended, and its exit says more than this does.
		}
		if len(bytes.TrimSpace(line)) == 0 {
			continue
		}
		if err := d.decode(line, emit); err != nil {
			return fmt.Errorf("the engine printed something that isn't its protocol: %w", err)
		}
	}
}

// decode reads one frame. The type comes first, since unknown frames, which are
// ignored, may use the same names for other things.
func (d *decoder) decode(line []byte, emit func(Output)) error {
	var head struct {
		Type    string `json:"type"`
		Subtype string `json:"subtype"`
	}
	if err := json.Unmarshal(line, &head, jsonx.Options); err != nil {
		return err
	}
	switch head.Type {
	case "stream_event":
		return with(line, func(f streamFrame) { d.stream(f, emit) })
	case "assistant":
		return with(line, func(f assistantFrame) { d.assistant(f, emit) })
	case "control_request":
		return d.controlRequest(line, emit)
	case "control_response":
		return with(line, func(f replyFrame) { emit(f.Reply) })
	case "rate_limit_event":
		return with(line, func(f limitsFrame) { emit(f.Limits) })
	case "result":
		return with(line, func(result Result) {
			result.errorKind, d.errorKind = d.errorKind, ""
			emit(result)
		})
	case "system":
		return system(head.Subtype, line, emit)
	default:
		return nil
	}
}

func with[T any](line []byte, use func(T)) error {
	var frame T
	if err := json.Unmarshal(line, &frame, jsonx.Options); err != nil {
		return err
	}
	use(frame)
	return nil
}

type replyFrame struct {
	Reply reply `json:"response"`
}

type limitsFrame struct {
	Limits PlanLimits `json:"rate_limit_info"`
}

type noticeFrame struct {
	Content string `json:"content"`
}

func system(subtype string, line []byte, emit func(Output)) error {
	switch subtype {
	case "init":
		return with(line, func(started TurnStarted) { emit(started) })
	case "api_retry":
		return with(line, func(retry Retry) { emit(retry) })
	case "informational":
		return with(line, func(f noticeFrame) { emit(Notice(f.Content)) })
	case "compact_boundary":
		emit(Notice("the engine compacted its context: the model now sees a summary of the earlier conversation"))
	}
	return nil
}

type usage struct {
	InputTokens      int64 `json:"input_tokens"`
	OutputTokens     int64 `json:"output_tokens"`
	CacheReadTokens  int64 `json:"cache_read_input_tokens"`
	CacheWriteTokens int64 `json:"cache_creation_input_tokens"`
}

type streamFrame struct {
	Parent string `json:"parent_tool_use_id"`
	Event  struct {
		Type    string `json:"type"`
		Message struct {
			ID    string `json:"id"`
			Usage usage  `json:"usage"`
		} `json:"message"`
		Delta struct {
			Text     string `json:"text"`
			Thinking string `json:"thinking"`
		} `json:"delta"`
		Usage usage `json:"usage"`
	} `json:"event"`
}

func (d *decoder) stream(frame streamFrame, emit func(Output)) {
	switch event := frame.Event; {
	case frame.Parent != "":
	case event.Type == "message_start":
		d.usage = event.Message.Usage
		emit(StreamStarted{MessageID: event.Message.ID})
	case event.Delta.Text != "":
		emit(Delta{Type: agentstream.BlockText, Text: event.Delta.Text})
	case event.Delta.Thinking != "":
		emit(Delta{Type: agentstream.BlockThinking, Text: event.Delta.Thinking})
	case event.Type == "message_delta":
		// Each number is a running total, and is absent if it hasn't changed.
		d.usage = usage{
			InputTokens:      cmp.Or(event.Usage.InputTokens, d.usage.InputTokens),
			OutputTokens:     cmp.Or(event.Usage.OutputTokens, d.usage.OutputTokens),
			CacheReadTokens:  cmp.Or(event.Usage.CacheReadTokens, d.usage.CacheReadTokens),
			CacheWriteTokens: cmp.Or(event.Usage.CacheWriteTokens, d.usage.CacheWriteTokens),
		}
	case event.Type == "message_stop":
		emit(StreamEnded{Usage: agentstream.Usage(d.usage)})
	}
}

type assistantFrame struct {
	Parent    string `json:"parent_tool_use_id"`
	ErrorKind string `json:"error"`
	Message   struct {
		ID      string `json:"id"`
		Model   string `json:"model"`
		Usage   usage  `json:"usage"`
		Content []struct {
			Type     agentstream.BlockType `json:"type"`
			Text     string                `json:"text"`
			Thinking string                `json:"thinking"`
			ID       string                `json:"id"`
			Name     string                `json:"name"`
			Input    jsontext.Value        `json:"input"`
		} `json:"content"`
	} `json:"message"`
}

func (d *decoder) assistant(frame assistantFrame, emit func(Output)) {
	// The engine words its errors as if the model had said them.
	if frame.ErrorKind != "" || frame.Message.Model == "<synthetic>" {
		if frame.Parent == "" {
			d.errorKind = frame.ErrorKind
		}
		return
	}
	for _, b := range frame.Message.Content {
		emit(Block{
			Block:     agentstream.Block{Type: b.Type, Text: cmp.Or(b.Text, b.Thinking), ID: b.ID, Name: b.Name, Input: b.Input},
			MessageID: frame.Message.ID,
			Subagent:  frame.Parent != "",
			Usage:     agentstream.Usage(frame.Message.Usage),
		})
	}
}

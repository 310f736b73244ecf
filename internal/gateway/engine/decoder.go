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
	// maxFrameBytes leaves room for a frame that contains the largest tool result more than once.
	maxFrameBytes = 3 * agentstream.MaxBodyBytes
	readBytes     = 32 << 10
)

// decoder converts the engine's frames to outputs. It answers by itself the control requests that need no decision.
type decoder struct {
	tools *toolServer
	send  func(object)
	log   *errorLog

	stream  stream  // the main agent's latest model call
	problem Problem // the main agent's latest failure

	delegations delegations
	reports     subagentReports
}

// readAll decodes r to its end. It returns an error only for a frame that it can't parse.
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
			return nil //nolint:nilerr // The engine has exited, and its exit status is more informative.
		}
		if len(bytes.TrimSpace(line)) == 0 {
			continue
		}
		if err := d.decode(line, emit); err != nil {
			return fmt.Errorf("the engine printed something that isn't its protocol: %w", err)
		}
	}
}

// decode parses one frame. It reads the type first, because frames of unknown types,
// which are ignored, may use the same field names for other things.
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
		return with(line, func(f streamFrame) { d.stream.read(f, emit) })
	case "assistant":
		return with(line, func(f assistantFrame) { d.assistant(f, emit) })
	case "user":
		d.delegations.readResults(line, emit)
		return nil
	case "control_request":
		return d.controlRequest(line, emit)
	case "control_response":
		return with(line, func(f replyFrame) { emit(f.Reply) })
	case "rate_limit_event":
		return with(line, func(f limitsFrame) { emit(f.Limits.withNearest()) })
	case "result":
		d.log.tell(emit)
		return with(line, func(result Result) {
			result.Problem, d.problem, d.stream = d.problem, Problem{}, stream{}
			d.delegations = delegations{}
			emit(result)
		})
	case "transcript_mirror":
		d.delegations.readTranscript(line, emit)
		emit(mirrorFrame(line))
		return nil
	case "system":
		return d.system(head.Subtype, line, emit)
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

type statusFrame struct {
	Status string `json:"status"`
}

type noticeFrame struct {
	Content string `json:"content"`
}

func (d *decoder) system(subtype string, line []byte, emit func(Output)) error {
	switch subtype {
	case "init":
		return with(line, func(started TurnStarted) { emit(started) })
	case "status":
		return with(line, func(f statusFrame) {
			switch f.Status {
			case "compacting":
				emit(Compacting{})
			case "requesting":
				d.problem = Problem{}
				emit(Requesting{ContextFull: d.stream.stopReason == stopContextFull})
			}
		})
	case "task_started":
		return with(line, d.delegations.noteTask)
	case "api_retry":
		return with(line, func(retry Retry) { emit(retry) })
	case "informational":
		return with(line, func(f noticeFrame) { emit(Notice(f.Content)) })
	case "compact_boundary":
		d.stream = stream{}
		emit(Notice("the engine compacted its context: the model now sees a summary of the earlier conversation"))
	}
	return nil
}

type assistantFrame struct {
	Parent string `json:"parent_tool_use_id"`
	Problem
	Message struct {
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
	message := frame.Message
	// The engine reports its own errors as synthetic assistant messages.
	if frame.Kind != "" || message.Model == "<synthetic>" {
		if frame.Name == "media_removed" {
			emit(Notice(fmt.Sprintf("the vendor refused an attachment (%s, %s), and the model was asked again without it",
				frame.Details.Media, frame.Details.MediaReason)))
		} else if frame.Parent == "" {
			d.problem = frame.Problem
		}
		return
	}
	for _, b := range message.Content {
		block := Block{
			Block:     agentstream.Block{Type: b.Type, Text: cmp.Or(b.Text, b.Thinking), ID: b.ID, Name: b.Name, Input: b.Input},
			MessageID: message.ID,
			Model:     message.Model,
			Subagent:  frame.Parent != "",
			Parent:    frame.Parent,
			Usage:     message.Usage.export(),
			Written:   d.stream.written(b.ID),
		}
		d.delegations.note(block)
		emit(block)
	}
}

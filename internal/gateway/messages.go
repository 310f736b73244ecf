package gateway

import (
	"fmt"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/jsonx"
)

// postedMessage and postedBlock are a message and a block as a host may post them: either in the format of
// the Messages API, or in DSH's format, which some DSH adapters forward unchanged.
type postedMessage struct {
	Role       agentstream.Role `json:"role"`
	Content    postedContent    `json:"content"`
	ToolCallID string           `json:"toolCallId"`
	IsError    bool             `json:"isError"`
}

type postedBlock struct {
	agentstream.Block
	Arguments  string    `json:"arguments"`
	ToolCallID string    `json:"toolCallId"`
	Failed     bool      `json:"isError"`
	Attachment *struct{} `json:"attachment"`
}

// postedContent decodes null as no blocks. Missing content stays nil, and is rejected later.
type postedContent agentstream.Content

func (c *postedContent) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	if dec.PeekKind() == 'n' {
		*c = postedContent{}
		return dec.SkipValue()
	}
	return (*agentstream.Content)(c).UnmarshalJSONFrom(dec)
}

func (m postedMessage) translate() agentstream.Message {
	content := agentstream.Content(m.Content)
	if m.Role != "tool" {
		return agentstream.Message{Role: m.Role, Content: content}
	}
	result := agentstream.Block{Type: agentstream.BlockToolResult, ToolUseID: m.ToolCallID, Content: content, IsError: m.IsError}
	return agentstream.Message{Role: agentstream.RoleUser, Content: agentstream.Content{result}}
}

// translate converts the block to the format of the Messages API. If that isn't possible, it returns a note for the model.
func (b *postedBlock) translate() (_ agentstream.Block, carried bool) {
	switch {
	case b.Attachment != nil && b.Source == nil:
		// The attachment's bytes are in DSH's own store.
		return agentstream.TextBlock(fmt.Sprintf("[%.40s left out: the host sent only a reference to it]", b.Type)), false
	case b.Type == "reasoning":
		return agentstream.Block{Type: agentstream.BlockThinking}, true
	case b.Type == "tool-call":
		return agentstream.Block{Type: agentstream.BlockToolUse, ID: b.ID, Name: b.Name, Input: jsonx.Arguments(b.Arguments)}, true
	case b.Type == "tool-result":
		return agentstream.Block{Type: agentstream.BlockToolResult, ToolUseID: b.ToolCallID, Content: b.Content, IsError: b.Failed}, true
	default:
		return b.Block, true
	}
}

// conversationReader decodes the messages and blocks of one body, and stops as soon as they exceed a limit.
type conversationReader struct {
	messages, blocks, uncarried int
}

func (r *conversationReader) message(dec *jsontext.Decoder, message *agentstream.Message) error {
	if r.messages++; r.messages > agentstream.MaxMessages {
		return tooLarge("messages", fmt.Sprintf("%d messages", agentstream.MaxMessages))
	}
	var posted postedMessage
	err := json.UnmarshalDecode(dec, &posted)
	*message = posted.translate()
	return err
}

func (r *conversationReader) block(dec *jsontext.Decoder, block *agentstream.Block) error {
	if r.blocks++; r.blocks > agentstream.MaxBlocks {
		return tooLarge("messages", fmt.Sprintf("%d content blocks", agentstream.MaxBlocks))
	}
	if dec.StackDepth() > jsonx.MaxDepth {
		return badRequest("messages may be nested at most %d deep", jsonx.MaxDepth)
	}
	var posted postedBlock
	err := json.UnmarshalDecode(dec, &posted)
	var carried bool
	if *block, carried = posted.translate(); !carried {
		r.uncarried++
	}
	return err
}

func (r *conversationReader) warnings() []string {
	if r.uncarried == 0 {
		return nil
	}
	return []string{fmt.Sprintf("%d of DSH's attachments are left out, since the request holds no bytes for them; subgate's own provider sends them", r.uncarried)}
}

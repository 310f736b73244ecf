package history

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/jsonx"
)

// maxCallName is the vendor's limit on the length of the name in a past tool call.
const maxCallName = 128

var (
	plainBlocks  = []agentstream.BlockType{agentstream.BlockText, agentstream.BlockImage, agentstream.BlockDocument}
	blocksByRole = map[agentstream.Role][]agentstream.BlockType{
		agentstream.RoleSystem:    {agentstream.BlockText},
		agentstream.RoleUser:      {agentstream.BlockText, agentstream.BlockImage, agentstream.BlockDocument, agentstream.BlockToolResult},
		agentstream.RoleAssistant: {agentstream.BlockText, agentstream.BlockToolUse, agentstream.BlockThinking, agentstream.BlockRedactedThinking},
	}

	// notInName matches the characters that the vendor rejects in a tool call's name or ID.
	notInName = regexp.MustCompile(`[^a-zA-Z0-9_-]`)
)

// checker validates one message's blocks, and returns those that the model will see. It drops thinking, and
// blank text, which the vendor rejects. Its errors start with the name of the invalid field.
type checker struct {
	// newest means that the host can still change the message, so a block that can't be sent is an error. In an older
	// message, such a block is replaced with a note, because otherwise the conversation could never continue.
	newest bool
	// leftOut says which blocks were replaced with notes, and why.
	leftOut []string
}

// unsendable is the error for a block that is well formed, but that the vendor would reject.
type unsendable struct{ error }

// CheckInterjection validates a message that the user added during a tool call, and
// returns its blocks. An error starts with the name of the invalid field.
func CheckInterjection(message agentstream.Message) (agentstream.Content, error) {
	if message.Role != agentstream.RoleUser {
		return nil, fmt.Errorf("role must be user, not %.40q", message.Role)
	}
	return (&checker{newest: true}).content(message.Content, plainBlocks, nil)
}

// message validates a message. open counts, by ID, the tool calls that await a result, and message updates it.
func (c *checker) message(message agentstream.Message, open map[string]int) (agentstream.Content, error) {
	allowed, ok := blocksByRole[message.Role]
	if !ok {
		return nil, fmt.Errorf("role must be user, assistant or system, not %.40q", message.Role)
	}
	if message.Content == nil {
		return nil, errors.New("content is required: a string or a list of blocks")
	}
	return c.content(message.Content, allowed, open)
}

func (c *checker) content(content agentstream.Content, allowed []agentstream.BlockType, open map[string]int) (agentstream.Content, error) {
	var kept agentstream.Content
	for i, block := range content {
		if !slices.Contains(allowed, block.Type) {
			return nil, fmt.Errorf("content[%d].type must be one of %v here, not %.40q", i, allowed, block.Type)
		}
		checked, err := c.block(block, open)
		if _, ok := errors.AsType[unsendable](err); ok && !c.newest {
			c.leftOut = append(c.leftOut, fmt.Sprintf("its %s is left out: %v", block.Type, err))
			checked, err = note(block.Type, err.Error()), nil
		}
		if err != nil {
			return nil, fmt.Errorf("content[%d].%w", i, err)
		}
		if checked.Type != "" {
			kept = append(kept, checked)
		}
	}
	return kept, nil
}

// note returns a text that tells the model about a block that it doesn't receive.
func note(kind agentstream.BlockType, reason string) agentstream.Block {
	return agentstream.TextBlock(fmt.Sprintf("[%s left out: %s]", kind, reason))
}

// block returns a copy of b with only the fields of its type, or the zero block if b must be dropped.
func (c *checker) block(b agentstream.Block, open map[string]int) (kept agentstream.Block, err error) {
	if jsonx.TooDeep(b.Citations) {
		return kept, fmt.Errorf("citations may be nested at most %d deep", jsonx.MaxDepth)
	}
	switch b.Type {
	case agentstream.BlockText:
		if !IsBlank(b.Text) {
			kept = agentstream.Block{Type: b.Type, Text: b.Text, Citations: b.Citations}
		}
		return kept, nil
	case agentstream.BlockImage:
		return checkImage(b)
	case agentstream.BlockDocument:
		return c.document(b)
	case agentstream.BlockToolUse:
		open[b.ID]++
		return checkCall(b)
	case agentstream.BlockToolResult:
		if open[b.ToolUseID] == 0 {
			// The engine would silently drop such a result.
			return kept, unsendable{fmt.Errorf("tool_use_id %.80q answers no open tool_use of the assistant's last turn", b.ToolUseID)}
		}
		open[b.ToolUseID]--
		kept = agentstream.Block{Type: b.Type, ToolUseID: b.ToolUseID, IsError: b.IsError}
		if kept.Content, err = c.content(b.Content, plainBlocks, nil); b.IsError && len(kept.Content) == 0 {
			kept.Content = agentstream.Content{agentstream.TextBlock("[The tool failed, and gave no reason.]")}
		}
		return kept, err
	default:
		return kept, nil
	}
}

// IsBlank reports whether text is only white space, which the vendor rejects in a text block.
func IsBlank(text string) bool { return strings.TrimSpace(text) == "" }

func checkCall(b agentstream.Block) (agentstream.Block, error) {
	name := fmt.Sprintf("%.*s", maxCallName, notInName.ReplaceAllString(b.Name, "_"))
	kept := agentstream.Block{Type: b.Type, ID: b.ID, Name: name, Input: b.Input}
	var err error
	switch {
	case b.ID == "":
		err = errors.New("id is required")
	case b.Name == "":
		err = errors.New("name is required")
	case b.Input == nil:
		kept.Input = jsontext.Value("{}")
	case b.Input.Kind() != '{':
		err = errors.New("input must be an object")
	case jsonx.TooDeep(b.Input):
		kept.Input = jsonx.Arguments(string(b.Input))
	}
	return kept, err
}

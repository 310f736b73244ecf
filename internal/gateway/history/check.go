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

// maxCallName is the vendor's limit on the name in a past tool call.
const maxCallName = 128

var (
	plainBlocks  = []agentstream.BlockType{agentstream.BlockText, agentstream.BlockImage, agentstream.BlockDocument}
	blocksByRole = map[agentstream.Role][]agentstream.BlockType{
		agentstream.RoleSystem:    {agentstream.BlockText},
		agentstream.RoleUser:      {agentstream.BlockText, agentstream.BlockImage, agentstream.BlockDocument, agentstream.BlockToolResult},
		agentstream.RoleAssistant: {agentstream.BlockText, agentstream.BlockToolUse, agentstream.BlockThinking, agentstream.BlockRedactedThinking},
	}

	// notInName matches what the vendor refuses in a call's name or ID.
	notInName = regexp.MustCompile(`[^a-zA-Z0-9_-]`)
)

// checker turns one message's blocks into those that the model is to see. It leaves out
// thinking, and blank text, which the vendor refuses. Its errors start with the field at fault.
type checker struct {
	// newest says that the host can still change the message, so a block that can't be sent is
	// an error. In any other message it gives way to a note, or the conversation could never go on.
	newest bool
	// leftOut says which blocks gave way to notes, and why.
	leftOut []string
}

// unsendable is the fault of a block that is well formed, but that the vendor would refuse.
type unsendable struct{ error }

// CheckInterjection returns the blocks of a message that the user added during a tool call.
// An error starts with the field at fault.
func CheckInterjection(message agentstream.Message) (agentstream.Content, error) {
	if message.Role != agentstream.RoleUser {
		return nil, fmt.Errorf("role must be user, not %.40q", message.Role)
	}
	return (&checker{newest: true}).content(message.Content, plainBlocks, nil)
}

// message checks a message. open counts, by ID, the calls that await a result, and is kept up.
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
			return nil, fmt.Errorf("content[%d].type must here be one of %v, not %.40q", i, allowed, block.Type)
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

// note tells the model of a block that it doesn't get.
func note(kind agentstream.BlockType, reason string) agentstream.Block {
	return agentstream.TextBlock(fmt.Sprintf("[%s left out: %s]", kind, reason))
}

// block returns only the fields that b's type has, or the zero block if b is to be left out.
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
			// The engine would drop it in silence.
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

// IsBlank reports whether the vendor would refuse a text block for holding only spaces.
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

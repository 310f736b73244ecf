package history

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/agentstream"
)

var (
	plainBlocks  = []agentstream.BlockType{agentstream.BlockText, agentstream.BlockImage, agentstream.BlockDocument}
	blocksByRole = map[agentstream.Role][]agentstream.BlockType{
		agentstream.RoleSystem:    {agentstream.BlockText},
		agentstream.RoleUser:      {agentstream.BlockText, agentstream.BlockImage, agentstream.BlockDocument, agentstream.BlockToolResult},
		agentstream.RoleAssistant: {agentstream.BlockText, agentstream.BlockToolUse, agentstream.BlockThinking, agentstream.BlockRedactedThinking},
	}
)

// check returns the blocks of message that the model is to see. It leaves out thinking,
// and blank text, which the vendor refuses. An error starts with the field at fault.
func check(message agentstream.Message) (agentstream.Content, error) {
	allowed, ok := blocksByRole[message.Role]
	if !ok {
		return nil, fmt.Errorf("role must be user, assistant or system, not %.40q", message.Role)
	}
	if message.Content == nil {
		return nil, errors.New("content is required: a string or a list of blocks")
	}
	return checkContent(message.Content, allowed)
}

// CheckInterjection returns the blocks of a message that the user added during a tool call.
// An error starts with the field at fault.
func CheckInterjection(message agentstream.Message) (agentstream.Content, error) {
	if message.Role != agentstream.RoleUser {
		return nil, fmt.Errorf("role must be user, not %.40q", message.Role)
	}
	return checkContent(message.Content, plainBlocks)
}

func checkContent(content agentstream.Content, allowed []agentstream.BlockType) (agentstream.Content, error) {
	var kept agentstream.Content
	for i, block := range content {
		if !slices.Contains(allowed, block.Type) {
			return nil, fmt.Errorf("content[%d].type must here be one of %v, not %.40q", i, allowed, block.Type)
		}
		block, err := checkBlock(block)
		if err != nil {
			return nil, fmt.Errorf("content[%d].%w", i, err)
		}
		if block.Type != "" {
			kept = append(kept, block)
		}
	}
	return kept, nil
}

// checkBlock returns only the fields that b's type has, or the zero block if b is to be left out.
func checkBlock(b agentstream.Block) (kept agentstream.Block, err error) {
	switch b.Type {
	case agentstream.BlockText:
		if strings.TrimSpace(b.Text) != "" {
			kept = agentstream.Block{Type: b.Type, Text: b.Text, Citations: b.Citations}
		}
	case agentstream.BlockImage:
		kept, err = agentstream.Block{Type: b.Type, Source: b.Source}, checkSource(b, "base64", "url")
		if err == nil && b.Source.Type == "base64" && !slices.Contains(agentstream.ImageTypes(), b.Source.MediaType) {
			err = fmt.Errorf("source.media_type must be one of %v, not %.40q", agentstream.ImageTypes(), b.Source.MediaType)
		}
	case agentstream.BlockDocument:
		kept = agentstream.Block{Type: b.Type, Source: b.Source, Title: b.Title, Context: b.Context, Citations: b.Citations}
		err = checkSource(b, "base64", "url", "text", "content")
	case agentstream.BlockToolUse:
		kept = agentstream.Block{Type: b.Type, ID: b.ID, Name: b.Name, Input: b.Input}
		switch {
		case b.ID == "":
			err = errors.New("id is required")
		case b.Name == "":
			err = errors.New("name is required")
		case b.Input == nil:
			kept.Input = jsontext.Value("{}")
		case b.Input.Kind() != '{':
			err = errors.New("input must be an object")
		}
	case agentstream.BlockToolResult:
		kept = agentstream.Block{Type: b.Type, ToolUseID: b.ToolUseID, IsError: b.IsError}
		kept.Content, err = checkContent(b.Content, plainBlocks)
	}
	return kept, err
}

func checkSource(b agentstream.Block, types ...string) error {
	switch source := b.Source; {
	case source == nil:
		return errors.New("source is required")
	case !slices.Contains(types, source.Type):
		return fmt.Errorf("source.type must be one of %v, not %.40q", types, source.Type)
	case source.Data == "" && source.URL == "" && len(source.Content) == 0:
		return errors.New("source is empty")
	default:
		return nil
	}
}

package hosttools

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/history"
	"github.com/subgate/subgate/internal/gateway/picture"
	"github.com/subgate/subgate/internal/jsonx"
)

const imageMarker = "<dsh-read-image-v1>"

// outcomeOf converts a host's reply to what the model will see: text and images that the vendor accepts.
func outcomeOf(reply agentstream.Reply, tool string) (outcome Outcome) {
	blocks := reply.MCPContent
	switch {
	case !reply.OK:
		return Refusal(errors.New(cmp.Or(reply.Error, "the host gave no reason")))
	case blocks == nil:
		value, err := json.Marshal(reply.Value, jsonx.Options)
		if err != nil {
			return Refusal(err)
		}
		return Outcome{Content: text(string(value))}
	case reply.MCPImageVersion == agentstream.ImageProtocol && len(blocks) > 0 && strings.TrimSpace(blocks[0].Text) == imageMarker:
		blocks = blocks[1:]
	}
	var leftOut []string
	for _, block := range blocks {
		content, err := carry(block)
		if err != nil {
			content = text(fmt.Sprintf("[left out: %v]", err))
			leftOut = append(leftOut, err.Error())
		}
		outcome.Content = append(outcome.Content, content...)
	}
	if len(leftOut) > 0 {
		outcome.Warning = fmt.Sprintf("the model gets a note instead of part of the result of %.200q: %.1000s", tool, strings.Join(leftOut, "; "))
	}
	return outcome
}

// carry converts one block of MCP content to text or an image. If that isn't possible, its error describes the block.
func carry(block agentstream.MCPBlock) ([]agentstream.MCPBlock, error) {
	switch resource := block.Resource; {
	case block.Type == agentstream.BlockText && history.IsBlank(block.Text):
		return nil, nil
	case block.Type == agentstream.BlockText:
		return text(block.Text), nil
	case block.Type == agentstream.BlockImage:
		return image(block.Data)
	case block.Type == agentstream.BlockResourceLink:
		return text(strings.TrimSpace(fmt.Sprintf("[Link to the resource %s at %s] %s", block.Name, block.URI, block.Description))), nil
	case block.Type != agentstream.BlockResource || resource == nil:
		return nil, fmt.Errorf("content of type %.40q, which the model can't take", block.Type)
	case resource.Blob == "":
		return text(fmt.Sprintf("[Resource at %s]\n%s", resource.URI, resource.Text)), nil
	default:
		return blob(resource)
	}
}

func blob(resource *agentstream.MCPResource) ([]agentstream.MCPBlock, error) {
	if strings.HasPrefix(resource.MimeType, "image/") {
		return image(resource.Blob)
	}
	words, err := history.DecodeText(resource.Blob)
	if err != nil || !strings.HasPrefix(resource.MimeType, "text/") {
		return nil, fmt.Errorf("the resource at %.200q, of type %.40q, which is neither text nor an image", resource.URI, resource.MimeType)
	}
	return text(fmt.Sprintf("[Resource at %s]\n%s", resource.URI, words)), nil
}

func image(data string) ([]agentstream.MCPBlock, error) {
	info, err := picture.Inspect(data)
	if err != nil {
		return nil, fmt.Errorf("an image whose data %w", err)
	}
	return []agentstream.MCPBlock{{Type: agentstream.BlockImage, Data: data, MimeType: info.MediaType}}, nil
}

func text(words string) []agentstream.MCPBlock {
	return []agentstream.MCPBlock{{Type: agentstream.BlockText, Text: words}}
}

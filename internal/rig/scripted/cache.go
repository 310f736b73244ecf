package scripted

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/internal/jsonx"
)

// UncachedBytes models the vendor's prompt cache. For each call, it returns the size of
// what follows the longest prefix that an earlier call ended with a cache mark.
func UncachedBytes(calls []*Call) ([]int, error) {
	cached := map[[sha256.Size]byte]bool{}
	sizes := make([]int, len(calls))
	for i, call := range calls {
		blocks, err := call.promptBlocks()
		if err != nil {
			return nil, fmt.Errorf("call %d: %w", i, err)
		}
		prefix := sha256.Sum256([]byte(call.Model))
		for _, block := range blocks {
			_, marked := block["cache_control"]
			delete(block, "cache_control")
			encoded, err := json.Marshal(block, jsonx.Options, json.Deterministic(true))
			if err != nil {
				return nil, fmt.Errorf("call %d: %w", i, err)
			}
			prefix = sha256.Sum256(append(prefix[:], encoded...))
			sizes[i] += len(encoded)
			if cached[prefix] {
				sizes[i] = 0
			}
			if marked {
				cached[prefix] = true
			}
		}
	}
	return sizes, nil
}

// promptBlocks returns the tools, the system prompt and the messages, in the cache's order.
func (c *Call) promptBlocks() ([]object, error) {
	var body struct {
		Tools    []object `json:"tools"`
		System   []object `json:"system"`
		Messages []object `json:"messages"`
	}
	if err := json.Unmarshal(c.Body, &body, jsonx.Options); err != nil {
		return nil, err
	}
	blocks := body.Tools
	for _, block := range body.System {
		// The billing line is a header in the guise of a block, and no part of the prompt.
		if text, _ := block["text"].(string); !strings.HasPrefix(text, "x-anthropic-billing-header") {
			blocks = append(blocks, block)
		}
	}
	for _, message := range body.Messages {
		content, isList := message["content"].([]any)
		if !isList {
			content = []any{object{"type": "text", "text": message["content"]}}
		}
		for _, item := range content {
			if block, ok := item.(object); ok {
				block["role"] = message["role"]
				blocks = append(blocks, block)
			}
		}
	}
	return blocks, nil
}

package scripted

import (
	"encoding/base64"
	"strings"

	"github.com/subgate/subgate/agentstream"
)

// Thought is what the model thinks before an answer that has no thinking of its own.
const Thought = "Let me think."

// thinks reports whether the request lets the model think.
func (r *request) thinks() bool {
	return r.Thinking.Type == "adaptive" || r.Thinking.Type == "enabled" || traitsOf(r.Model).alwaysThinks()
}

func checkThinkingType(r *request) *Breach {
	const useAdaptive = `is not supported for this model. Use "thinking.type.adaptive" and "output_config.effort" to control thinking behavior.`
	switch model, kind := traitsOf(r.Model), r.Thinking.Type; {
	case kind == "enabled" && model.generation >= 47, kind == "disabled" && model.alwaysThinks():
		return breach(RuleThinkingType, `"thinking.type.%s" %s`, kind, useAdaptive)
	case kind == "adaptive" && model.generation <= 45:
		return breach(RuleThinkingType, "adaptive thinking is not supported on this model")
	}
	return nil
}

// sign returns a signature with two halves: one covers the thinking's text, and the other the prompt that it answers.
func sign(thinking string, prompt digest) string {
	words := digest{}.then([]byte(thinking))
	return base64.StdEncoding.EncodeToString(append(words[:signatureHalf], prompt[:signatureHalf]...))
}

// signatureHalf is a multiple of three, so that the two halves don't share a base64 character.
const signatureHalf = 12

// checkSignatures verifies the thinking that was sent back. It also returns the digest to which the answer's
// thinking will be bound. That digest excludes thinking blocks, since a client may omit them.
func checkSignatures(prompt []part) (digest, *Breach) {
	var read, answered digest
	for _, p := range prompt {
		if p.block.Type != agentstream.BlockThinking {
			if read = read.then(p.content[:]); p.role != agentstream.RoleAssistant {
				answered = read
			}
			continue
		}
		switch want := sign(p.block.Thinking, answered); {
		case p.block.Signature == want:
		case strings.HasPrefix(p.block.Signature, want[:len(want)/2]):
			return digest{}, breach(RuleSignature, "messages.%d.content.%d: Invalid `signature` in `thinking` block. The block is bound to a different conversation. "+
				"Remove the block, or set `thinking.block_binding.prefix_mismatch_behavior` to \"drop_block\".", p.message, p.index)
		case strings.HasSuffix(p.block.Signature, want[len(want)/2:]):
			return digest{}, breach(RuleSignature, "messages.%d.content.%d: `thinking` or `redacted_thinking` blocks in the latest assistant message cannot be modified. "+
				"These blocks must remain as they were in the original response.", p.message, p.index)
		default:
			return digest{}, breach(RuleSignature, "messages.%d.content.%d: Invalid `signature` in `thinking` block", p.message, p.index)
		}
	}
	return answered, nil
}

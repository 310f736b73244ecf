package scripted

import (
	"crypto/sha256"
	"fmt"
	"iter"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/jsonx"
)

// request is a call's body as the vendor parses it. Unlike [Call], it has everything that the rules
// and the cache depend on, and it is discarded once the call has been validated.
type request struct {
	Model    string    `json:"model"`
	Tools    []tool    `json:"tools"`
	System   blocks    `json:"system"`
	Messages []message `json:"messages"`
	Thinking struct {
		Type string `json:"type"`
	} `json:"thinking"`
	ToolChoice   jsontext.Value `json:"tool_choice"`
	OutputConfig struct {
		Effort string `json:"effort"`
	} `json:"output_config"`

	bytes     int
	userAgent string
}

type tool struct {
	// Type is set for a tool that the vendor defines, such as its web search.
	Type     string         `json:"type,omitzero"`
	Name     string         `json:"name"`
	Schema   jsontext.Value `json:"input_schema,omitzero"`
	Deferred bool           `json:"defer_loading,omitzero"`
	Mark     *mark          `json:"cache_control,omitzero"`
	Rest     jsontext.Value `json:",embed"`
}

type message struct {
	Role    agentstream.Role `json:"role"`
	Content blocks           `json:"content"`
}

type block struct {
	Type      agentstream.BlockType `json:"type"`
	Text      string                `json:"text,omitzero"`
	Thinking  string                `json:"thinking,omitzero"`
	Signature string                `json:"signature,omitzero"`
	ID        string                `json:"id,omitzero"`
	ToolUseID string                `json:"tool_use_id,omitzero"`
	IsError   bool                  `json:"is_error,omitzero"`
	Content   blocks                `json:"content,omitzero"`
	Source    *agentstream.Source   `json:"source,omitzero"`
	Mark      *mark                 `json:"cache_control,omitzero"`
	Rest      jsontext.Value        `json:",embed"`
}

// mark is a cache breakpoint: it asks the vendor to cache the prompt up to the block that carries it.
type mark struct {
	TTL string `json:"ttl"`
}

// blocks is a message's content. On the wire, a string stands for one text block.
type blocks []block

// UnmarshalJSONFrom implements [json.UnmarshalerFrom].
func (b *blocks) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	if dec.PeekKind() != '"' {
		return json.UnmarshalDecode(dec, (*[]block)(b))
	}
	var text string
	if err := json.UnmarshalDecode(dec, &text); err != nil || text == "" {
		return err
	}
	*b = blocks{{Type: agentstream.BlockText, Text: text}}
	return nil
}

// everyBlock yields each block of the messages, including those inside tool
// results, with the path by which the vendor's errors name it.
func (r *request) everyBlock() iter.Seq2[string, *block] {
	return func(yield func(string, *block) bool) {
		for i, message := range r.Messages {
			for j := range message.Content {
				outer, path := &message.Content[j], fmt.Sprintf("messages.%d.content.%d", i, j)
				if !yield(path, outer) {
					return
				}
				for k := range outer.Content {
					if !yield(fmt.Sprintf("%s.%s.content.%d", path, outer.Type, k), &outer.Content[k]) {
						return
					}
				}
			}
		}
	}
}

type digest [sha256.Size]byte

// then returns the digest of the data that d covers, followed by more.
func (d digest) then(more []byte) digest {
	hash := sha256.New()
	hash.Write(d[:])
	hash.Write(more)
	return digest(hash.Sum(nil))
}

// A part is one tool or one block of the prompt.
type part struct {
	// role is empty for the tools and the system prompt. For any other part, message and index give its position.
	role           agentstream.Role
	message, index int
	block          block

	content       digest
	bytes, tokens int
	marks         []mark
}

// prompt returns the tools, the system prompt and the messages, in the order in which the model reads them.
func (r *request) prompt(pictures *pictures) []part {
	var parts []part
	add := func(p part, value any) {
		encoded, _ := json.Marshal(value, jsonx.Options) // The value was decoded from JSON, so it can be encoded.
		p.content, p.bytes = digest{}.then([]byte(p.role)).then(encoded), len(encoded)
		p.tokens = countTokens(p.block, p.bytes, pictures)
		parts = append(parts, p)
	}
	for _, tool := range r.Tools {
		// A deferred tool joins the prompt only where a message refers to it.
		if !tool.Deferred {
			var p part
			if tool.Mark != nil {
				p.marks, tool.Mark = []mark{*tool.Mark}, nil
			}
			add(p, tool)
		}
	}
	addBlock := func(p part, b block) {
		p.block, p.marks = b.withoutMarks()
		add(p, p.block)
	}
	for _, block := range r.System {
		// The billing line is metadata in the form of a block, and is not part of the prompt.
		if !strings.HasPrefix(block.Text, "x-anthropic-billing-header") {
			addBlock(part{}, block)
		}
	}
	for i, message := range r.Messages {
		for j, block := range message.Content {
			addBlock(part{role: message.Role, message: i, index: j}, block)
		}
	}
	return parts
}

// withoutMarks returns a copy of b without the cache marks on it or nested in it, and those marks.
func (b block) withoutMarks() (block, []mark) {
	var marks []mark
	inner := b.Content
	b.Content = nil
	for _, child := range inner {
		child, found := child.withoutMarks()
		b.Content, marks = append(b.Content, child), append(marks, found...)
	}
	if b.Mark != nil {
		marks, b.Mark = append(marks, *b.Mark), nil
	}
	return b, marks
}

// These determine how the model counts tokens. The first is exported so that tests can build a prompt of a given size.
const (
	// BytesPerToken is how much of a prompt's JSON makes one token.
	BytesPerToken = 4

	pixelsPerToken   = 750
	maxPictureTokens = 4800
	pdfTokens        = 2000
)

// countTokens returns the tokens of a block whose JSON has size bytes. Images and PDFs are not counted by their bytes.
func countTokens(b block, size int, pictures *pictures) int {
	tokens := 0
	for _, media := range append(blocks{b}, b.Content...) {
		if media.Source == nil || media.Source.Type != "base64" {
			continue
		}
		size -= len(media.Source.Data)
		if media.Type == agentstream.BlockImage {
			picture := pictures.inspect(media.Source.Data)
			tokens += min(picture.width*picture.height/pixelsPerToken, maxPictureTokens)
		} else {
			tokens += pdfTokens
		}
	}
	return tokens + (size+BytesPerToken-1)/BytesPerToken
}

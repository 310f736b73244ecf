package history

import (
	"encoding/base64"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/fileio"
	"github.com/subgate/subgate/internal/gateway/picture"
)

const (
	// maxMedia is the vendor's limit on the number of images in one request, for the models with the smaller context.
	maxMedia = 100
	// maxMediaBytes leaves enough of [MaxVendorBytes] for a full context of text.
	maxMediaBytes = 26_000_000
)

func checkImage(b agentstream.Block) (agentstream.Block, error) {
	kept := agentstream.Block{Type: b.Type, Source: b.Source}
	if err := checkSource(b.Source, "base64", "url"); err != nil || b.Source.Type == "url" {
		return kept, err
	}
	info, err := picture.Inspect(b.Source.Data)
	if err != nil {
		return kept, unsendable{fmt.Errorf("source.data %w", err)}
	}
	// A host often infers the wrong type from a file's name, and the vendor rejects a mismatch.
	kept.Source = &agentstream.Source{Type: "base64", MediaType: info.MediaType, Data: b.Source.Data}
	return kept, nil
}

func (c *checker) document(b agentstream.Block) (kept agentstream.Block, err error) {
	if err := checkSource(b.Source, "base64", "url", "text", "content"); err != nil {
		return kept, err
	}
	source := *b.Source
	kept = agentstream.Block{Type: b.Type, Source: &source, Title: b.Title, Context: b.Context, Citations: b.Citations}
	switch {
	case len(source.Data) > maxMediaBytes:
		err = unsendable{fmt.Errorf("source.data has %d bytes, and the limit is %d", len(source.Data), maxMediaBytes)}
	case source.Type == "content":
		if source.Content, err = c.content(source.Content, []agentstream.BlockType{agentstream.BlockText, agentstream.BlockImage}, nil); err != nil {
			err = fmt.Errorf("source.%w", err)
		} else if len(source.Content) == 0 {
			err = unsendable{errors.New("source.content is blank")}
		}
	case source.Type == "text":
		source.MediaType = "text/plain"
	case source.Type == "base64":
		source, err = decodeDocument(source)
	}
	return kept, err
}

// decodeDocument converts a base64 document to one of the two kinds that the vendor accepts: a PDF or plain text.
func decodeDocument(source agentstream.Source) (agentstream.Source, error) {
	const pdfStart = "JVBERi" // "%PDF-" in base64
	if strings.HasPrefix(source.Data, pdfStart) {
		return agentstream.Source{Type: "base64", MediaType: "application/pdf", Data: source.Data}, nil
	}
	if !strings.HasPrefix(source.MediaType, "text/") {
		return source, unsendable{fmt.Errorf("source.data, of media_type %.40q, is neither a PDF nor text", source.MediaType)}
	}
	text, err := DecodeText(source.Data)
	if err != nil || IsBlank(text) {
		return source, unsendable{errors.New("source.data holds no text in base64")}
	}
	return agentstream.Source{Type: "text", MediaType: "text/plain", Data: text}, nil
}

// DecodeText returns the text of a base64-encoded file.
func DecodeText(encoded string) (string, error) {
	data, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil {
		return "", err
	}
	return fileio.DecodeText(data)
}

func checkSource(source *agentstream.Source, types ...string) error {
	switch {
	case source == nil:
		return errors.New("source is required")
	case !slices.Contains(types, source.Type):
		return fmt.Errorf("source.type must be one of %v, not %.40q", types, source.Type)
	case source.Data == "" && source.URL == "" && len(source.Content) == 0:
		return unsendable{errors.New("source is empty")}
	default:
		return nil
	}
}

// budgetMedia replaces the oldest images and PDFs with notes until the rest fit in one request. Whenever it has
// to, it frees a quarter of the budget, and its decisions never depend on later messages. A growing conversation
// therefore changes its earlier messages, and misses the cache, only occasionally.
func (h *History) budgetMedia() {
	var kept []*agentstream.Block
	var size, dropped int
	for i, message := range h.messages {
		before := dropped
		for block := range nested(message.Content) {
			if block.Source == nil || block.Source.Type == "text" || block.Source.Type == "content" {
				continue
			}
			kept, size = append(kept, block), size+vendorBytes(block)
			if len(kept) <= maxMedia && size <= maxMediaBytes {
				continue
			}
			for len(kept) > 1 && (len(kept) > maxMedia*3/4 || size > maxMediaBytes*3/4) {
				size -= vendorBytes(kept[0])
				*kept[0] = note(kept[0].Type, "the conversation has more images and documents than the model takes, and this was among the oldest")
				kept, dropped = kept[1:], dropped+1
			}
		}
		if dropped > before {
			h.losses = append(h.losses, loss{i, fmt.Sprintf("the %d oldest images and documents are left out: one request can hold at most %d of them, and at most %d MB",
				dropped, maxMedia, maxMediaBytes/1_000_000)})
		}
	}
}

// vendorBytes estimates the most that a block, excluding nested blocks, adds to the size of a request to the vendor.
func vendorBytes(b *agentstream.Block) int {
	size := len(b.Text) + len(b.Input)
	switch {
	case b.Source == nil:
		return size
	case b.Type != agentstream.BlockImage:
		return size + len(b.Source.Data)
	default:
		return size + min(len(b.Source.Data), picture.MaxChars)
	}
}

// nested yields each block of content, followed by the blocks nested in it.
func nested(content agentstream.Content) iter.Seq[*agentstream.Block] {
	return func(yield func(*agentstream.Block) bool) { walk(content, yield) }
}

func walk(content agentstream.Content, yield func(*agentstream.Block) bool) bool {
	for i := range content {
		b := &content[i]
		if !yield(b) || !walk(b.Content, yield) || b.Source != nil && !walk(b.Source.Content, yield) {
			return false
		}
	}
	return true
}

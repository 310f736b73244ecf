package history

import (
	"bufio"
	"crypto/sha256"
	"encoding/binary"
	"iter"
	"slices"
	"strconv"

	"github.com/subgate/subgate/agentstream"
)

type digest [sha256.Size]byte

// Mark identifies a prefix of a conversation by its length and digest. It contains none of the conversation's text.
type Mark struct {
	Blocks int    `json:"blocks"`
	Digest digest `json:"digest"`
}

// MarkAt returns the mark of the given number of h's first blocks. It returns the zero Mark if h has fewer blocks.
func (h *History) MarkAt(blocks int) Mark {
	if blocks < 1 || blocks > len(h.digests) {
		return Mark{}
	}
	return Mark{blocks, h.digests[blocks-1]}
}

// End returns the mark of the whole of h.
func (h *History) End() Mark { return h.MarkAt(len(h.digests)) }

// StartsWith reports whether the prefix that m identifies is a prefix of h, or all of it.
func (h *History) StartsWith(m Mark) bool { return m.Blocks > 0 && h.MarkAt(m.Blocks) == m }

// With returns the conversation that consists of h's blocks up to m, followed by messages.
func (h *History) With(m Mark, messages []agentstream.Message) *History {
	other, taken := &History{}, 0
	for role, block := range h.blocksFrom(0) {
		if taken++; taken > m.Blocks {
			break
		}
		other.add(role, agentstream.Content{*block})
	}
	for _, message := range messages {
		other.add(message.Role, slices.Clone(message.Content))
	}
	other.fingerprint()
	return other
}

func (h *History) fingerprint() {
	hash := sha256.New()
	w := bufio.NewWriter(hash)
	for role, block := range h.blocksFrom(0) {
		_, _ = w.WriteString(string(role))
		writeBlock(w, block)
		w.Flush()
		h.digests = append(h.digests, digest(hash.Sum(nil)))
	}
}

func (h *History) blocksFrom(skip int) iter.Seq2[agentstream.Role, *agentstream.Block] {
	return func(yield func(agentstream.Role, *agentstream.Block) bool) {
		for _, message := range h.messages {
			for i := min(skip, len(message.Content)); i < len(message.Content); i++ {
				if !yield(message.Role, &message.Content[i]) {
					return
				}
			}
			skip = max(0, skip-len(message.Content))
		}
	}
}

// writeBlock writes each field of a block with a length prefix, so that different blocks never produce
// the same bytes. It is several times faster than encoding the block as JSON.
func writeBlock(w *bufio.Writer, b *agentstream.Block) {
	var source agentstream.Source
	if b.Source != nil {
		source = *b.Source
	}
	for _, field := range [...]string{
		string(b.Type), b.Text, b.Title, b.Context, string(b.Citations), b.ID, b.Name, string(b.Input), b.ToolUseID,
		strconv.FormatBool(b.IsError), source.Type, source.MediaType, source.Data, source.URL,
	} {
		writeLength(w, len(field))
		_, _ = w.WriteString(field) // A write to a hash never fails.
	}
	for _, content := range [...]agentstream.Content{b.Content, source.Content} {
		writeLength(w, len(content))
		for i := range content {
			writeBlock(w, &content[i])
		}
	}
}

func writeLength(w *bufio.Writer, n int) {
	_, _ = w.Write(binary.AppendUvarint(w.AvailableBuffer(), uint64(n)))
}

package history

import (
	"bufio"
	"crypto/sha256"
	"encoding/binary"
	"hash"
	"iter"
	"strconv"

	"github.com/subgate/subgate/agentstream"
)

type digest [sha256.Size]byte

// Memory stands for what an engine has seen: its last request, and what it said to that.
// It keeps digests and IDs, and none of the words.
type Memory struct {
	blocks  int // in the request
	request digest

	said        answer
	calls       map[string]bool
	interjected int // the blocks that the user added during the run
}

// Remember starts the memory of an engine that is about to answer h.
func (h *History) Remember() *Memory {
	return &Memory{blocks: len(h.digests), request: h.digests[len(h.digests)-1], said: newAnswer(), calls: map[string]bool{}}
}

// Said notes text that the model wrote.
func (m *Memory) Said(text string) { m.said.addText(text) }

// Called notes a tool call that the model made.
func (m *Memory) Called(id string) { m.calls[id] = true }

// Interjected notes what the user added in mid-run.
func (m *Memory) Interjected(content agentstream.Content) {
	for _, block := range content {
		m.said.addInterjection(block)
		m.interjected++
	}
}

// Continues reports whether h is what m stands for, followed only by words of the user's,
// and if so returns those. A host may split the model's text as it likes, and may echo
// any of its tool calls and their results, which are known by ID alone.
func (h *History) Continues(m *Memory) (news agentstream.Content, ok bool) {
	if len(h.digests) <= m.blocks || h.digests[m.blocks-1] != m.request {
		return nil, false
	}
	echo, interjected := newAnswer(), 0
	for role, block := range h.blocksFrom(m.blocks) {
		switch fromUser := role == agentstream.RoleUser && block.Type != agentstream.BlockToolResult; {
		case fromUser && interjected == m.interjected:
			news = append(news, *block)
		case len(news) > 0:
			return nil, false
		case fromUser:
			echo.addInterjection(*block)
			interjected++
		case block.Type == agentstream.BlockText:
			echo.addText(block.Text)
		case !m.calls[block.ID+block.ToolUseID]:
			return nil, false
		}
	}
	return news, len(news) > 0 && echo.sum() == m.said.sum()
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

// writeBlock writes each field of a block, with its length so that no two blocks write the same.
// It is several times faster than encoding the block as JSON.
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
		_, _ = w.WriteString(field) // A hash never fails.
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

// answer digests the model's text, however it is split, and where in it the user cut in.
type answer struct{ text, interjections hash.Hash }

func newAnswer() answer { return answer{sha256.New(), sha256.New()} }

func (a answer) addText(text string) { a.text.Write([]byte(text)) }

func (a answer) addInterjection(block agentstream.Block) {
	a.interjections.Write(a.text.Sum(nil))
	w := bufio.NewWriter(a.interjections)
	writeBlock(w, &block)
	w.Flush()
}

func (a answer) sum() [2]digest {
	return [2]digest{digest(a.text.Sum(nil)), digest(a.interjections.Sum(nil))}
}

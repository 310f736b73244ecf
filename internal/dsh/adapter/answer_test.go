package adapter

import (
	"flag"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/subgate/subgate/internal/dsh/tickets"
)

// assemble does what DSH does with chunks: a block is its first block-end, or else its deltas.
func assemble(t *rapid.T, chunks []chunk) (byType map[string]string) {
	var blocks []block
	ended := map[int]bool{}
	for _, c := range chunks {
		switch {
		case c.Index == nil:
		case c.Type == "block-start":
			blocks = append(blocks, block{Type: c.BlockType, Text: new("")})
		case ended[*c.Index]:
			t.Fatalf("%s for block %d, which has ended", c.Type, *c.Index)
		case c.Type == "block-end":
			blocks[*c.Index], ended[*c.Index] = *c.Block, true
		default:
			*blocks[*c.Index].Text += c.Text
		}
	}
	byType = map[string]string{}
	for _, b := range blocks {
		byType[b.Type] += strings.TrimPrefix(*b.Text, "remark")
	}
	return byType
}

// Whether a step finishes or is stopped, DSH logs what was said less what was taken back.
func TestDSHLogsWhatStands(t *testing.T) {
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		if err := seed.Set("1"); err != nil {
			t.Fatal(err)
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		var out answer
		var sent []chunk
		want := map[string]string{}
		for range rapid.IntRange(1, 6).Draw(t, "attempts") {
			said := map[string]string{}
			for range rapid.IntRange(0, 5).Draw(t, "pieces") {
				kind := rapid.SampledFrom([]string{blockText, blockReasoning}).Draw(t, "type")
				piece := rapid.StringOf(rapid.SampledFrom([]rune("xü世 "))).Draw(t, "text")
				out.write(kind, piece)
				said[kind] += piece
				switch rapid.IntRange(0, 3).Draw(t, "then") {
				case 0:
					out.remark("remark")
				case 1:
					sent = append(sent, out.take()...)
				}
			}
			cut := rapid.Bool().Draw(t, "cut")
			for _, kind := range []string{blockText, blockReasoning} {
				if cut {
					out.retract(kind, len(said[kind]))
				} else {
					want[kind] += said[kind]
				}
			}
		}
		if rapid.Bool().Draw(t, "finishes") {
			out.finish(finishReason{Kind: "stop"}, responseState{})
		}
		got := assemble(t, append(sent, out.take()...))
		if got[blockText] != want[blockText] || got[blockReasoning] != want[blockReasoning] {
			t.Fatalf("DSH logs %q, want %q", got, want)
		}
	})
}

func TestTrimKeepsTheNewestThatFitAndAllInUse(t *testing.T) {
	table := newConversations()
	table.close()
	for age, name := range []string{"newest", "too large", "fits", "no room", "in a turn"} {
		size := keptBytes * 2 / 5
		if name == "too large" {
			size = keptBytes
		}
		table.byID[name] = &conversation{
			prompt:   prompt{system: strings.Repeat("x", size)},
			lastUsed: time.Now().Add(-time.Duration(age) * time.Hour),
		}
	}
	table.byID["in a turn"].turn = &turn{}
	table.trim()
	if len(table.byID) != 3 || table.byID["too large"] != nil || table.byID["no room"] != nil {
		t.Errorf("kept %v", table.byID)
	}
}

func TestPicturesGiveWayInLargeSteps(t *testing.T) {
	for _, size := range []int{1000, 400_000, 3_000_000, 7_500_000} {
		var images []*block
		var oldest, moves int
		for range 400 {
			images = append(images, &block{Attachment: tickets.ImageRef{Bytes: size}})
			next := firstWithinBudget(images)
			if kept := len(images) - next; next < oldest || kept < 1 || kept > maxPictures || kept*size > maxPictureBytes {
				t.Fatalf("of %d images of %d bytes, %d are kept", len(images), size, kept)
			}
			if next > oldest {
				oldest, moves = next, moves+1
			}
		}
		if room := min(maxPictures, maxPictureBytes/size); moves > 2*len(images)/room {
			t.Errorf("with images of %d bytes the start of the history changed %d times", size, moves)
		}
	}
}

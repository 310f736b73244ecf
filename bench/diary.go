package main

import (
	"hash/maphash"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/rig/scripted"
)

// Today's list prices of Opus, as multiples of a plain input token's, which costs dollarsPerToken.
const (
	dollarsPerToken = 4e-6
	opusReadPrice   = 0.05
	// otherReadPrice is that of most other models.
	otherReadPrice  = 0.1
	shortWritePrice = 1.25
	longWritePrice  = 2
	outputPrice     = 5
	bytesPerToken   = 4
)

// diary is the model calls of a [day], in their order.
type diary struct {
	day
	start time.Time

	mu    sync.Mutex // guards the rest
	calls []*loggedCall
	// digests has the digest of each part of a request, without what differs between runs, by that of the part as it was sent.
	digests map[uint64]uint64
}

// loggedCall is a model call, without most of its bulk.
type loggedCall struct {
	at    time.Time
	kind  callKind
	reply scripted.Reply
	// call is nil once the rest has been filled in.
	call  *scripted.Call
	usage agentstream.Usage
	// digest stands for all that the model was shown.
	digest []uint64
	// opening is the text of the conversation's first message, and last is its last message.
	opening string
	last    agentstream.Message
	// request has the prompt, the tools and the whole history. It is set only for a summary, and for the first call with its opening.
	request *agentstream.Request
}

func newDiary(d day, start time.Time) *diary {
	return &diary{day: d, start: start, digests: map[uint64]uint64{}}
}

// end returns the last day's end.
func (d *diary) end() time.Time { return d.start.Add(time.Duration(d.days) * oneDay) }

// add records a call, unless the last day has ended. The clock runs on until the programs are stopped.
func (d *diary) add(at time.Time, call *scripted.Call, reply scripted.Reply, kind callKind) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if at.Before(d.end()) {
		d.calls = append(d.calls, &loggedCall{at: at, kind: kind, reply: reply, call: call})
	}
}

func (d *diary) count() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.calls)
}

// condense keeps of each call only what its cost, a comparison and a replay need. The calls must have been answered.
func (d *diary) condense() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for i, c := range d.calls {
		if c.call == nil {
			continue
		}
		history := c.call.History()
		c.usage, c.digest = c.call.Usage(), d.digestOf(c.call.Body)
		c.opening, c.last = scripted.Text(history[0].Content), history[len(history)-1]
		isKnown := slices.ContainsFunc(d.calls[:i], func(earlier *loggedCall) bool { return earlier.opening == c.opening })
		if c.kind == summaryCall || c.kind == stepCall && !isKnown {
			// The engine puts lines of its own ahead of the host's system prompt.
			c.request = &agentstream.Request{System: c.call.System[len(c.call.System)-1].Text, Messages: history, Bridge: &agentstream.Bridge{Tools: bridgedTools(c.call)}}
		}
		c.call = nil
	}
}

// bridgedTools returns the tools that a call had from its host, under the host's names.
func bridgedTools(call *scripted.Call) (tools []agentstream.Tool) {
	for _, tool := range call.Tools {
		var isBridged bool
		if tool.Name, isBridged = strings.CutPrefix(tool.Name, "mcp__dsh__"); isBridged {
			tools = append(tools, agentstream.Tool(tool))
		}
	}
	return tools
}

// incidental matches what differs between any two runs of a day: times, random IDs, scratch folders, and the signatures over those.
var incidental = regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:.]+Z|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|subgate-(bench|trial)-\d+|"signature":"[^"]*"`)

var digestSeed = maphash.MakeSeed()

func (d *diary) digestOf(body []byte) (digest []uint64) {
	var request struct {
		Model, Thinking, System, Tools jsontext.Value
		Output                         jsontext.Value `json:"output_config"`
		Messages                       []jsontext.Value
	}
	_ = json.Unmarshal(body, &request, json.MatchCaseInsensitiveNames(true)) // The model has decoded it before.
	for _, part := range append([]jsontext.Value{request.Model, request.Thinking, request.Output, request.System, request.Tools}, request.Messages...) {
		sent := maphash.Bytes(digestSeed, part)
		if _, isKnown := d.digests[sent]; !isKnown {
			_ = part.Canonicalize() // The scripted model writes an object's members in any order. A part that is absent stays empty.
			d.digests[sent] = maphash.Bytes(digestSeed, incidental.ReplaceAll(part, nil))
		}
		digest = append(digest, d.digests[sent])
	}
	return digest
}

// realCalls returns the calls that DSH asked for.
func (d *diary) realCalls() []*loggedCall {
	return slices.DeleteFunc(slices.Clone(d.calls), func(c *loggedCall) bool { return c.kind == renewalCall || c.kind == probeCall })
}

// counted returns the calls after the warm-up.
func (d *diary) counted() []*loggedCall {
	from := d.start.Add(time.Duration(d.warmUp) * oneDay)
	return slices.DeleteFunc(slices.Clone(d.calls), func(c *loggedCall) bool { return c.at.Before(from) })
}

// dollarsADay prices the input and the output.
func (d *diary) dollarsADay(readPrice float64) float64 {
	writePrice, price := float64(longWritePrice), 0.0
	if d.hasAPIKey {
		writePrice = shortWritePrice
	}
	for _, c := range d.counted() {
		price += float64(c.usage.InputTokens) + readPrice*float64(c.usage.CacheReadTokens) + writePrice*float64(c.usage.CacheWriteTokens)
		for _, block := range c.reply.Blocks {
			price += outputPrice * float64(len(block.Text)+len(block.Name)+len(block.Input)) / bytesPerToken
		}
	}
	return price * dollarsPerToken / float64(d.days-d.warmUp)
}

package adapter

import (
	"crypto/rand"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/tickets"
	"github.com/subgate/subgate/internal/jsonx"
)

// batch gathers the calls of one model message. Each call and its event come by
// different connections, so in any order, and the step's text precedes the events.
type batch struct {
	// announced holds the ids of the events, in the model's order.
	announced []string
	// more is set while the last event says that another follows.
	more    bool
	arrived []*tickets.Call
}

func (b *batch) announce(event agentstream.ToolCall) {
	b.announced, b.more = append(b.announced, event.CallID), event.More
}

func (b *batch) add(call *tickets.Call) {
	if call.CallID == "" { // It has no event to wait for.
		call.CallID = "call_" + rand.Text()
		b.announced = append(b.announced, call.CallID)
	}
	b.arrived = append(b.arrived, call)
}

// whole reports whether there are calls, and nothing more to wait for.
func (b *batch) whole() bool {
	return !b.more && len(b.arrived) > 0 && len(b.arrived) == len(b.announced) &&
		!slices.ContainsFunc(b.arrived, func(call *tickets.Call) bool { return b.position(call) < 0 })
}

// take empties the batch, and returns the calls that have arrived, in the model's order.
func (b *batch) take() []*tickets.Call {
	calls := b.arrived
	slices.SortStableFunc(calls, func(x, y *tickets.Call) int { return b.position(x) - b.position(y) })
	*b = batch{}
	return calls
}

func (b *batch) position(call *tickets.Call) int { return slices.Index(b.announced, call.CallID) }

// checkNumbers fails if args has a number that would reach a tool as another.
// DSH reads arguments in JavaScript, which has only floating-point numbers.
func checkNumbers(args jsontext.Value) error {
	decoder := jsontext.NewDecoder(strings.NewReader(string(args)), jsonx.Options)
	for token, err := decoder.ReadToken(); err == nil; token, err = decoder.ReadToken() {
		if token.Kind() != '0' {
			continue
		}
		written := token.String()
		read, _ := strconv.ParseFloat(written, 64)
		if math.IsInf(read, 0) || !strings.ContainsAny(written, ".eE") && strconv.FormatFloat(read, 'f', -1, 64) != written {
			return fmt.Errorf("the number %.40s is too large for DSH to pass on exactly; if the tool takes it as a string, send that", written)
		}
	}
	return nil
}

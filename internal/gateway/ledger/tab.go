package ledger

import (
	"crypto/rand"
	"maps"
	"slices"

	"github.com/subgate/subgate/agentstream"
)

// Run says whose a run is.
type Run struct {
	Caller, Conversation, Cause string
	Audience                    Audience
}

// Extent says how much of a call's tokens is known.
type Extent int

// The extents.
const (
	Whole   Extent = iota // the call has ended, and these are its tokens
	Cut                   // the call broke off, and these are the tokens that were seen
	Opening               // these are the tokens at its start, and [Tab.Complete] or the turn's [Bill] will have the rest
)

// Bill is the engine's account of one model's calls in a turn.
type Bill struct {
	agentstream.Usage
	USD float64
}

// Tab writes the records of one run. It is not safe for concurrent use.
type Tab struct {
	ledger *Ledger
	text   [textFields]string
	// unbilled sums the estimates since the last bill, and openings counts the [Opening] calls among them, by model.
	unbilled map[string]amount
	openings map[string]int64
}

// Begin opens a run's tab. One that is neither used nor closed leaves no record.
func (l *Ledger) Begin(run Run) *Tab {
	const idLength = 10
	t := &Tab{ledger: l, unbilled: map[string]amount{}, openings: map[string]int64{}}
	t.text[fieldRun], t.text[fieldAudience] = rand.Text()[:idLength], string(run.Audience)
	t.text[fieldCaller], t.text[fieldConversation], t.text[fieldCause] = escape(run.Caller), escape(run.Conversation), escape(run.Cause)
	return t
}

// SetAudience changes whom the records from now on are for.
func (t *Tab) SetAudience(audience Audience) { t.text[fieldAudience] = string(audience) }

// Call records a model call, at an estimated cost.
func (t *Tab) Call(model string, usage agentstream.Usage, extent Extent) {
	model = ModelName(model)
	call := amount{calls: 1, estimated: 1, Usage: usage, cost: estimate(t.ledger.payer, model, usage)}
	switch extent {
	case Cut:
		call.cut = 1
	case Opening:
		t.openings[model]++
	case Whole:
	}
	t.writeEstimate(model, call)
}

// Complete records the rest of the tokens of an [Opening] call, which has now ended.
func (t *Tab) Complete(model string, rest agentstream.Usage) {
	model = ModelName(model)
	if t.openings[model]--; t.openings[model] <= 0 {
		delete(t.openings, model)
	}
	t.writeEstimate(model, amount{Usage: rest, cost: estimate(t.ledger.payer, model, rest)})
}

func (t *Tab) writeEstimate(model string, more amount) {
	sum := t.unbilled[model]
	sum.add(1, more)
	t.unbilled[model] = sum
	t.write(model, "", more)
}

// Settle replaces the estimates of a turn with the engine's bills, by recording the differences.
// The bills also have the calls that the engine doesn't show, such as those that compact its context.
// A model with no bill keeps its estimate.
func (t *Tab) Settle(bills map[string]Bill) {
	corrections := map[string]amount{}
	for model, bill := range bills {
		sum := corrections[ModelName(model)]
		sum.add(1, amount{Usage: bill.Usage, cost: toNano(bill.USD)})
		corrections[ModelName(model)] = sum
	}
	for _, model := range slices.Sorted(maps.Keys(corrections)) {
		correction, estimates := corrections[model], t.unbilled[model]
		if correction == (amount{}) {
			continue // An engine that fails may give a bill of zeros.
		}
		estimates.calls, estimates.cut = 0, 0
		correction.add(-1, estimates)
		t.write(model, "", correction)
		delete(t.unbilled, model)
		delete(t.openings, model)
	}
	t.giveUpOpenings()
	clear(t.unbilled)
}

// Close records how a run that asked for model has ended: [Done], [Cancelled], or its error's code.
func (t *Tab) Close(model, outcome string) {
	t.giveUpOpenings()
	t.write(ModelName(model), outcome, amount{})
}

// giveUpOpenings marks as cut the calls whose bill will never come.
func (t *Tab) giveUpOpenings() {
	for model, count := range t.openings {
		t.write(model, "", amount{cut: count})
	}
	clear(t.openings)
}

func (t *Tab) write(model, outcome string, sum amount) {
	t.text[fieldModel], t.text[fieldOutcome] = escape(model), escape(outcome)
	t.ledger.append(t.text, sum)
}

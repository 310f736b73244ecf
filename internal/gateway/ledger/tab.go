package ledger

import (
	"cmp"
	"crypto/rand"
	"maps"
	"slices"

	"github.com/subgate/subgate/agentstream"
)

// Run labels the records of a run.
type Run struct {
	Caller, Conversation, Cause string
	Audience                    Audience
	Prompt                      Prompt
}

// Extent says how much of a call's usage is known.
type Extent int

// The extents.
const (
	Whole   Extent = iota // the call has ended, and these are its tokens
	Cut                   // the call broke off, and these are the tokens that were seen
	Opening               // a sub-agent's call has started; [Tab.Complete] or the turn's [Bill] will have the rest
)

// Bill is the engine's account of one model's calls in a turn.
type Bill struct {
	agentstream.Usage
	USD float64
}

// Tab writes the records of one run. It is not safe for concurrent use.
type Tab struct {
	ledger *Ledger
	// labels holds the text fields that all of the run's records share.
	labels usageRecord
	payer  Payer
	// estimates holds, by model, the calls that the engine has yet to bill.
	estimates map[string]*estimate
	// billedAs holds the model under which the engine billed the answers that named another, by that name.
	billedAs map[string]string
	// lastCall is the record of the latest call, which [Tab.Rebill] may move to another payer, and lastEstimate includes it.
	lastCall     *usageRecord
	lastEstimate *estimate

	// named means that the run has a conversation ID, under which the ledger remembers its prompt.
	named       bool
	fingerprint []byte
	cached      cachedPrompt
}

// estimate sums one model's calls since the last bill.
type estimate struct {
	amount
	// openings counts the [Opening] calls that have not been completed.
	openings int64
	// payer and rates are those of the latest call.
	payer Payer
	rates rates
}

// Begin opens a run's tab. One that is neither used nor closed leaves no record.
func (l *Ledger) Begin(run Run) *Tab {
	const idLength = 10
	if run.Cause == RenewalCause { // A renewal is posted as a fork, but it acts on the conversation's own cache entry.
		run.Prompt.ConversationID = run.Conversation
	}
	t := &Tab{
		ledger: l, payer: l.payer, estimates: map[string]*estimate{}, billedAs: map[string]string{},
		named: run.Prompt.ConversationID != "", fingerprint: run.Prompt.fingerprint(),
	}
	t.labels.text = [textFields][]byte{
		fieldRun: []byte(rand.Text()[:idLength]), fieldAudience: []byte(run.Audience),
		fieldCaller: escape(run.Caller), fieldConversation: escape(run.Conversation), fieldCause: escape(run.Cause),
	}
	t.cached = l.cachedFor(t.labels.text[fieldCaller], run.Prompt)
	return t
}

// SetAudience changes the audience of the records that follow.
func (t *Tab) SetAudience(audience Audience) { t.labels.text[fieldAudience] = []byte(audience) }

// SetExtraUsage says whether the calls that follow are billed on top of the plan.
func (t *Tab) SetExtraUsage(billed bool) {
	if t.payer = t.ledger.payer; billed && t.payer == Plan {
		t.payer = extraUsage
	}
}

// Rebill moves the latest call to the present payer. The vendor says only with its answer whether it billed a call.
func (t *Tab) Rebill() {
	call := t.lastCall
	if call == nil || call.is(fieldPayer, string(t.payer)) {
		return
	}
	call.text[fieldFingerprint] = nil
	reversal := *call
	reversal.amount = call.negated()
	call.text[fieldPayer], t.lastEstimate.payer = []byte(t.payer), t.payer
	t.ledger.append(&reversal)
	t.ledger.append(call)
}

// Call records a model call at its list price. Like [Tab.Complete] and [Tab.Settle], it returns
// the weight that it added to the plan, in dollars. That is 0 for a call that is billed.
func (t *Tab) Call(model string, usage agentstream.Usage, extent Extent) float64 {
	model = ModelName(model)
	sum := t.estimateOf(model)
	sum.rates = ratesOf(model, usage)
	call := t.newRecord(model, t.payer, amountOf(usage, sum.rates.cost(usage)))
	call.amount[numberCalls], call.amount[numberEstimated], call.cacheSeconds = 1, 1, usage.CacheSeconds
	switch extent {
	case Cut:
		call.amount[numberCut] = 1
	case Opening:
		sum.openings++
	case Whole:
	}
	sum.add(1, &call.amount)
	if extent != Opening && usage.CacheReadTokens+usage.CacheWriteTokens > 0 {
		t.followCache(call, sum.rates)
	}
	t.lastCall, t.lastEstimate = call, sum
	return t.append(call)
}

// followCache compares a call of the main agent's with what the cache should have held for it.
func (t *Tab) followCache(call *usageRecord, rate rates) {
	call.at, call.text[fieldFingerprint] = t.ledger.now(), t.fingerprint
	t.cached.assess(call, rate)
	if t.cached = t.cached.after(call); !t.named {
		call.text[fieldFingerprint] = nil
	}
}

// Complete records the remaining tokens of an [Opening] call that has ended.
func (t *Tab) Complete(model string, rest agentstream.Usage) float64 {
	model = ModelName(model)
	sum := t.estimateOf(model)
	sum.openings = max(0, sum.openings-1)
	more := amountOf(rest, cmp.Or(sum.rates, ratesOf(model, rest)).cost(rest))
	sum.add(1, &more)
	return t.write(model, t.payer, more)
}

func (t *Tab) estimateOf(model string) *estimate {
	if t.estimates[model] == nil {
		t.estimates[model] = &estimate{}
	}
	t.estimates[model].payer = t.payer
	return t.estimates[model]
}

// Settle replaces the estimates of a turn with the engine's bills, by recording the differences.
// The bills also cover the calls that the engine doesn't show, such as those that compact its context.
// If there is no bill, the estimates stand.
func (t *Tab) Settle(bills map[string]Bill) (weight float64) {
	corrections := map[string]amount{}
	for model, bill := range bills {
		// An engine that fails may give a bill of zeros.
		if more := amountOf(bill.Usage, toNano(bill.USD)); more != (amount{}) {
			sum := corrections[ModelName(model)]
			sum.add(1, &more)
			corrections[ModelName(model)] = sum
		}
	}
	weight = t.moveMisnamedCalls(corrections)
	for _, model := range slices.Sorted(maps.Keys(corrections)) {
		correction, sum := corrections[model], cmp.Or(t.estimates[model], &estimate{payer: t.payer})
		sum.amount[numberCalls], sum.amount[numberCut] = 0, 0
		correction.add(-1, &sum.amount)
		weight += t.write(model, sum.payer, correction)
		delete(t.estimates, model)
	}
	t.abandonEstimates()
	return weight
}

// moveMisnamedCalls handles answers that named another model than the engine billed them under. It
// withdraws their estimates, and counts the calls in the bill, preferably one that has no calls of its own.
func (t *Tab) moveMisnamedCalls(bills map[string]amount) (weight float64) {
	billed := slices.Sorted(maps.Keys(bills))
	if len(billed) == 0 {
		return 0
	}
	heir := billed[max(0, slices.IndexFunc(billed, func(model string) bool { return t.estimates[model] == nil }))]
	for model, sum := range t.estimates {
		// The engine may never have billed a model whose calls were all unfinished.
		if slices.Contains(billed, model) || sum.amount[numberCalls] == sum.amount[numberCut]+sum.openings {
			continue
		}
		weight += t.write(model, sum.payer, sum.negated())
		bill := bills[heir]
		bill.add(1, &amount{numberCalls: sum.amount[numberCalls], numberCut: sum.amount[numberCut]})
		bills[heir], t.billedAs[model] = bill, heir
		delete(t.estimates, model)
	}
	return weight
}

// Close records how a run that asked for model has ended: [Done], [Cancelled], or its error's code.
func (t *Tab) Close(model, outcome string) {
	t.abandonEstimates()
	model = ModelName(model)
	last := t.newRecord(cmp.Or(t.billedAs[model], model), t.ledger.payer, amount{})
	last.text[fieldOutcome] = escape(outcome)
	t.ledger.append(last)
}

// abandonEstimates lets the estimates stand that will get no bill, and marks their unfinished calls as cut.
func (t *Tab) abandonEstimates() {
	for model, sum := range t.estimates {
		if sum.openings > 0 {
			t.write(model, sum.payer, amount{numberCut: sum.openings})
		}
	}
	clear(t.estimates)
	t.lastCall = nil
}

func (t *Tab) newRecord(model string, payer Payer, sum amount) *usageRecord {
	r := t.labels
	r.text[fieldModel], r.text[fieldPayer], r.amount = escape(model), []byte(payer), sum
	return &r
}

func (t *Tab) write(model string, payer Payer, sum amount) (weight float64) {
	return t.append(t.newRecord(model, payer, sum))
}

func (t *Tab) append(r *usageRecord) (weight float64) {
	if t.ledger.append(r); r.billed() {
		return 0
	}
	return toUSD(r.amount[numberCost])
}

package ledger

import (
	"bytes"
	"fmt"
	"math"
	"net/url"
	"strconv"
	"time"

	"github.com/subgate/subgate/agentstream"
)

// A record is a line of tab-separated fields, because JSON is too slow to read by the million.
// Version 2 only appends fields to those of version 1. These are the text fields.
const (
	fieldVersion = iota
	fieldTime
	fieldRun
	fieldPayer
	fieldCaller
	fieldConversation
	fieldCause
	fieldAudience
	fieldModel
	fieldOutcome
	// In the line, the numbers of an [amount] come here.
	fieldRewrite
	fieldFingerprint
	textFields
)

// The numbers of a record. The sum of each over any set of lines is that set's spending.
const (
	numberCalls = iota
	numberCut
	numberEstimated
	numberInput
	numberOutput
	numberCacheRead
	numberCacheWrite
	numberCost
	// Version 1 ends here.
	numberRewriteCost
	numberSavedCost
	amountNumbers
)

const (
	version = "2"
	// timeLayout is in local time, so that a prefix of it names the hour or the day.
	timeLayout = "2006-01-02T15:04:05.000Z07:00"
	hourLayout = "2006-01-02T15"
	// maxLabel is how many characters of a caller's label are kept.
	maxLabel = 256
	// tornEnd terminates a line that a failed write left unfinished.
	// A record ends in a number, so such a line is never taken for one.
	tornEnd = "?\n"
)

// Audience says for whom a model call is made.
type Audience string

// The audiences. All but Attended count against the daily budget.
const (
	Attended   Audience = "attended"
	Guest      Audience = "guest"
	Scheduled  Audience = "scheduled"  // unattended work that is due at a set time
	Paced      Audience = "paced"      // unattended work to which the pace applies
	Unattended Audience = "unattended" // any other unattended work
)

// The outcomes of a run, besides the codes of its errors.
const (
	Done      = "done"
	Cancelled = "cancelled"
)

// nanoUSD is money in billionths of a dollar, so that sums are exact.
type nanoUSD = int64

func toNano(usd float64) nanoUSD { return int64(math.Round(usd * 1e9)) }

func toUSD(cost nanoUSD) float64 { return float64(cost) / 1e9 }

// amount is what a record adds to the spending. A correction may have negative numbers.
type amount [amountNumbers]int64

func amountOf(usage agentstream.Usage, cost nanoUSD) amount {
	return amount{
		numberInput: usage.InputTokens, numberOutput: usage.OutputTokens,
		numberCacheRead: usage.CacheReadTokens, numberCacheWrite: usage.CacheWriteTokens, numberCost: cost,
	}
}

// add adds more to a, or subtracts it if sign is -1.
func (a *amount) add(sign int64, more *amount) {
	for i := range a {
		a[i] += sign * more[i]
	}
}

func (a *amount) negated() (negative amount) {
	negative.add(-1, a)
	return negative
}

// usageRecord is one line of the ledger. Its text fields are escaped, and after parse they point into the line.
type usageRecord struct {
	text [textFields][]byte
	at   time.Time
	amount
	// cacheSeconds is the lifetime of the cache entry that the call wrote, or 0 if that isn't known.
	cacheSeconds int64
	// week is the weight that the plan's week was estimated to hold at the time, or 0 if there was no estimate.
	week nanoUSD
}

func (r *usageRecord) is(field int, value string) bool { return string(r.text[field]) == value }

// billed reports whether the record's cost is real money, and not a plan's weight.
func (r *usageRecord) billed() bool { return !r.is(fieldPayer, string(Plan)) }

// escape keeps a caller's label within its field.
func escape(label string) []byte { return []byte(url.PathEscape(fmt.Sprintf("%.*s", maxLabel, label))) }

// unescape undoes escape. A label that someone has edited by hand is returned as it is.
func unescape(label string) string {
	if plain, err := url.PathUnescape(label); err == nil {
		return plain
	}
	return label
}

// format returns the record's line.
func (r *usageRecord) format() []byte {
	line := make([]byte, 0, 256)
	appendText := func(fields [][]byte) {
		for _, field := range fields {
			line = append(append(line, field...), '\t')
		}
	}
	appendNumbers := func(numbers ...int64) {
		for _, number := range numbers {
			line = append(strconv.AppendInt(line, number, 10), '\t')
		}
	}
	appendText(r.text[:fieldRewrite])
	appendNumbers(r.amount[:]...)
	appendText(r.text[fieldRewrite:])
	appendNumbers(r.cacheSeconds, r.week)
	line[len(line)-1] = '\n'
	return line
}

// parse reads a line without its newline, and reports whether it is a record of a known version.
func (r *usageRecord) parse(line []byte) bool {
	*r = usageRecord{}
	f := fields{line: line}
	f.text(r.text[:fieldRewrite])
	switch string(r.text[fieldVersion]) {
	case "1":
		f.numbers(r.amount[:numberRewriteCost])
	case version:
		var last [2]int64
		f.numbers(r.amount[:])
		f.text(r.text[fieldRewrite:])
		f.numbers(last[:])
		r.cacheSeconds, r.week = last[0], last[1]
	}
	return !f.damaged && f.next == len(line)+1 && r.at.UnmarshalText(r.text[fieldTime]) == nil
}

// fields reads the fields of a line in order, without the allocations that would halve a report's speed.
type fields struct {
	line []byte
	// next is where the next field starts. After the last field it is one past the end of the line.
	next    int
	damaged bool
}

// text reads fields that are not the last of the line.
func (f *fields) text(into [][]byte) {
	for i := range into {
		rest := f.line[min(f.next, len(f.line)):]
		end := bytes.IndexByte(rest, '\t')
		if end < 0 {
			f.damaged = true
			return
		}
		into[i], f.next = rest[:end], f.next+end+1
	}
}

func (f *fields) numbers(into []int64) {
	const maxDigits = 18
	line, at := f.line, f.next
	for i := range into {
		sign, n := int64(1), int64(0)
		if at < len(line) && line[at] == '-' {
			sign, at = -1, at+1
		}
		start := at
		for ; at < len(line) && line[at]-'0' <= 9; at++ {
			n = n*10 + int64(line[at]-'0')
		}
		if at == start || at-start > maxDigits || at < len(line) && line[at] != '\t' {
			f.damaged = true
			return
		}
		into[i], at = sign*n, at+1
	}
	f.next = at
}

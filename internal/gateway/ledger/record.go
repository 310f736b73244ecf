package ledger

import (
	"bytes"
	"fmt"
	"math"
	"net/url"
	"time"

	"github.com/subgate/subgate/agentstream"
)

// A record is a line of fields between tabs, since JSON takes too long to read by the million.
// Its numbers are additions: a sum over any set of lines is that set's spending.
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
	textFields // The numbers follow, in the order of [amount.numbers].
)

const (
	version = "1"
	// timeLayout is in local time, so that a prefix of it names the hour or the day.
	timeLayout = "2006-01-02T15:04:05.000Z07:00"
	hourLayout = "2006-01-02T15"
	// maxLabel is how many characters of a caller's label are kept.
	maxLabel = 256
	// tornEnd ends a line that a failed write left unfinished. It is no number, so the line never counts.
	tornEnd = "?\n"
)

// Audience says for whom a run is made.
type Audience string

// The audiences. All but Attended count against the daily budget.
const (
	Attended   Audience = "attended"
	Unattended Audience = "unattended"
	Guest      Audience = "guest"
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

// amount is what a record adds. A correction may have negative numbers.
type amount struct {
	calls, cut, estimated int64
	agentstream.Usage
	cost nanoUSD
}

func (a *amount) numbers() [8]*int64 {
	return [...]*int64{&a.calls, &a.cut, &a.estimated, &a.InputTokens, &a.OutputTokens, &a.CacheReadTokens, &a.CacheWriteTokens, &a.cost}
}

// add adds more to a, or takes it away if sign is -1.
func (a *amount) add(sign int64, more amount) {
	theirs := more.numbers()
	for i, number := range a.numbers() {
		*number += sign * *theirs[i]
	}
}

// format returns the line of a record, whose text fields are already escaped.
func format(text [textFields]string, sum amount) []byte {
	line := make([]byte, 0, 256)
	for _, field := range text {
		line = append(append(line, field...), '\t')
	}
	for _, number := range sum.numbers() {
		line = fmt.Appendf(line, "%d\t", *number)
	}
	line[len(line)-1] = '\n'
	return line
}

// escape keeps a caller's label within its field.
func escape(label string) string { return url.PathEscape(fmt.Sprintf("%.*s", maxLabel, label)) }

// record is a line that has been read. Its text points into the line.
type record struct {
	text [textFields][]byte
	at   time.Time
	amount
}

// parse reads a line, without its newline, and reports whether it is a record.
func (r *record) parse(line []byte) bool {
	for i := range r.text {
		end := bytes.IndexByte(line, '\t')
		if end < 0 {
			return false
		}
		r.text[i], line = line[:end], line[end+1:]
	}
	more := true
	for _, number := range r.numbers() {
		var digits []byte
		var ok bool
		digits, line, more = bytes.Cut(line, []byte{'\t'})
		if *number, ok = parseInt(digits); !ok {
			return false
		}
	}
	return !more && r.is(fieldVersion, version) && r.at.UnmarshalText(r.text[fieldTime]) == nil
}

func (r *record) is(field int, value string) bool { return string(r.text[field]) == value }

// parseInt is strconv's, without the allocation that would halve a report's speed.
func parseInt(text []byte) (n int64, ok bool) {
	const maxDigits = 18
	sign := int64(1)
	if len(text) > 0 && text[0] == '-' {
		sign, text = -1, text[1:]
	}
	for _, digit := range text {
		if digit < '0' || digit > '9' {
			return 0, false
		}
		n = n*10 + int64(digit-'0')
	}
	return sign * n, len(text) > 0 && len(text) <= maxDigits
}

package ledger

import (
	"regexp"
	"strings"

	"github.com/subgate/subgate/agentstream"
)

// price is in dollars for a million tokens. The other kinds of token cost a multiple of input.
type price struct{ input, cacheRead float64 }

const (
	outputFactor = 5
	// On a plan the engine asks for a cache that lasts an hour, and otherwise for five minutes.
	planCacheWriteFactor = 2
	keyCacheWriteFactor  = 1.25
)

// prices holds the pinned engine's list prices. A model takes the first entry whose name is part of its own.
var prices = []struct {
	model string
	price
}{
	{"opus-5-", price{4, 0.2}},
	{"opus", price{5, 0.5}},
	{"sonnet-5-", price{2, 0.1}},
	{"sonnet-5", price{2, 0.2}},
	{"sonnet", price{3, 0.3}},
	{"haiku-5", price{0.1, 0.01}},
	{"haiku", price{1, 0.1}},
	{"fable-5-", price{8, 0.2}},
	{"", price{10, 1}}, // An unknown model is taken for the dearest.
}

// estimate prices a call. The engine does so only at the end of a turn, and a budget can't wait for that.
func estimate(payer Payer, model string, usage agentstream.Usage) nanoUSD {
	var p price
	for _, entry := range prices {
		if p = entry.price; strings.Contains(model, entry.model) {
			break
		}
	}
	cacheWriteFactor := keyCacheWriteFactor
	if payer == Plan {
		cacheWriteFactor = planCacheWriteFactor
	}
	input := float64(usage.InputTokens) + outputFactor*float64(usage.OutputTokens) + cacheWriteFactor*float64(usage.CacheWriteTokens)
	return toNano((p.input*input + p.cacheRead*float64(usage.CacheReadTokens)) / 1e6)
}

var modelSuffix = regexp.MustCompile(`(-\d{8})?(\[\w+\])?$`)

// ModelName returns a model's name without its date or context size, on which the vendor and the engine differ.
func ModelName(model string) string { return model[:modelSuffix.FindStringIndex(model)[0]] }

package ledger

import (
	"regexp"
	"strings"
	"time"

	"github.com/subgate/subgate/agentstream"
)

// rates are in dollars for a million tokens. The other kinds of token cost a multiple of input.
type rates struct{ input, cacheRead float64 }

const (
	outputFactor          = 5
	shortCacheWriteFactor = 1.25
	longCacheWriteFactor  = 2
)

// cacheWrite returns the rate for writing an entry with the given lifetime.
func (r rates) cacheWrite(lifetime time.Duration) float64 {
	if lifetime >= time.Hour {
		return longCacheWriteFactor * r.input
	}
	return shortCacheWriteFactor * r.input
}

// priceList holds the pinned engine's list prices. A call takes the first entry whose name is part
// of its model's, and whose number of tokens its prompt reaches.
var priceList = []struct {
	model     string
	minPrompt int64
	rates
}{
	{"opus-5-", 0, rates{4, 0.2}},
	{"opus", 0, rates{5, 0.5}},
	{"sonnet-5-", 0, rates{2, 0.1}},
	{"sonnet-5", 0, rates{2, 0.2}},
	{"sonnet", 0, rates{3, 0.3}},
	{"haiku-5", 100_001, rates{0.5, 0.05}},
	{"haiku-5", 0, rates{0.1, 0.01}},
	{"haiku", 0, rates{1, 0.1}},
	{"fable-5-1", 0, rates{10, 0.25}},
	{"fable-5-", 0, rates{8, 0.2}},
}

// unknownModelRates are those of the most expensive model.
var unknownModelRates = rates{10, 1}

func ratesOf(model string, usage agentstream.Usage) rates {
	for _, entry := range priceList {
		if strings.Contains(model, entry.model) && usage.InputTokens+usage.CacheReadTokens+usage.CacheWriteTokens >= entry.minPrompt {
			return entry.rates
		}
	}
	return unknownModelRates
}

func (r rates) cost(usage agentstream.Usage) nanoUSD {
	return costOfTokens(usage.InputTokens+outputFactor*usage.OutputTokens, r.input) + costOfTokens(usage.CacheReadTokens, r.cacheRead) +
		costOfTokens(usage.CacheWriteTokens, r.cacheWrite(time.Duration(usage.CacheSeconds)*time.Second))
}

func costOfTokens(tokens int64, rate float64) nanoUSD { return toNano(float64(tokens) * rate / 1e6) }

// Price returns a call's list price in dollars. The engine prices a turn only when it ends, and a budget can't wait for that.
func Price(model string, usage agentstream.Usage) float64 {
	return toUSD(ratesOf(ModelName(model), usage).cost(usage))
}

var modelSuffix = regexp.MustCompile(`(-\d{8})?(\[\w+\])?$`)

// ModelName returns a model's name without its date or context size, on which the vendor and the engine differ.
func ModelName(model string) string { return model[:modelSuffix.FindStringIndex(model)[0]] }

package scripted

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/subgate/subgate/agentstream"
)

// The vendor's rules for its prompt cache. Prices are multiples of a plain input token's.
const (
	shortLife = 5 * time.Minute
	longLife  = time.Hour
	// lookBack is how many positions a read tries, from each mark backwards.
	lookBack = 20

	readPrice       = 0.1
	shortWritePrice = 1.25
	longWritePrice  = 2
	outputPrice     = 5
)

func (m mark) life() time.Duration {
	if m.TTL == "1h" {
		return longLife
	}
	return shortLife
}

// LeastPrice is the lowest [Cost.Price] that the cache's rules allow for a prompt of so many tokens, after one of which
// cached are still in the cache: only what it has grown by is written, for an hour.
func LeastPrice(tokens, cached int) float64 {
	read := min(tokens, cached)
	return inputTokens{read: read, longWrite: tokens - read}.price()
}

// Cost is what the input of a call cost, or of several. A call that got no answer costs nothing.
type Cost struct {
	// Bytes is the size of the prompt, and MissedBytes the part of it that the cache didn't hold.
	Bytes, MissedBytes int
	// Price is in plain input tokens: a token read from the cache counts 0.1, and one written to it 1.25 or 2.
	Price float64
}

// TotalCost adds up the costs of calls.
func TotalCost(calls []*Call) (total Cost) {
	for _, call := range calls {
		cost := call.Cost()
		total.Bytes += cost.Bytes
		total.MissedBytes += cost.MissedBytes
		total.Price += cost.Price
	}
	return total
}

// MissedBytes returns, for each call, the size of what the cache didn't hold.
func MissedBytes(calls []*Call) []int {
	sizes := make([]int, len(calls))
	for i, call := range calls {
		sizes[i] = call.Cost().MissedBytes
	}
	return sizes
}

// cache is the vendor's prompt cache. The model's lock guards it.
type cache struct {
	prefixes map[digest]entry
	// ahead is how far the cache's clock has been moved on.
	ahead time.Duration
	// clock and longestLife are unset until [Model.SetCacheClock] and [Model.CutCacheLife].
	clock       func() time.Time
	longestLife time.Duration
}

// SetCacheClock makes the cache tell the time by now, in place of the machine's clock.
func (m *Model) SetCacheClock(now func() time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.cache.clock = now
}

// CutCacheLife makes the cache forget a prompt after life at most, although the usage figures still promise the usual time.
func (m *Model) CutCacheLife(life time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.cache.longestLife = life
}

type entry struct {
	used time.Time
	life time.Duration
}

func (c *cache) now() time.Time {
	if c.clock != nil {
		return c.clock().Add(c.ahead)
	}
	return time.Now().Add(c.ahead)
}

func (c *cache) alive(e entry) bool {
	return c.now().Before(e.used.Add(min(e.life, cmp.Or(c.longestLife, e.life))))
}

// A position is a part of a prompt as the cache sees it.
type position struct {
	// prefix stands for the prompt up to and including this part.
	prefix        digest
	bytes, tokens int
	// life is that of the part's mark, and zero if it has none that counts.
	life time.Duration
	// joined is set if the part continues a run of tool calls, or of results. A read takes such a run in one step.
	joined bool
}

func positions(r *request, prompt []part) []position {
	result := make([]position, len(prompt))
	prefix, tokens := digest{}.then([]byte(r.Model)), 0
	for i, p := range prompt {
		if p.role != "" && (i == 0 || prompt[i-1].role == "") {
			// A change to any of these voids the messages.
			prefix = prefix.then(fmt.Appendf(nil, "%q %q %q %t", r.Thinking.Type, r.OutputConfig.Effort, r.ToolChoice, r.countImages() > 0))
		}
		prefix, tokens = prefix.then(p.content[:]), tokens+p.tokens
		result[i] = position{prefix: prefix, bytes: p.bytes, tokens: p.tokens}
		if len(p.marks) > 0 && tokens >= traitsOf(r.Model).minCacheTokens() {
			result[i].life = p.marks[0].life()
		}
		kind := p.block.Type
		result[i].joined = i > 0 && prompt[i-1].block.Type == kind && (kind == agentstream.BlockToolUse || kind == agentstream.BlockToolResult)
	}
	return result
}

// read returns how many positions of the prompt the cache holds, and renews what it found.
func (c *cache) read(prompt []position) (held int) {
	for marked, p := range prompt {
		if p.life == 0 {
			continue
		}
		for i, steps := marked, 0; i >= 0 && steps < lookBack; i-- {
			if found := c.prefixes[prompt[i].prefix]; c.alive(found) {
				c.prefixes[prompt[i].prefix] = entry{c.now(), found.life}
				held = max(held, i+1)
				break
			}
			if !prompt[i].joined {
				steps++
			}
		}
	}
	return held
}

// inputTokens is how a prompt was billed.
type inputTokens struct{ plain, read, shortWrite, longWrite int }

// add counts tokens that were read, or else are written for life, which is zero if they aren't.
func (t *inputTokens) add(tokens int, read bool, life time.Duration) {
	switch {
	case read:
		t.read += tokens
	case life == longLife:
		t.longWrite += tokens
	case life == shortLife:
		t.shortWrite += tokens
	default:
		t.plain += tokens
	}
}

func (t inputTokens) price() float64 {
	return float64(t.plain) + readPrice*float64(t.read) + shortWritePrice*float64(t.shortWrite) + longWritePrice*float64(t.longWrite)
}

// write bills a prompt whose answer starts, of which a read found held positions, and stores it at its marks.
func (c *cache) write(prompt []position, held int) (tokens inputTokens, cost Cost) {
	var life time.Duration // that of the nearest mark at or after a position
	for i, p := range slices.Backward(prompt) {
		if p.life != 0 {
			life = p.life
			c.prefixes[p.prefix] = entry{c.now(), life}
		}
		tokens.add(p.tokens, i < held, life)
		if cost.Bytes += p.bytes; i >= held {
			cost.MissedBytes += p.bytes
		}
	}
	cost.Price = tokens.price()
	return tokens, cost
}

package scripted

import (
	"fmt"
	"math"
	"testing"
	"time"
)

func TestTheCacheKeepsTheVendorsRules(t *testing.T) {
	// The system prompt has 1,000 tokens, and the first message 2,000.
	request := func(ttl string, more ...any) object {
		messages := append(list{user(long("m", 2000))}, more...)
		last := messages[len(messages)-1].(object)["content"].(list)
		marked(last[len(last)-1].(object), ttl)
		return with(chat(messages...), "system", list{marked(long("s", 1000), ttl)})
	}
	next := func() object { return request("1h", assistant(text("a")), user(text("b"))) }
	var calls, results, texts list
	for i := range 30 {
		id := fmt.Sprint(i)
		calls, results, texts = append(calls, use(id)), append(results, result(id)), append(texts, text(id))
	}
	for name, c := range map[string]struct {
		ttl      string
		later    time.Duration
		request  object
		thousand int64 // tokens read
	}{
		"a follow-up":            {"1h", 59 * time.Minute, next(), 3},
		"after an hour":          {"1h", time.Hour, next(), 0},
		"after five minutes":     {"5m", 5 * time.Minute, next(), 0},
		"another model":          {"1h", 0, with(next(), "model", "claude-opus-5"), 0},
		"a tool":                 {"1h", 0, with(next(), "tools", list{object{"name": "t", "input_schema": object{"type": "object"}}}), 0},
		"another effort":         {"1h", 0, with(next(), "output_config", object{"effort": "low"}), 1},
		"a first image":          {"1h", 0, request("1h", user(media("image", "image/png", pngOf(1)))), 1},
		"nineteen blocks on":     {"1h", 0, request("1h", assistant(texts[:18]...), user(text("b"))), 3},
		"twenty blocks on":       {"1h", 0, request("1h", assistant(texts[:19]...), user(text("b"))), 1},
		"thirty calls, together": {"1h", 0, request("1h", assistant(calls...), user(results...)), 3},
	} {
		m := start(t, Echo)
		post(t, m, request(c.ttl))
		m.Advance(c.later)
		post(t, m, c.request)
		if usage := m.LastCall().Usage(); usage.CacheReadTokens/1000 != c.thousand || usage.InputTokens != 0 {
			t.Errorf("%s: the usage is %+v, want %d thousand read and the rest written", name, usage, c.thousand)
		}
	}
}

func TestOnlyAnAnsweredPrefixOfSomeLengthIsStoredAndAReadRenewsIt(t *testing.T) {
	m := start(t, Steps(Fail(StatusOverloaded, "Overloaded"), Say("ok")))
	read := func(tokens int) bool {
		post(t, m, chat(user(marked(long("a", tokens), "5m"))))
		m.Advance(4 * time.Minute)
		return m.LastCall().Usage().CacheReadTokens > 0
	}
	if got := fmt.Sprint(read(600), read(600), read(600), read(600), read(400), read(400)); got != "false false true true false false" {
		t.Errorf("whether each call read from the cache: %s", got)
	}
}

func TestAMovedBlockCostsMoreThanTheLeast(t *testing.T) {
	m := start(t, Echo)
	post(t, m, chat(user(text("hi")), system("context"), assistant(long("a", 10_000)), user(marked(text("b"), "1h"))))
	first := m.LastCall().Cost()
	post(t, m, chat(user(text("hi")), assistant(long("a", 10_000)), user(text("b")), system("context"), assistant(text("c")), user(marked(text("d"), "1h"))))
	second := m.LastCall().Cost()
	near := func(price, want float64) bool { return math.Abs(price-want) < 100 }
	if !near(first.Price, 20_000) || !near(first.Price, LeastPrice(10_020, 0)) {
		t.Errorf("a new conversation cost %+v, want twice its tokens, and no less", first)
	}
	if second.MissedBytes != second.Bytes || !near(second.Price, 20_050) || !near(LeastPrice(10_040, 10_020), 1000) {
		t.Errorf("with its context moved it cost %+v, want all of it again, where a tenth is the least", second)
	}
}

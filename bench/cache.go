package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/subgate/subgate/internal/rig/scripted"
)

// The conversation before each event has openingTurns turns, each with two tool calls: about 300 kB with its prompt.
const (
	openingTurns       = 5
	openingResultBytes = 28_000
)

// The working day has three turns before each event. They are ten minutes apart, but for one break that outlasts the cache.
const (
	dayTurns       = 3
	dayResultBytes = 3000
	dayPause       = 10 * time.Minute
	dayBreak       = 2 * time.Hour
)

// A way is one column: how the conversation reaches the gateway, and who runs its tools.
type way struct {
	name           string
	inDSH, builtin bool
}

var ways = []way{
	{"Wire, bridged tools", false, false},
	{"Wire, built-in tools", false, true},
	{"DSH, `hands: platform`", true, false},
	{"DSH, `hands: engine`", true, true},
}

func (b *bench) cacheTable() table {
	t := table{name: "cache", columns: []string{"Missed by the cache, kB, after"}}
	for _, w := range ways {
		t.columns = append(t.columns, w.name)
	}
	// These rows count bytes, so their columns can run together.
	add := func(name string, measure func(*harness, way) string) {
		t.rows = append(t.rows, row{name, func(h *harness) []string {
			cells := make([]string, len(ways))
			h.each(len(ways), func(h *harness, i int) { cells[i] = measure(h, ways[i]) })
			return cells
		}})
	}
	for _, e := range events {
		add(e.name, func(h *harness, w way) string { return b.measureEvent(h, w, e) })
	}
	add("A working day: input cost over the least possible", b.measureDay)
	return t
}

func (b *bench) measureEvent(h *harness, w way, e event) string {
	if !e.fits(w) {
		return ""
	}
	s := b.newScene(h, w)
	for range openingTurns {
		s.turn(2, openingResultBytes)
	}
	e.play(s)
	calls := s.Model.Calls()
	last := calls[len(calls)-1]

	cell := []string{fmt.Sprintf("%.1f", float64(scripted.TotalCost(calls).MissedBytes)/1000)}
	note := func(count int, what string) {
		if count > 0 {
			cell = append(cell, fmt.Sprintf("%d %s", count, what))
		}
	}
	results, thoughts := s.forgotten(last)
	switch e.kind {
	case keepsAll:
		note(thoughts, "thoughts forgotten")
		fallthrough
	case changesPrompt:
		note(results, "results forgotten")
	case changesModel:
		note(results, "results forgotten")
		note(len(last.Thoughts()), "stale thoughts sent")
	case summarizes:
	}
	note(len(s.Model.Breaches()), "calls refused for stale thinking")
	return strings.Join(cell, "; ")
}

// measureDay plays, in one conversation, every event that leaves the prompt as it is, and a summary at the end.
func (b *bench) measureDay(h *harness, w way) string {
	s := b.newScene(h, w)
	day := slices.DeleteFunc(slices.Clone(events), func(e event) bool { return e.kind != keepsAll && e.kind != summarizes || !e.fits(w) })
	for i, e := range day {
		if i == len(day)/2 {
			s.Model.Advance(dayBreak)
		}
		for range dayTurns {
			s.Model.Advance(dayPause)
			s.turn(2, dayResultBytes)
		}
		e.play(s)
	}
	s.play(scripted.Say(""))
	return fmt.Sprintf("%.2fx", s.price/s.leastPrice)
}

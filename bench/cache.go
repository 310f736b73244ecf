package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/subgate/subgate/internal/dsh/dshtest"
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

// A way is one column: what serves the conversation, and who runs its tools.
type way struct {
	name           string
	inDSH, builtin bool
	// startSDK is set if an SDK takes the place of subgate.
	startSDK func(*stage) *sdk
}

var ways = []way{
	{name: "Wire, bridged tools"},
	{name: "Wire, built-in tools", builtin: true},
	{name: "DSH, `hands: platform`", inDSH: true},
	{name: "DSH, `hands: engine`", inDSH: true, builtin: true},
	{name: "SDK", startSDK: (*stage).startWarmSDK},
	{name: "Cold SDK", startSDK: (*stage).startColdSDK},
}

func (b *bench) cacheTable() table {
	t := table{name: "cache", columns: []string{"Missed by the cache, kB, after"}}
	columns := make([]*column, len(ways))
	for i, w := range ways {
		t.columns, columns[i] = append(t.columns, w.name), &column{way: w}
	}
	t.end = func(h *harness) { h.each(len(columns), func(h *harness, i int) { columns[i].close(h) }) }
	// These rows count bytes, so their columns can run together.
	add := func(name string, fits func(way) bool, measure func(*scene) string) {
		t.rows = append(t.rows, row{name: name, measure: func(h *harness) []string {
			cells := make([]string, len(columns))
			h.each(len(columns), func(h *harness, i int) {
				if c := columns[i]; fits(c.way) {
					h.Cleanup(func() {
						if h.Failed() { // The next row must not inherit what this one left half done.
							c.close(h)
						}
					})
					cells[i] = measure(b.newScene(c))
				}
			})
			return cells
		}})
	}
	for _, e := range events {
		add(e.name, e.fits, e.measure)
	}
	add("A working day: input cost over the least possible", func(way) bool { return true }, measureDay)
	return t
}

// column is the programs of one way. Its scenes share them, since their start takes longer than a scene.
type column struct {
	way
	// stage is nil until the first scene, and dsh unless the way is in DSH.
	*stage
	server server
	dsh    *dshtest.DSH
}

func (c *column) open(b *bench) {
	c.stage = b.prepareStage(&harness{})
	c.Model.Allow(scripted.RuleSignature) // The table counts these.
	if c.way.startSDK != nil {
		c.server = c.way.startSDK(c.stage)
		return
	}
	c.h.check(c.Start(b.ctx))
	if c.server = (overHTTP{c.stage}); c.inDSH {
		c.dsh = c.startDSH(c.builtin)
		addDSHTool(c.dsh, sceneTool)
	}
}

func (c *column) close(h *harness) {
	if open := c.stage; open != nil {
		c.stage = nil
		h.check(open.h.close())
	}
}

func (e event) measure(s *scene) string {
	refused := len(s.Model.Breaches())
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
	note(len(s.Model.Breaches())-refused, "calls refused for stale thinking")
	return strings.Join(cell, "; ")
}

// measureDay plays, in one conversation, every event that leaves the prompt as it is, and a summary at the end.
func measureDay(s *scene) string {
	day := slices.DeleteFunc(slices.Clone(events), func(e event) bool { return e.kind != keepsAll && e.kind != summarizes || !e.fits(s.way) })
	for i, e := range day {
		if i == 0 || i == len(day)/2 {
			s.outlastCache()
		}
		for range dayTurns {
			s.Model.Advance(dayPause)
			s.turn(2, dayResultBytes)
		}
		e.play(s)
	}
	s.outlastCache()
	return fmt.Sprintf("%.2fx", s.price/s.leastPrice)
}

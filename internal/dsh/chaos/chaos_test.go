package chaos

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/subgate/subgate/internal/dsh/dshtest"
	"github.com/subgate/subgate/internal/rig/testbed"
)

var (
	seedList   = flag.String("seeds", "1,6,7,14", "the seeds to run, with commas")
	freshSeeds = flag.Int("fresh", 0, "run this many random seeds in place of -seeds")
)

func TestSeeds(t *testing.T) {
	t.Parallel()
	var seeds []uint64
	for range *freshSeeds {
		seeds = append(seeds, rand.Uint64N(1e9))
	}
	for text := range strings.SplitSeq(*seedList, ",") {
		seed, err := strconv.ParseUint(text, 10, 64)
		testbed.Must(t, err)
		if *freshSeeds == 0 {
			seeds = append(seeds, seed)
		}
	}
	for _, seed := range seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			version := []dshtest.Version{dshtest.Whole, dshtest.Core}[seed%2]
			t.Cleanup(func() {
				if t.Failed() {
					t.Logf("That was on DSH %s. To run it again: make chaos SEEDS=%d", version, seed)
				} else {
					t.Logf("Seed %d has passed on DSH %s.", seed, version)
				}
			})
			newWorld(t, newScenario(seed), version).play()
		})
	}
}

// TestTheOracle checks that a healthy run passes with no alert, and then that each way of doctoring its evidence is caught.
func TestTheOracle(t *testing.T) {
	t.Parallel()
	w := newWorld(t, healthyScenario(), dshtest.Whole)
	w.play()
	for _, p := range w.pieces {
		testbed.Equal(t, "the state of "+p.String(), w.gather().stateOf(p), done)
	}

	p := w.pieces[slices.IndexFunc(w.pieces, func(p *piece) bool { return p.kind == reminder })]
	logOf := func(e *evidence) *sessionLog {
		return &e.logs[slices.IndexFunc(e.logs, func(l sessionLog) bool { return l.id == p.session })]
	}
	find := func(e *evidence, eventType, text string) int {
		return slices.IndexFunc(logOf(e).events, func(e event) bool { return e.Type == eventType && e.mentions(text) })
	}
	repeat := func(e *evidence, eventType, text string) {
		again := logOf(e).events[find(e, eventType, text)]
		again.Seq = len(logOf(e).events)
		logOf(e).events = append(logOf(e).events, again)
	}
	// unfinish takes the reminder's answer out of the log, and lists its session as given.
	unfinish := func(e *evidence, as string) {
		logOf(e).events = logOf(e).events[:find(e, "assistant/message", p.answer())]
		e.agenda.Sessions = []listing{decode[listing]([]byte(`{"id": "` + p.session + `"` + as + `}`))}
	}
	const held, paused, givenUp = `, "hold": {"reason": "outage"}`, `, "hold": {"reason": "paused"}`, `, "failures": [{}]`

	for name, c := range map[string]struct {
		doctor func(*evidence)
		alerts []sentAlert
		want   string
	}{
		"lost":                  {func(e *evidence) { unfinish(e, "") }, nil, "not done, and not listed"},
		"held with no cause":    {func(e *evidence) { unfinish(e, held) }, nil, "is listed as waiting\n"},
		"given up too soon":     {func(e *evidence) { unfinish(e, givenUp) }, nil, "for no good reason"},
		"failed in silence":     {func(e *evidence) { unfinish(e, givenUp); e.crashes = maxCrashes }, nil, "no alert within 2m"},
		"late in silence":       {func(e *evidence) { unfinish(e, held); e.lasting = []string{"vendor down"} }, nil, "no alert within 7m"},
		"half done in silence":  {func(e *evidence) { unfinish(e, paused); e.lasting = []string{pause} }, nil, "no alert within 7m"},
		"alerted too late":      {func(e *evidence) { unfinish(e, `, "busy": true`); e.hanging[p.session] = 1 }, []sentAlert{{after: alertIfStuck + 1, sessions: []string{p.session}}}, "no alert within 32m"},
		"alerted for nothing":   {func(*evidence) {}, []sentAlert{{text: "Wake up."}}, "nothing is wrong"},
		"busy with nothing":     {func(e *evidence) { e.agenda.Sessions = []listing{{ID: p.session, Busy: true}} }, nil, "no work is left"},
		"claimed but not done":  {func(e *evidence) { e.effects = nil }, nil, "ran 0 times"},
		"done twice":            {func(e *evidence) { e.effects = append(e.effects, effect{p.parts()[0], "another"}) }, nil, "-first ran 2 times"},
		"a call repeated":       {func(e *evidence) { e.effects = append(e.effects, effect{"another", e.effects[0].callID}) }, nil, "the tool call"},
		"delivered twice":       {func(e *evidence) { repeat(e, "user/message", p.order()) }, nil, "delivered 2 times"},
		"answered twice":        {func(e *evidence) { repeat(e, "assistant/message", p.answer()) }, nil, "answered 2 times"},
		"an untrue receipt":     {func(e *evidence) { e.receipts = []dshtest.Receipt{{Text: p.order(), Outcome: dshtest.Canceled}} }, nil, "receipt untrue"},
		"written by two":        {func(e *evidence) { logOf(e).events[5].Seq = 4 }, nil, "two writers"},
		"a loop of model calls": {func(e *evidence) { e.modelCalls *= 20 }, nil, "something spins"},
		"a loop of turns": {func(e *evidence) {
			for range 200 {
				repeat(e, "turn/start", "")
			}
		}, nil, "something spins"},
		"one restart too many": {func(e *evidence) {
			p.trait = restartsEver
			e.effects = append(e.effects, slices.Repeat([]effect{{part: p.parts()[0]}}, maxCrashes)...)
		}, nil, "DSH down 6 times"},
		"resumed after Stop": {func(e *evidence) {
			unfinish(e, "")
			logOf(e).events[find(e, "turn/end", "")].Data = []byte(`{"reason":{"kind":"aborted","reason":{"kind":"user"}}}`)
		}, nil, "after the owner had stopped it"},
	} {
		e, undoctored := w.gather(), *p
		c.doctor(e)
		verdict := strings.Join(slices.Concat(w.violations(e), w.unaccounted(e), w.misreported(e, c.alerts)), "\n") + "\n"
		if !strings.Contains(verdict, c.want) {
			t.Errorf("%s: the verdict lacks %q:\n%s", name, c.want, verdict)
		}
		*p = undoctored
	}
}

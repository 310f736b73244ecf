package chaos

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

// kind is a kind of work.
type kind string

// The first three kinds are messages that the test sends. The model starts the others.
const (
	ownersMessage kind = "owner's message"
	guestsMessage kind = "guest's message"
	mail          kind = "mail"
	reminder      kind = "reminder"
	goal          kind = "goal"
	jobResult     kind = "job's result"
	childsTask    kind = "sub-agent's task"
	childsResult  kind = "sub-agent's result"
)

// trait is what sets a piece of work apart. All but the last are what its first tool call does.
type trait string

const (
	quick        trait = "quick"
	slow         trait = "slow"
	hangs        trait = "hangs"
	stopped      trait = "stopped by the owner"
	restartsOnce trait = "restarts DSH once"
	restartsEver trait = "restarts DSH every time"
	refused      trait = "refused by the model"
)

// piece is a piece of work. To do it, the model either starts other pieces or calls the tool "work" twice.
type piece struct {
	name  string
	kind  kind
	trait trait
	// session is the top-level session to which the piece belongs.
	session string
	// steers means that a message joins the open turn, if there is one, and doesn't queue behind it.
	steers bool
	// hasReceipt means that a message comes through the Telegram channel.
	hasReceipt bool
	// startedBy is the owner's message in answer to which the model starts this piece, and starts is the reverse.
	startedBy, starts *piece
}

func (p *piece) String() string {
	return fmt.Sprintf("%s (%s in %s, %s)", p.name, p.kind, p.session, p.trait)
}

// parts names the side effects that the piece must have, once each.
func (p *piece) parts() []string {
	if p.starts != nil {
		return nil
	}
	return []string{p.name + "-first", p.name + "-second"}
}

// hook identifies one call of one of the foreign plugin's hooks: the nth in a session and its sub-agents.
type hook struct {
	session, name string
	nth           int
}

// move is an entry of the timeline. It sends a piece, or else begins or ends a fault.
type move struct {
	send  *piece
	fault *fault
	ends  bool
	// The move waits for this many signs of activity, as long as they keep coming, and then for the delay.
	// Counting them keeps the faults in the midst of the work on a machine of any speed.
	signs int
	delay time.Duration
}

// scenario is all that a seed decides.
type scenario struct {
	pieces        []*piece
	interferences map[hook]string
	timeline      []move
	// attendedMinutes is the policy's key.
	attendedMinutes float64
	spares          int
}

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

var everyKind = []kind{ownersMessage, guestsMessage, mail, reminder, goal, jobResult, childsTask}

func newScenario(seed uint64) *scenario {
	r := rand.New(rand.NewPCG(seed, 0))
	s := &scenario{interferences: map[hook]string{}, attendedMinutes: pick(r, 0.02, 0.02, 10), spares: pick(r, 0, 0, 1)}
	var shared []string
	for range 3 + r.IntN(3) {
		k := pick(r, everyKind...)
		t := pick(r, quick, quick, quick, quick, quick, quick, quick, slow, slow, slow, hangs, hangs, stopped, restartsOnce, restartsEver, refused)
		if t == stopped {
			k = ownersMessage
		}
		if t == restartsEver && (k == guestsMessage || s.has(restartsEver)) {
			t = slow
		}
		// A session has one goal, and the model tells sub-agents apart by their sessions. The traits
		// that end a piece early would take the session's other work with it.
		session := ""
		mayShare := slices.Contains([]kind{ownersMessage, mail, reminder, jobResult}, k) && t != stopped && t != restartsEver && t != refused
		if mayShare && len(shared) > 0 && r.IntN(2) == 0 {
			session = pick(r, shared...)
		}
		if k == guestsMessage && (t == quick || t == slow) {
			session = "regular"
		}
		first := s.add(k, t, session)
		first.hasReceipt = r.IntN(4) == 0
		first.steers = first.kind == ownersMessage && !first.hasReceipt && r.IntN(3) == 0
		if mayShare {
			shared = append(shared, first.session)
		}
		if r.IntN(3) == 0 {
			at := hook{first.session, pick(r, "before", "before", "after", "after", "tool"), 1 + r.IntN(4)}
			interference := pick(r, "reject", "throw", "drop", "rewrite", "replace", "odd message", "delay", "hang")
			if at.name == "tool" {
				at.nth, interference = 1, pick(r, "deny", "delay", "hang")
			}
			s.interferences[at] = interference
		}
	}
	if s.has(hangs) || slices.Contains(slices.Collect(maps.Values(s.interferences)), "hang") {
		s.attendedMinutes = 0.02 // A turn counts as stuck only once its owner has left.
	}

	for _, i := range r.Perm(len(faults))[:2+r.IntN(3)] {
		begin := 1 + r.IntN(len(s.timeline))
		s.timeline = slices.Insert(s.timeline, begin, move{fault: &faults[i]})
		if faults[i].end != nil {
			end := min(begin+1+r.IntN(4), len(s.timeline))
			s.timeline = slices.Insert(s.timeline, end, move{fault: &faults[i], ends: true})
		}
	}
	for i := range s.timeline {
		s.timeline[i].signs, s.timeline[i].delay = r.IntN(10), time.Duration(r.IntN(200))*time.Millisecond
	}
	return s
}

// healthyScenario has every kind of work, and nothing goes wrong.
func healthyScenario() *scenario {
	s := &scenario{attendedMinutes: 10}
	for _, k := range everyKind {
		s.add(k, quick, "")
	}
	return s
}

// add adds a piece together with those that lead to it and follow from it, and returns the message that begins them.
// An empty session stands for a new one.
func (s *scenario) add(k kind, t trait, session string) *piece {
	if session == "" {
		session = fmt.Sprintf("session-%02d", len(s.pieces))
	}
	if k == guestsMessage {
		session = guestPrefix + session
	}
	add := func(k kind, t trait, startedBy *piece) *piece {
		p := &piece{name: fmt.Sprintf("p%02d", len(s.pieces)), kind: k, trait: t, session: session, startedBy: startedBy}
		s.pieces = append(s.pieces, p)
		return p
	}
	var first *piece
	if k == ownersMessage || k == guestsMessage || k == mail {
		first = add(k, t, nil)
	} else {
		first = add(ownersMessage, quick, nil)
		first.starts = add(k, t, first)
	}
	if k == childsTask {
		add(childsResult, quick, first)
	}
	s.timeline = append(s.timeline, move{send: first})
	return first
}

func (s *scenario) has(t trait) bool {
	return slices.ContainsFunc(s.pieces, func(p *piece) bool { return p.trait == t })
}

func (s *scenario) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "attendedMinutes %v, spares %d, foreign plugin %v\n", s.attendedMinutes, s.spares, s.interferences)
	for _, p := range s.pieces {
		fmt.Fprintln(&text, p)
	}
	return text.String()
}

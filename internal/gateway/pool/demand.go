package pool

import (
	"slices"
	"time"

	"github.com/subgate/subgate/internal/gateway/transcripts"
)

const (
	// inUseFor is how long spares of a kind are kept after a conversation's last request.
	// Spares for the most recent conversation are kept indefinitely.
	inUseFor = time.Hour
	// askedFor is how long one spare of a kind is kept after a one-shot request,
	// and one of the default kind after the gateway starts.
	askedFor = 5 * time.Minute
	maxUses  = 16
)

// demand records the pool's recent requests, which determine the engines to keep ready.
type demand struct {
	// uses holds the kinds of engine that conversations have used, newest first.
	uses []use
	// asked holds the last request for each kind. The default kind comes first.
	asked []use
}

type use struct {
	transcripts.Engine
	at       time.Time
	unparked bool
}

func newDemand(kinds []bool) (d demand) {
	for _, builtinTools := range kinds {
		d.asked = append(d.asked, use{Engine: transcripts.Engine{BuiltinTools: builtinTools}})
	}
	d.asked[0].at = time.Now()
	return d
}

func (d *demand) note(e transcripts.Engine, oneShot bool) {
	for i := range d.asked {
		if d.asked[i].BuiltinTools == e.BuiltinTools {
			d.asked[i].at = time.Now()
		}
	}
	if !oneShot {
		d.uses = slices.DeleteFunc(d.uses, func(u use) bool { return u.Engine == e })
		d.uses = slices.Insert(d.uses[:min(len(d.uses), maxUses-1)], 0, use{Engine: e, at: time.Now()})
	}
}

// stopParking stops keeping parked engines for e, until a conversation uses it again.
func (d *demand) stopParking(e transcripts.Engine) {
	for i := range d.uses {
		d.uses[i].unparked = d.uses[i].unparked || d.uses[i].Engine == e
	}
}

// wanted returns how many engines to keep ready: spares by kind, and parked engines by kind and place.
func (d *demand) wanted(spares int) map[transcripts.Engine]int {
	wanted := map[transcripts.Engine]int{}
	if len(d.uses) == 0 {
		wanted[d.asked[0].Engine] = min(spares, 1)
	}
	for _, kind := range d.asked {
		if time.Since(kind.at) < askedFor {
			wanted[kind.Engine] = min(spares, 1)
		}
		for i, use := range d.uses {
			if use.BuiltinTools == kind.BuiltinTools && (i == 0 || time.Since(use.at) < inUseFor) {
				wanted[kind.Engine] = spares
				if i < spares && !use.unparked {
					wanted[use.Engine] = 1
				}
			}
		}
	}
	return wanted
}

package dsh_test

import (
	"testing"

	"github.com/subgate/subgate/internal/dsh/dshtest"
)

// A shape that didn't reach subgate's plugin would let every test under it pass.
func TestLaterShapesReachOnlySubgate(t *testing.T) {
	dshtest.Later(t, func(t *testing.T) {
		d := dshtest.Start(t, dshtest.Options{})
		const look = `(ctx, { session }) => [typeof session.events, typeof session.inheritedEventCount, typeof ctx.get('sessionPersistence').inspect].join()`
		probe := d.WriteFile("profiles/test/subgate/probe.js", "export default "+look)
		var got [2]string
		d.NewSession("first").Eval(`return [(await import(arg)).default(ctx, agent), (`+look+`)(ctx, agent)]`, probe, &got)
		if want := [2]string{"undefined,number,undefined", "object,undefined,function"}; got != want {
			t.Errorf("subgate and DSH see %q, want %q", got, want)
		}
	}, "session-events", "inherited-count", "stored-sessions")
}

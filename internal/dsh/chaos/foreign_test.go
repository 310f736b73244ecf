package chaos

import (
	"context"
	_ "embed"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"
)

//go:embed testdata/foreign.js
var foreignPlugin string

// slowness is how long a slow tool or hook takes. It outlasts the shorter of the owner's presences.
const slowness = 1500 * time.Millisecond

// effect is one run of the tool "work".
type effect struct{ part, callID string }

// foreignServer is the other half of the foreign plugin. It records the side effects, out of reach of any crash.
func (w *world) foreignServer() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/work", func(response http.ResponseWriter, r *http.Request) {
		w.work(r.Context(), effect{r.FormValue("part"), r.FormValue("call")})
		_, _ = io.WriteString(response, "Done.") // DSH may have been killed.
	})
	mux.HandleFunc("/hook", func(response http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(response, w.interfere(r.Context(), r.FormValue("session"), r.FormValue("hook")))
	})
	return mux
}

func (w *world) work(ctx context.Context, e effect) {
	w.signs.Add(1)
	w.mu.Lock()
	w.effects = append(w.effects, e)
	w.mu.Unlock()
	w.note("the tool does %s", e.part)

	name, isFirst := strings.CutSuffix(e.part, "-first")
	if !isFirst {
		return
	}
	p := w.pieces[slices.IndexFunc(w.pieces, func(p *piece) bool { return p.name == name })]
	switch p.trait {
	case slow:
		time.Sleep(slowness)
	case hangs:
		w.hang(ctx, p.session)
	case stopped:
		w.request(ctx, func() { w.pressStop(p.session) })
	case restartsOnce:
		w.request(ctx, w.stopDSH)
	case restartsEver:
		w.request(ctx, w.killDSH)
	case quick, refused:
	}
}

func (w *world) hasRun(part string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.ContainsFunc(w.effects, func(e effect) bool { return e.part == part })
}

// interfere returns what the scenario has a hook do this time. The waits are done here.
func (w *world) interfere(ctx context.Context, session, name string) string {
	w.signs.Add(1)
	w.mu.Lock()
	w.hookCalls[hook{session: session, name: name}]++
	interference := w.interferences[hook{session, name, w.hookCalls[hook{session: session, name: name}]}]
	if interference != "" {
		w.interfered[session] = append(w.interfered[session], interference)
	}
	w.mu.Unlock()

	if interference != "" {
		w.note("the foreign plugin's hook %q does %q in %s", name, interference, session)
	}
	switch interference {
	case "delay":
		time.Sleep(slowness)
	case "hang":
		w.hang(ctx, session)
	}
	return interference
}

// hang blocks until the end of the run releases it, or its caller gives up.
func (w *world) hang(ctx context.Context, session string) {
	count := func(change int) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.hanging[session] += change
	}
	count(1)
	defer count(-1)
	select {
	case <-w.released:
	case <-ctx.Done():
	}
}

// request has the test's own goroutine, which alone handles the processes, do something that ends the caller's wait.
func (w *world) request(ctx context.Context, action func()) {
	select {
	case w.requests <- func() {
		if ctx.Err() == nil {
			action()
		}
	}:
		<-ctx.Done()
	case <-ctx.Done():
	}
}

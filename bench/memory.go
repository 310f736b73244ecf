package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/subgate/subgate/agentstream"
)

const (
	idleTime = 10 * time.Minute
	// trimTime is ample for an idle gateway to give its memory back.
	trimTime = 1500 * time.Millisecond
)

func (b *bench) memoryTable() table {
	t := table{name: "memory", columns: []string{"Memory (PSS), MiB", "subgate and its engines", "The gateway alone", "The SDK and its engines", "Cold SDK"}}
	for _, w := range []*weighing{
		{name: "No conversation", wait: trimTime},
		{name: "8 conversations, just answered", conversations: 8, wait: trimTime},
		{name: "8 conversations, idle for ten minutes", conversations: 8, wait: idleTime},
		{name: "100 conversations, idle for ten minutes", conversations: 100, wait: idleTime},
	} {
		w.bench = b
		if w.wait == idleTime {
			t.rows = append(t.rows, row{w.name, w.begin, w.measure})
			continue
		}
		t.rows = append(t.rows, row{name: w.name, measure: func(h *harness) []string {
			w.begin(h)
			return w.measure(h)
		}})
	}
	return t
}

// weighing is one row of the table.
type weighing struct {
	*bench
	name          string
	conversations int
	wait          time.Duration

	// servers are subgate and then the SDKs, and due is when each has been idle for long enough.
	servers []server
	due     []time.Time
}

func (w *weighing) begin(h *harness) {
	w.converse(h, overHTTP{w.apart(h).newStage(h)})
	// The SDK has no limit on live engines but the one that its caller writes.
	if w.conversations > maxLive {
		return
	}
	for _, start := range []func(*stage) *sdk{(*stage).startWarmSDK, (*stage).startColdSDK} {
		w.converse(h, start(w.apart(h).prepareStage(h)))
	}
}

// apart returns a bench with its own copy of the engine. Its engines would otherwise share
// the program's pages with those of other rows, and weigh less for it.
func (b *bench) apart(h *harness) *bench {
	own, folder := *b, h.TempDir()
	own.engine = filepath.Join(folder, filepath.Base(b.engine))
	h.check(os.Chmod(folder, 0o755))
	h.check(exec.CommandContext(b.ctx, "cp", b.engine, own.engine).Run())
	return &own
}

func (w *weighing) converse(h *harness, s server) {
	for range w.conversations {
		request := scenario{}.opening()
		request.Messages = append(request.Messages, agentstream.UserText(prose(questionBytes)))
		_, err := s.send(w.ctx, request, func() {})
		h.check(err)
	}
	w.servers, w.due = append(w.servers, s), append(w.due, time.Now().Add(w.wait))
}

func (w *weighing) measure(h *harness) []string {
	cells := make([]string, 0, 4)
	for i, s := range w.servers {
		select {
		case <-time.After(time.Until(w.due[i])):
		case <-w.ctx.Done():
		}
		awaitQuiet(h)
		// A server shares pages only with other rows' servers, so all of them count.
		own, _ := footprint(s.PID())
		all := own
		for _, engine := range descendants(h, s.PID()) {
			_, share := footprint(engine.PID)
			all += share
		}
		if cells = append(cells, fmt.Sprintf("%.0f", all)); i == 0 {
			cells = append(cells, fmt.Sprintf("%.0f", own))
		}
	}
	return cells[:cap(cells)]
}

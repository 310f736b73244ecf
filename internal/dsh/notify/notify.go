// Package notify tells an agent's owner what happens while they are away.
//
// A notice is a record, in the log and in a file. An alert is for now: it runs the owner's
// command, which can reach a phone. One cause gives one alert, however many sessions it touches.
package notify

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/subgate/subgate/internal/peer"
	"github.com/subgate/subgate/internal/printable"
)

const maxTitleRunes = 80

// Options say where notices and alerts go.
type Options struct {
	// Home is DSH's. It holds the record of alerts and, unless NoticeDir is set, the notices.
	Home, NoticeDir string
	// Command, if set, is run with each alert as its one argument.
	Command string
	Log     *slog.Logger
}

// Folder returns the folder that gets the notices.
func (o Options) Folder() string {
	return cmp.Or(o.NoticeDir, filepath.Join(o.Home, "subgate-notices"))
}

// Session is the session that a notice or an alert is about. The zero value stands for the whole agent.
type Session struct{ ID, Title string }

// String names a session as its owner knows it, and on one line, since the model wrote the title.
func (s Session) String() string {
	if s.Title == "" {
		return "Session " + printable.Line(s.ID)
	}
	return fmt.Sprintf("Session %q (%s)", printable.Cut(s.Title, maxTitleRunes), printable.Line(s.ID))
}

// agent is the name by which the owner knows this agent: its OS user's.
var agent = sync.OnceValue(func() string { return peer.User(os.Geteuid()).String() })

// Notifier sends one agent's notices and alerts. It is safe for concurrent use.
type Notifier struct {
	options Options
	log     *slog.Logger

	wake    chan struct{} // tells the sender that the queue has changed
	stop    context.CancelFunc
	sending sync.WaitGroup

	mu       sync.Mutex // guards the fields below
	queue    []*message
	inFlight *message
	// last is the newest message that went out, at lastAt.
	last   *message
	lastAt time.Time
	sent   times // by cause
	// unsaved means that the stored record is behind sent, and may name a cause that has ended.
	unsaved bool
	pruned  time.Time
}

// New returns a notifier, which must be closed.
func New(options Options) *Notifier {
	ctx, stop := context.WithCancel(context.Background())
	n := &Notifier{options: options, log: options.Log, wake: make(chan struct{}, 1), stop: stop}
	n.restoreLocked() // Nothing else has n yet.
	n.sending.Go(func() { n.sendUntil(ctx) })
	return n
}

// Close sends the alerts that have not been tried yet, and waits for them.
func (n *Notifier) Close() {
	n.stop()
	n.sending.Wait()
}

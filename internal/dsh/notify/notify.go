// Package notify writes notices: a record, in DSH's log and in a file, of each hold, failure and limit.
//
// A notice is written at once, and is for looking things up. What the owner should hear of now is an alert: see [alert].
package notify

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/subgate/subgate/internal/alert"
	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/fileio"
	"github.com/subgate/subgate/internal/peer"
)

const (
	// nameTime starts a notice's name, so that names sort by time.
	nameTime = "20060102T150405.000Z"
	// noticeLife is how long a notice stays in the default folder.
	noticeLife = 90 * 24 * time.Hour
)

// Options say where notices go.
type Options struct {
	// Home is DSH's. It holds the notices unless NoticeDir is set.
	Home, NoticeDir string
	Log             *slog.Logger
}

// Folder returns the folder that gets the notices.
func (o Options) Folder() string {
	return cmp.Or(o.NoticeDir, filepath.Join(o.Home, "subgate-notices"))
}

// Session is the session that a notice is about. The zero value stands for the whole agent.
type Session struct{ ID, Title string }

// agent is the name by which the owner knows this agent: its OS user's.
var agent = sync.OnceValue(func() string { return peer.User(os.Geteuid()).String() })

// Notifier writes one agent's notices. It is safe for concurrent use.
type Notifier struct {
	options Options

	mu sync.Mutex // guards pruned
	// pruned is when old notices were last deleted.
	pruned time.Time
}

// New returns a notifier.
func New(options Options) *Notifier { return &Notifier{options: options} }

// Notice logs a text and saves it as a file. kind is one of our words, and becomes part of the file's name.
func (n *Notifier) Notice(kind string, session Session, text string) {
	n.options.Log.Warn("notice", "session", session.ID, "kind", kind, "text", text)
	now := time.Now()
	heading := "Agent " + agent() + "."
	if session != (Session{}) {
		heading += " " + alert.NameSession(&agenda.Session{ID: session.ID, Title: session.Title}) + "."
	}
	// The session's ID is left out of the name, since it could make that a path.
	path := filepath.Join(n.options.Folder(), fmt.Sprintf("%s-%s-%.6s.txt", now.UTC().Format(nameTime), kind, rand.Text()))
	if err := save(path, []byte(heading+"\n"+strings.TrimSuffix(text, "\n")+"\n")); err != nil {
		n.options.Log.Error("the notice could not be saved, and is only in this log", "error", err)
		return
	}
	n.prune(now)
}

// prune deletes old notices, once a day. A folder that the owner chose is the owner's to clear.
func (n *Notifier) prune(now time.Time) {
	n.mu.Lock()
	due := n.options.NoticeDir == "" && now.Sub(n.pruned) >= 24*time.Hour
	if due {
		n.pruned = now
	}
	n.mu.Unlock()
	if !due {
		return
	}
	entries, _ := os.ReadDir(n.options.Folder()) // What stays today goes tomorrow.
	for _, entry := range entries {
		stamp, _, _ := strings.Cut(entry.Name(), "-")
		if written, err := time.Parse(nameTime, stamp); err == nil && now.Sub(written) > noticeLife {
			_ = os.Remove(filepath.Join(n.options.Folder(), entry.Name()))
		}
	}
}

// save writes a file whole or not at all, so that a program that watches its folder never sees half.
func save(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return err
	}
	_, err := fileio.WriteIfChanged(path, data, 0o640)
	return err
}

// Check reports what would keep notices from being written. It writes nothing.
func Check(options Options) error {
	if err := checkFolder(options.Folder()); err != nil {
		return fmt.Errorf("notices can't be written to %s: %w", options.Folder(), err)
	}
	return nil
}

// checkFolder checks that a folder can be written or, if it is missing, created.
func checkFolder(path string) error {
	switch info, err := os.Stat(path); {
	case errors.Is(err, fs.ErrNotExist) && filepath.Dir(path) != path:
		return checkFolder(filepath.Dir(path))
	case err != nil:
		return err
	case !info.IsDir():
		return fmt.Errorf("%s is not a folder", path)
	}
	if err := unix.Access(path, unix.W_OK|unix.X_OK); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

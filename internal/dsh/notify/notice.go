package notify

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/subgate/subgate/internal/fileio"
)

const (
	// nameTime starts a notice's name, so that names sort by time.
	nameTime = "20060102T150405.000Z"
	// noticeLife is how long a notice stays in the default folder.
	noticeLife = 90 * 24 * time.Hour
)

// Notice logs a text and saves it as a file, and says where to find it. kind is one of our words, and part of the file's name.
func (n *Notifier) Notice(kind string, session Session, text string) (where string) {
	n.log.Warn("notice", "session", session.ID, "kind", kind, "text", text)
	now := time.Now()
	heading := "Agent " + agent() + "."
	if session != (Session{}) {
		heading += " " + session.String() + "."
	}
	// The name has nothing that a session's id could bend into a path.
	path := filepath.Join(n.options.Folder(), fmt.Sprintf("%s-%s-%.6s.txt", now.UTC().Format(nameTime), kind, rand.Text()))
	if err := save(path, []byte(heading+"\n"+strings.TrimSuffix(text, "\n")+"\n")); err != nil {
		n.log.Error("the notice could not be saved, and is only in this log", "error", err)
		return fmt.Sprintf("DSH's log only (%v)", err)
	}
	n.prune(now)
	return path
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

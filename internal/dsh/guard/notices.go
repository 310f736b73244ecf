package guard

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/renameio/v2"

	"github.com/subgate/subgate/internal/dsh/policy"
)

// report writes a notice of what the guard did about a limit, and raises an alert.
// The details, which may be long or private, stay out of the alert.
func (g *Guard) report(m *moment, s policy.Standing, kind, action, details string) {
	text := fmt.Sprintf("%s\nCounts at %s: %s.\n%s\n", headline(m, s), policy.Stamp(m.now), counts(m.policy, s), action)
	if details != "" {
		text += "\n" + details + "\n"
	}
	g.alert(m, s, action+" The full notice is in "+g.notice(m, kind, text)+".")
}

func (g *Guard) alert(m *moment, s policy.Standing, action string) {
	g.alerts.sendDaily(string(s.Reached[0].Reason)+" "+m.ID, headline(m, s)+" "+action)
}

func (g *Guard) summarize(m *moment, streak []time.Time) {
	var text strings.Builder
	fmt.Fprintf(&text, "Session %q: at %s a human ended a streak of %d. Its wake-ups:\n\n", m.ID, policy.Stamp(m.now), len(streak))
	for _, wakeUp := range streak {
		fmt.Fprintln(&text, policy.Stamp(wakeUp))
	}
	g.notice(m, "summary", text.String())
}

// notice logs a text, saves it if there is a folder for that, and says where to find it.
func (g *Guard) notice(m *moment, kind, text string) (where string) {
	g.log.Warn("notice", "session", m.ID, "kind", kind, "text", text)
	if g.noticeDir == "" {
		return "DSH's log"
	}
	// The name sorts by time, and has nothing that a session's id could bend into a path.
	path := filepath.Join(g.noticeDir, fmt.Sprintf("%s-%s-%.6s.txt", m.now.UTC().Format("20060102T150405.000Z"), kind, rand.Text()))
	if err := save(path, []byte(text)); err != nil {
		g.log.Error("the notice could not be saved, and is only in this log", "error", err)
		return fmt.Sprintf("DSH's log only (%v)", err)
	}
	return path
}

// save writes a file whole or not at all, so that a program that watches its folder never sees half.
func save(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return err
	}
	return renameio.WriteFile(path, data, 0o640)
}

func headline(m *moment, s policy.Standing) string {
	return fmt.Sprintf("Session %q may not wake itself: %s.", m.ID, s.Why())
}

func counts(p policy.Policy, s policy.Standing) string {
	if s.Has(policy.LogUnreadable) {
		return "unknown"
	}
	hour := fmt.Sprint(s.LastHour)
	if p.MaxPerHour > 0 {
		hour = fmt.Sprintf("%d/%d", s.LastHour, p.MaxPerHour)
	}
	return fmt.Sprintf("streak %d/%d, day %d/%d, hour %s", s.Streak, p.MaxStreak, s.Today, p.MaxPerDay, hour)
}

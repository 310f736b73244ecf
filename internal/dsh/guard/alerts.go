package guard

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/internal/jsonx"
)

const (
	alertTimeout = 30 * time.Second
	alertPause   = 24 * time.Hour
	// maxAlertRunes keeps an alert well within what the kernel takes as one argument.
	maxAlertRunes = 4000
)

// alerter runs the owner's alert command in the background, one alert at a time.
type alerter struct {
	command string
	record  string
	log     *slog.Logger

	pending sync.WaitGroup
	mu      sync.Mutex
	sent    map[string]time.Time // by topic
}

// send raises an alert.
func (a *alerter) send(text string) {
	a.inTurn(func() { a.run(text) })
}

// sendDaily raises an alert, unless one on the same topic went out within a day.
// One that failed didn't go out.
func (a *alerter) sendDaily(topic, text string) {
	a.inTurn(func() {
		if a.sent == nil {
			a.sent = a.recall()
		}
		maps.DeleteFunc(a.sent, func(_ string, at time.Time) bool { return time.Since(at) >= alertPause })
		if _, recent := a.sent[topic]; !recent && a.run(text) {
			a.sent[topic] = time.Now()
			a.remember()
		}
	})
}

func (a *alerter) inTurn(task func()) {
	if a.command == "" {
		return
	}
	a.pending.Go(func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		task()
	})
}

func (a *alerter) wait() { a.pending.Wait() }

func (a *alerter) run(text string) (delivered bool) {
	ctx, cancel := context.WithTimeout(context.Background(), alertTimeout)
	defer cancel()
	// The prefix also keeps the argument from being taken for an option.
	text = fmt.Sprintf("subgate: %.*s", maxAlertRunes, strings.ReplaceAll(text, "\x00", ""))
	command := exec.CommandContext(ctx, a.command, text)
	command.Stderr = os.Stderr
	// A script that runs out of time takes its children with it.
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
	if err := command.Run(); err != nil {
		a.log.Error("alert failed", "command", a.command, "error", errors.Join(err, ctx.Err()), "text", text)
		return false
	}
	a.log.Info("alert sent", "text", text)
	return true
}

// recall and remember keep a restart from repeating the day's alerts.
// If they fail, an alert is at worst sent twice.
func (a *alerter) recall() map[string]time.Time {
	var sent map[string]time.Time
	data, err := os.ReadFile(a.record)
	if err == nil {
		err = json.Unmarshal(data, &sent, jsonx.Options)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		a.log.Warn("the record of alerts can't be read", "file", a.record, "error", err)
	}
	if sent == nil {
		return map[string]time.Time{}
	}
	return sent
}

func (a *alerter) remember() {
	data, err := json.Marshal(a.sent, jsonx.Options)
	if err == nil {
		err = save(a.record, data)
	}
	if err != nil {
		a.log.Warn("the record of alerts can't be saved", "file", a.record, "error", err)
	}
}

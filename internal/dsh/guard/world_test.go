package guard_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/internal/dsh/guard"
	"github.com/subgate/subgate/internal/dsh/policy"
)

var (
	human     = policy.Sender{Kind: "user"}
	scheduler = policy.Sender{Kind: "plugin", Plugin: "schedule"}
)

// failer is what a test, a benchmark and a property have in common.
type failer interface {
	Helper()
	Fatal(...any)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type reminder struct {
	ID     string    `json:"id"`
	Prompt string    `json:"prompt"`
	Due    time.Time `json:"scheduledAt"`
	Every  int       `json:"everySeconds,omitzero"`
}

// world is a host with one session and a scheduler, and the guard that watches it.
type world struct {
	t       failer
	dir     string
	options guard.Options
	guard   *guard.Guard
	session guard.Session
	journal *journal

	events    []policy.Event
	reminders []reminder
	created   int
	kept      policy.Snapshot

	eventsSent                    int
	eventsErr, listErr, removeErr error
	onRemove                      func(reminder)
}

func newWorld(t failer, dir, policyText string) *world {
	w := &world{t: t, dir: dir, session: guard.Session{ID: "s/1"}, journal: new(journal)}
	w.options = guard.Options{PolicyDir: dir, Agent: "agent", Log: slog.New(w.journal), AlertRecord: filepath.Join(dir, "state", "alerts.json")}
	w.edit(policyText)
	w.restart()
	return w
}

func (w *world) edit(policyText string) {
	if err := os.WriteFile(filepath.Join(w.dir, "agent.yml"), []byte(policyText), 0o644); err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) restart() {
	if w.guard != nil {
		w.guard.Close()
	}
	w.guard = guard.New(w, w.options)
}

func (w *world) Events(_ context.Context, _ string, skip int) ([]policy.Event, error) {
	w.eventsSent += len(w.events[skip:])
	return w.events[skip:], w.eventsErr
}

func (w *world) Reminders(context.Context, string) (records []jsontext.Value, _ error) {
	for _, r := range w.reminders {
		records = append(records, must(json.Marshal(r)))
	}
	return records, w.listErr
}

func (w *world) Remove(_ context.Context, _, id string) error {
	if w.removeErr != nil {
		return w.removeErr
	}
	i := slices.IndexFunc(w.reminders, func(r reminder) bool { return r.ID == id })
	if w.onRemove != nil {
		w.onRemove(w.reminders[i])
	}
	w.reminders = slices.Delete(w.reminders, i, i+1)
	return nil
}

func (w *world) KeepPolicy(s policy.Snapshot) { w.kept = s }
func (w *world) KeptPolicy() policy.Snapshot  { return w.kept }

func (w *world) log(eventType string, sender policy.Sender) {
	w.events = append(w.events, policy.Event{Type: eventType, UnixMilli: time.Now().UnixMilli(), Sender: sender})
}

// begin starts a turn, and reports whether its message reaches the model.
func (w *world) begin(sender policy.Sender, text string) bool {
	w.log(policy.TurnStart, policy.Sender{})
	if len(must(w.guard.Admit(context.Background(), w.session, []guard.Message{{Sender: sender, Text: text}}))) > 0 {
		return false
	}
	w.log(policy.UserMessage, sender)
	return true
}

func (w *world) end() {
	if err := w.guard.EndTurn(context.Background(), w.session); err != nil {
		w.t.Fatal(err)
	}
}

// turn is a whole turn, in which the model sets a reminder with each of the given arguments.
func (w *world) turn(sender policy.Sender, reminders ...string) (ran bool) {
	if ran = w.begin(sender, "the text of a wake-up"); ran {
		for _, args := range reminders {
			w.set(args, true)
		}
	}
	w.end()
	return ran
}

// set calls schedule_create, and returns the refusal, if any.
func (w *world) set(when string, rewritable bool) string {
	args := jsontext.Value("{" + when + "}")
	if rewritable {
		if delayed, _ := w.guard.Delay(context.Background(), w.session, policy.ScheduleCreate, args); delayed != nil {
			args = delayed
		}
	}
	if refusal := must(w.guard.Check(context.Background(), w.session, policy.ScheduleCreate, args)); refusal != "" {
		return refusal
	}
	var asked struct {
		After int       `json:"after_seconds"`
		Every int       `json:"every_seconds"`
		At    time.Time `json:"at"`
	}
	if err := json.Unmarshal(args, &asked); err != nil {
		w.t.Fatal(err)
	}
	if asked.At.IsZero() {
		asked.At = time.Now().Add(time.Duration(asked.After+asked.Every) * time.Second)
	}
	w.created++
	w.reminders = append(w.reminders, reminder{fmt.Sprint("schedule-", w.created), fmt.Sprintf("<errand %d>", w.created), asked.At, asked.Every})
	return ""
}

// journal is a log that keeps each line as its message and values, unquoted.
type journal struct {
	mu    sync.Mutex
	lines []string
}

func (j *journal) Enabled(context.Context, slog.Level) bool { return true }
func (j *journal) WithAttrs([]slog.Attr) slog.Handler       { return j }
func (j *journal) WithGroup(string) slog.Handler            { return j }

func (j *journal) Handle(_ context.Context, record slog.Record) error {
	line := record.Message
	record.Attrs(func(attr slog.Attr) bool {
		line += " " + attr.String()
		return true
	})
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lines = append(j.lines, line)
	return nil
}

// take returns the lines with a prefix that were written since the last take.
func (j *journal) take(prefix string) []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	lines := j.lines
	j.lines = nil
	return slices.DeleteFunc(lines, func(line string) bool { return !strings.HasPrefix(line, prefix) })
}

package guard

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/internal/dsh/policy"
	"github.com/subgate/subgate/internal/jsonx"
)

// Message is input that is about to enter a step.
type Message struct {
	Sender policy.Sender `json:"source"`
	// Text is needed of a wake-up only.
	Text string `json:"text,omitzero"`
}

// Admit returns the index of each message that the host must keep from the model.
// Those are wake-ups past a limit, and a notice has their text.
func (g *Guard) Admit(ctx context.Context, session Session, messages []Message) (stopped []int, err error) {
	m, err := g.open(ctx, session)
	if err != nil {
		return nil, err
	}
	defer m.mu.Unlock()
	senders := make([]policy.Sender, len(messages))
	for i, message := range messages {
		senders[i] = message.Sender
	}
	admission := m.policy.Admit(m.log, senders, m.now)
	if len(admission.Ended) > 0 && m.policy.SummarizeStreak {
		g.summarize(m, admission.Ended)
	}
	for _, i := range admission.Stopped {
		g.report(m, admission.Standing, "stopped", "A wake-up was stopped before it reached the model.", messages[i].Text)
	}
	return admission.Stopped, nil
}

// EndTurn logs the session's counts and, while a limit is reached, removes the
// reminders that could fire before it lifts.
func (g *Guard) EndTurn(ctx context.Context, session Session) error {
	m, err := g.open(ctx, session)
	if err != nil {
		return err
	}
	defer m.mu.Unlock()
	clear(m.judgedAt)
	s := m.policy.Standing(m.log, m.now)
	g.log.Info("turn ended", "session", m.ID, "counts", counts(m.policy, s))
	isNews := m.announce(s)
	if len(s.Reached) == 0 {
		return nil
	}

	var doomed []reminder
	if !m.Guest && !s.Has(policy.LogUnreadable) {
		doomed, err = g.doomed(ctx, m, s)
	}
	// The notice comes first, so that no crash can lose a reminder in silence.
	switch {
	case len(doomed) > 0:
		g.report(m, s, "removed", fmt.Sprintf("Reminders removed: %d.", len(doomed)), records(doomed))
	case isNews && err == nil:
		g.report(m, s, "reached", "No reminder had to be removed.", "")
	}
	for _, r := range doomed {
		if failure := g.host.Remove(ctx, m.ID, r.ID); failure != nil {
			err = errors.Join(err, fmt.Errorf("remove %s: %w", r.ID, failure))
		}
	}
	if err != nil {
		g.report(m, s, "not-removed", "Not every reminder could be removed; any that fires too early will be stopped.", err.Error())
	}
	return nil
}

// announce reports whether a limit is newly reached. No wake-up passes while one is,
// so the number of wake-ups tells one occasion from the next. After a restart, a limit
// is news only if this very turn filled it.
func (m *moment) announce(s policy.Standing) (isNews bool) {
	mayBeNews := m.announced != nil || m.log.WokeThisTurn() || s.Has(policy.LogUnreadable)
	if m.announced == nil {
		m.announced = map[policy.Reason]int{}
	}
	for _, limit := range s.Reached {
		if wakeUps, ok := m.announced[limit.Reason]; !ok || wakeUps != m.log.WakeUps() {
			isNews = mayBeNews
		}
		m.announced[limit.Reason] = m.log.WakeUps()
	}
	return isNews
}

type reminder struct {
	ID  string    `json:"id"`
	Due time.Time `json:"scheduledAt"`

	record jsontext.Value
}

// doomed lists the session's reminders that must go.
func (g *Guard) doomed(ctx context.Context, m *moment, s policy.Standing) ([]reminder, error) {
	listed, err := g.host.Reminders(ctx, m.ID)
	if err != nil {
		return nil, fmt.Errorf("list the reminders: %w", err)
	}
	var doomed []reminder
	for _, record := range listed {
		r := reminder{record: record}
		if failure := json.Unmarshal(record, &r, jsonx.Options); failure != nil {
			err = errors.Join(err, fmt.Errorf("read the reminder %s: %w", record, failure))
		} else if s.Removes(r.Due) {
			doomed = append(doomed, r)
		}
	}
	return doomed, err
}

// records writes reminders as the host has them, so that no field is lost, one a line.
func records(reminders []reminder) string {
	lines := make([]string, len(reminders))
	for i, r := range reminders {
		lines[i] = string(r.record)
	}
	return strings.Join(lines, "\n")
}

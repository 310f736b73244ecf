package usage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/ops/instance"
	"github.com/subgate/subgate/internal/printable"
)

// Pause holds the agents' work for a time or, if that is 0, until [Resume]. It prints the holds that result.
func Pause(ctx context.Context, out io.Writer, agents []*instance.Agent, duration time.Duration) error {
	answers, err := askEach(ctx, agents, func(ctx context.Context, client *agentstream.Client) (agentstream.Spending, error) {
		return client.Pause(ctx, duration)
	})
	return errors.Join(err, writeHolds(out, answers))
}

// Resume ends the agents' pauses. Unless unpaced is nil, it also lifts their pace for that long. It prints the holds that remain.
func Resume(ctx context.Context, out io.Writer, agents []*instance.Agent, unpaced *time.Duration) error {
	answers, err := askEach(ctx, agents, func(ctx context.Context, client *agentstream.Client) (agentstream.Spending, error) {
		if unpaced != nil {
			return client.ResumeUnpaced(ctx, *unpaced)
		}
		return client.Resume(ctx)
	})
	return errors.Join(err, writeHolds(out, answers))
}

func writeHolds(out io.Writer, answers []answer[agentstream.Spending]) error {
	for _, answer := range answers {
		var lines []string
		for _, hold := range answer.value.Holds {
			lines = append(lines, hold.Message)
		}
		switch {
		case len(lines) == 0:
			lines = []string{"unattended work may resume"}
		case answer.value.Holds[0].Reason != agentstream.HoldPaused:
			lines[0] = "not paused, but " + lines[0]
		}
		if week := answer.value.Week; week != nil && !week.UnpacedUntil.IsZero() {
			lines = append(lines, "the pace is lifted until "+printable.Time(week.UnpacedUntil, time.Now()))
		}
		if problem := answer.value.StateProblem; problem != "" {
			lines = append(lines, problem)
		}
		for _, line := range lines {
			if _, err := fmt.Fprintf(out, "%s: %s\n", answer.name, printable.Line(line)); err != nil {
				return err
			}
		}
	}
	return nil
}

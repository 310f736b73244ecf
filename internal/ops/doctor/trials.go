package doctor

import (
	"context"
	"time"
)

const trialTimeout = time.Minute

// trialOf is something to try out on a scratch T.
type trialOf[T any] struct {
	name string
	run  func(context.Context, T) (proven string, err error)
}

// runTrials adds a check for each trial, in order. remedy is the fix for any that fails.
func runTrials[T any](ctx context.Context, s *section, subject T, trials []trialOf[T], remedy string) {
	for _, trial := range trials {
		ctx, cancel := context.WithTimeout(ctx, trialTimeout)
		if proven, err := trial.run(ctx, subject); err != nil {
			s.add(trial.name, fail("%v", err).withFix("%s", remedy))
		} else {
			s.add(trial.name, pass("%s", proven))
		}
		cancel()
	}
}

func namesOf[T any](trials []trialOf[T]) (names []string) {
	for _, trial := range trials {
		names = append(names, trial.name)
	}
	return names
}

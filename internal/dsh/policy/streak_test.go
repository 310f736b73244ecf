package policy

import (
	"testing"
	"time"

	"github.com/subgate/subgate/internal/rig/testbed"
)

func TestAWakeUpAfterAGapDoesNotAddToTheStreak(t *testing.T) {
	p, now, tally := Default(), time.Date(2027, 1, 1, 3, 0, 0, 0, time.UTC), &Tally{}
	wake := func(times int, after time.Duration) Standing {
		for range times {
			now = now.Add(after)
			tally.Add(Event{Type: UserMessage, UnixMilli: now.UnixMilli(), Sender: Scheduler})
		}
		return p.Standing(tally, now)
	}
	testbed.Equal(t, "the streak after 400 nights", wake(400, day).Streak, 1)
	testbed.Equal(t, "the streak after a gap that a late delivery has shortened", wake(1, p.StreakGap-5*time.Minute).Streak, 1)
	testbed.Equal(t, "whether wake-ups under the gap fill it", wake(5, p.StreakGap-10*time.Minute).Has(StreakFull), true)
	testbed.Equal(t, "whether it is still full a week later", p.Standing(tally, now.Add(7*day)).Has(StreakFull), true)
	p.StreakGap = 0
	testbed.Equal(t, "the streak with no gap", p.Standing(tally, now).Streak, 406)
}

func TestOnlyAnotherAgentsMailEndsAStreak(t *testing.T) {
	p, tally := Default(), &Tally{}
	p.HumanKinds = []string{KindUser, "agent-message"}
	tally.Add(Event{Type: UserMessage, UnixMilli: 1, Sender: Scheduler})
	tally.Add(Event{Type: UserMessage, UnixMilli: 2, Sender: Sender{Kind: "agent-message", Family: true}})
	testbed.Equal(t, "the streak after a sub-agent's report", len(p.Streak(tally)), 1)
	tally.Add(Event{Type: UserMessage, UnixMilli: 3, Sender: Sender{Kind: "agent-message"}})
	testbed.Equal(t, "the streak after mail", len(p.Streak(tally)), 0)
}

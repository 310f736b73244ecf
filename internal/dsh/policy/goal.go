package policy

import (
	"time"
)

func (p Policy) decideNewGoal(t *Tally, now time.Time) Verdict {
	if t.Unreadable != nil {
		return refuse("the session's log can't be read (%v), so its goals can't be counted", t.Unreadable)
	}
	recent := t.goals.window(now, p.GoalWindow)
	if len(recent) < p.GoalsPerWindow {
		return Verdict{}
	}
	return refuse("this session has created %d of %d goals (createLimitCount) in the last %s minutes; the next is allowed at %s",
		len(recent), p.GoalsPerWindow, decimal(p.GoalWindow.Minutes()), Stamp(recent.roomAt(p.GoalsPerWindow, p.GoalWindow)))
}

func (p Policy) decideGoalUpdate(t *Tally, args arguments) Verdict {
	if args["action"] != "blocked" {
		return Verdict{}
	}
	if t.Unreadable != nil {
		return refuse("the session's log can't be read (%v), so the goal's rounds can't be counted", t.Unreadable)
	}
	round := 0
	for _, sender := range t.turn {
		switch sender.Kind {
		case KindUser: // DSH then acts on the human's authority, not the round's.
			return Verdict{}
		case KindGoal:
			round = sender.Round
		}
	}
	if round == 0 || round >= p.RoundsBeforeBlock {
		return Verdict{}
	}
	return refuse("a goal may be declared blocked from round %d on (blockAfterRoundsCount), and this is round %d; keep working on it", p.RoundsBeforeBlock, round)
}

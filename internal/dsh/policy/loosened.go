package policy

import (
	"cmp"
	"fmt"
	"slices"
)

// Loosened lists the keys by which a policy allows more than that of an earlier snapshot, each
// with its old and new value. It lists none if either is the strict policy, which no one chose.
func (l Loaded) Loosened(earlier Snapshot) (changes []string) {
	was, fault := merge("", "", earlier)
	if fault != nil || l.IsStrict() {
		return nil
	}
	looser := map[string]bool{
		"minIntervalSeconds":  l.MinInterval < was.MinInterval,
		"maxConsecutiveCount": l.MaxStreak > was.MaxStreak,
		"streakGapSeconds":    l.StreakGap > 0 && (was.StreakGap == 0 || l.StreakGap < was.StreakGap),
		"attendedMinutes":     l.Presence > was.Presence,
		"maxPerDayCount":      l.MaxPerDay > was.MaxPerDay,
		"maxPerHourCount":     cmp.Or(l.MaxPerHour, maxCount) > cmp.Or(was.MaxPerHour, maxCount),
		"maxAutoTurnsCount":   l.MaxAutoTurns > was.MaxAutoTurns,
		"firstDelaySeconds":   cmp.Or(l.FirstDelay, l.Floor(0)) < cmp.Or(was.FirstDelay, was.Floor(0)),
		"createLimitCount":    l.GoalsPerWindow > was.GoalsPerWindow,
		"createWindowMinutes": l.GoalWindow < was.GoalWindow,
		"humanKinds":          slices.ContainsFunc(l.HumanKinds, func(kind string) bool { return !slices.Contains(was.HumanKinds, kind) }),
		"intervalMode":        l.Floor(0) < was.Floor(0) || l.Floor(was.MaxStreak) < was.Floor(was.MaxStreak),
		"evenIntervalSeconds": l.Mode == Even && l.EvenInterval < was.EvenInterval,
	}
	for _, k := range keys {
		if before, after := k.in(was.Policy), k.in(l.Policy); looser[k.name] && before != after {
			changes = append(changes, fmt.Sprintf("%s from %s to %s", k.name, before, after))
		}
	}
	return changes
}

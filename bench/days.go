package main

import (
	"fmt"
	"time"

	"github.com/subgate/subgate/internal/rig/scripted"
)

const oneDay = 24 * time.Hour

// A day is a workload: what a person and an agent do, over one or more days.
type day struct {
	name string
	// The first warmUp days fill the session, and don't count.
	days, warmUp int
	// play acts out one day from its midnight on. The agent's part follows from the [task] that each message names.
	play func(w *world, midnight time.Time)

	hasAPIKey bool
	// cacheLife, if set, is how soon the vendor really forgets a prompt.
	cacheLife time.Duration
	// gatewayEnv adds to the gateway's settings.
	gatewayEnv []string
	// compacts sets compactBeforeSleep. The SDK has no such thing, so its day is the one without.
	compacts bool
}

var alwaysOn = day{name: "Always on", days: 5, warmUp: 1, play: playAlwaysOn}

var days = []day{
	alwaysOn,
	{name: "Always on, with `compactBeforeSleep`", days: 5, warmUp: 1, play: playAlwaysOn, compacts: true},
	{name: "One nightly job", days: 4, warmUp: 1, play: playNightlyJob},
	{name: "Long builds", days: 2, warmUp: 1, play: playBuilds(20*time.Minute, 150*time.Minute, 6*time.Hour)},
	{name: "Builds that all outlast their renewals", days: 2, warmUp: 1, play: playBuilds(6*time.Hour, 6*time.Hour)},
	{name: "Many short sessions", days: 1, play: playShortSessions},
	{name: "Reminders that get deleted", days: 2, warmUp: 1, play: playDeletedReminders},
	{name: "Always on, with an API key", days: 2, warmUp: 1, play: playAlwaysOn, hasAPIKey: true, gatewayEnv: []string{"GATEWAY_DAILY_USD=0"}},
	{name: "A goal that the pace holds", days: 2, warmUp: 1, play: playPacedGoal, gatewayEnv: []string{"GATEWAY_SHARE=40"}},
	{name: "Always on for a week, and the cache is gone when it is renewed", days: 7, play: playAlwaysOn, cacheLife: 45 * time.Minute},
}

// at returns a time of day.
func at(midnight time.Time, hour, minute time.Duration) time.Time {
	return midnight.Add(hour*time.Hour + minute*time.Minute)
}

// playAlwaysOn has nine messages from a person, and the fifteen wake-ups that the ladder allows between them.
func playAlwaysOn(w *world, midnight time.Time) {
	for _, visit := range []struct {
		at    time.Time
		tasks []task
	}{
		{at(midnight, 8, 30), []task{chore, chore, choreAndWatch}},
		{at(midnight, 13, 0), []task{delegate, choreAndWatch}},
		{at(midnight, 19, 0), []task{chore, chore, choreAndWatch}},
		{at(midnight, 22, 30), []task{choreAndWatch}},
	} {
		w.passUntil(visit.at)
		w.say("main", visit.tasks...)
	}
}

// prepare gives the main session a history of about 60,000 tokens on the first day, and reports whether this is that day.
func (w *world) prepare(midnight time.Time) bool {
	if midnight.Equal(w.start) {
		w.passUntil(at(midnight, 9, 0))
		w.say("main", study)
	}
	return midnight.Equal(w.start)
}

func playNightlyJob(w *world, midnight time.Time) {
	if w.prepare(midnight) {
		w.say("main", scheduleNightly)
	}
}

// playBuilds starts background jobs of the given lengths, each a little after the last has ended.
func playBuilds(lengths ...time.Duration) func(*world, time.Time) {
	return func(w *world, midnight time.Time) {
		if w.prepare(midnight) {
			return
		}
		w.passUntil(at(midnight, 8, 0))
		for _, length := range lengths {
			w.say("main", startBuild)
			w.passUntil(w.clock.now().Add(length))
			w.endBuild()
			w.passUntil(w.clock.now().Add(10 * time.Minute))
		}
	}
}

// playShortSessions opens a session of two turns every 45 minutes. One in four sets a reminder.
func playShortSessions(w *world, midnight time.Time) {
	for i := range 12 {
		w.passUntil(at(midnight, 8, time.Duration(45*i)))
		w.say(fmt.Sprint("short-", i), chore, []task{remindLater, chore, chore, chore}[i%4])
	}
}

// playDeletedReminders sets three reminders, and deletes each after three hours: two by asking the
// model, and one behind its back, so that no call ever reads what the renewals have kept.
func playDeletedReminders(w *world, midnight time.Time) {
	if w.prepare(midnight) {
		return
	}
	for i := range time.Duration(3) {
		w.passUntil(at(midnight, 6+6*i, 0))
		w.say("main", remindLater)
		w.passUntil(at(midnight, 9+6*i, 0))
		if i == 1 {
			w.sessions["main"].Eval(`await ctx.get('tools').get('schedule_delete', agent).execute({ id: arg }, { agent, signal: new AbortController().signal })`,
				w.agent.takeReminder(), nil)
		} else {
			w.say("main", cancelReminder)
		}
	}
}

// playPacedGoal starts a goal at the start of a week. It reaches the pace line shortly before its end.
func playPacedGoal(w *world, midnight time.Time) {
	if w.prepare(midnight) {
		return
	}
	w.passUntil(at(midnight, 1, 0))
	w.Model.SetPlan(scripted.Plan{
		FiveHour: scripted.Window{Resets: midnight.Add(7 * oneDay)},
		SevenDay: scripted.Window{PerCall: 0.002, Resets: midnight.Add(7 * oneDay)},
	})
	w.say("main", startGoal)
	w.passUntil(at(midnight, 6, 0)) // The line rises then.
}

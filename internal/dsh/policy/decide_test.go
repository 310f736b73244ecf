package policy_test

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/subgate/subgate/internal/dsh/policy"
)

var (
	noon      = time.Date(2027, 3, 10, 12, 0, 0, 0, time.UTC)
	human     = policy.Sender{Kind: "user"}
	scheduler = policy.Sender{Kind: "plugin", Plugin: "schedule"}
	job       = policy.Sender{Kind: "plugin", Plugin: "tool-jobs"}
	a2a       = policy.Sender{Kind: "a2a"}
)

func round(n int) policy.Sender { return policy.Sender{Kind: "goal", Round: n} }

// turn is the events of a turn that started some minutes before noon.
func turn(minutesAgo float64, senders ...policy.Sender) []policy.Event {
	at := noon.Add(-time.Duration(minutesAgo * float64(time.Minute))).UnixMilli()
	events := []policy.Event{{Type: policy.TurnStart, UnixMilli: at}}
	for _, sender := range senders {
		events = append(events, policy.Event{Type: policy.UserMessage, UnixMilli: at, Sender: sender})
	}
	return events
}

// wakeUps is n wake-ups in a row, ten minutes apart, of which the last is at noon.
func wakeUps(n int) (events []policy.Event) {
	for i := n - 1; i >= 0; i-- {
		events = append(events, turn(float64(10*i), scheduler)...)
	}
	return events
}

func goal(minutesAgo int, operation string) []policy.Event {
	return []policy.Event{{Type: policy.GoalChange, Operation: operation, UnixMilli: noon.Add(-time.Duration(minutesAgo) * time.Minute).UnixMilli()}}
}

func tally(turns ...[]policy.Event) *policy.Tally {
	t := new(policy.Tally)
	for _, events := range turns {
		for _, e := range events {
			t.Add(e)
		}
	}
	return t
}

// with returns the defaults in UTC, changed by the given lines of a file.
func with(t testing.TB, lines ...string) policy.Policy {
	t.Helper()
	loaded, err := policy.Load(folder(t, map[string]string{"shared.yml": "dayZone: UTC", "agent.yml": strings.Join(lines, "\n")}), "agent")
	if err != nil {
		t.Fatal(err)
	}
	return loaded.Policy
}

func create(args string) policy.Call {
	return policy.Call{Tool: policy.ScheduleCreate, Args: []byte("{" + args + "}")}
}

func call(tool, args string) policy.Call { return policy.Call{Tool: tool, Args: []byte(args)} }

func attended(c policy.Call) policy.Call {
	c.Attended = true
	return c
}

func rule(start, frequency string) policy.Call {
	if !strings.HasPrefix(start, ";") {
		start = ":" + start
	}
	return create(fmt.Sprintf(`"rrule":%q`, "DTSTART"+start+"\nRRULE:FREQ="+frequency))
}

func edit(args string) policy.Call {
	return policy.Call{Tool: policy.ScheduleEdit, Args: []byte(`{"action":"update",` + args + "}"), OwnReminders: []string{"mine"}}
}

func TestDecide(t *testing.T) {
	var (
		defaults   = with(t)
		even       = with(t, "intervalMode: even")
		twoAnHour  = with(t, "minIntervalSeconds: 60", "maxPerHourCount: 2")
		twoADay    = with(t, "maxPerDayCount: 2")
		firstDelay = with(t, "firstDelaySeconds: 60")
		humansTurn = tally(turn(0, human))
		twoWakeUps = tally(turn(50, scheduler), turn(10, scheduler), turn(0, human))
		unreadable = &policy.Tally{Unreadable: errors.New("it is gone")}
		newGoal    = call(policy.CreateGoal, `{"objective":"x"}`)
		blocked    = call(policy.UpdateGoal, `{"action":"blocked"}`)
	)
	const daily = `"daily":{"time":"09:00:00","time_zone":"UTC"}`
	tests := []struct {
		name    string
		policy  policy.Policy
		log     *policy.Tally
		call    policy.Call
		delayed string // the arguments that it runs with instead
		words   string // a pattern for the note or the refusal; none if it passes
	}{
		{"a human's turn, too soon", defaults, humansTurn, create(`"after_seconds":60,"prompt":"tea"`), `{"after_seconds":1800,"prompt":"tea"}`, `asked for after_seconds 60 and got 1800, because .*minIntervalSeconds`},
		{"a human's turn, at the floor", defaults, humansTurn, create(`"after_seconds":1800`), "", ""},
		{"second wake-up, too soon", defaults, tally(wakeUps(2)), create(`"after_seconds":1800`), `{"after_seconds":5400}`, `1800 and got 5400`},
		{"second wake-up, late enough", defaults, tally(wakeUps(2)), create(`"after_seconds":6000`), "", ""},
		{"second wake-up, even, at the floor", even, tally(wakeUps(2)), create(`"after_seconds":1800`), "", ""},
		{"second wake-up, even, later", even, tally(wakeUps(2)), create(`"after_seconds":6000`), "", ""},
		{"even, too soon", with(t, "intervalMode: even", "evenIntervalSeconds: 90"), tally(wakeUps(2)), create(`"after_seconds":89`), `{"after_seconds":90}`, `evenIntervalSeconds`},
		{"a floor with a fraction", with(t, "minIntervalSeconds: 1.5"), humansTurn, create(`"after_seconds":1`), `{"after_seconds":2}`, `got 2`},
		{"a huge delay", defaults, humansTurn, create(`"after_seconds":1e300`), "", ""},

		{"repeat under the minimum", defaults, humansTurn, create(`"every_seconds":1799`), "", `host limit, not by an error: every_seconds 1799 .* 1800`},
		{"repeat at the minimum", defaults, humansTurn, create(`"every_seconds":1800`), "", ""},
		{"repeat is not on the ladder", defaults, tally(wakeUps(5)), create(`"every_seconds":1800`), "", ""},
		{"daily", defaults, humansTurn, create(daily), "", ""},
		{"cron", defaults, humansTurn, create(`"cron":{"expression":"0 9 * * *"}`), "", `cron reminders are not allowed`},

		{"at, too soon", defaults, humansTurn, create(`"at":"2027-03-10T12:10:00Z"`), `{"at":"2027-03-10T12:30:00Z"}`, `12:10:00Z and got 2027-03-10T12:30:00Z`},
		{"at, late enough", defaults, humansTurn, create(`"at":"2027-03-10T14:00:00Z"`), "", ""},
		{"at, exactly the floor", defaults, humansTurn, create(`"at":"2027-03-10T15:30:00.000+03:00"`), "", ""},
		{"at, too soon behind an offset", defaults, humansTurn, create(`"at":"2027-03-10T15:29:59.999+03:00"`), `{"at":"2027-03-10T12:30:00Z"}`, `got`},
		{"at, local and too soon", defaults, humansTurn, create(`"at":{"date":"2027-03-10","time":"21:10:00","time_zone":"asia/tokyo"}`), `{"at":"2027-03-10T12:30:00Z"}`, `12:10:00Z and got`},
		{"at, local and late enough", defaults, humansTurn, create(`"at":{"date":"2027-03-10","time":"08:00:00.5","time_zone":"America/New_York"}`), "", ""},
		{"at, in no known zone", defaults, humansTurn, create(`"at":{"date":"2027-03-11","time":"08:00:00","time_zone":"Mars/Olympus"}`), "", `unknown time zone Mars/Olympus`},
		{"at, in words", defaults, humansTurn, create(`"at":"tomorrow"`), "", `at must be a time such as`},

		{"streak one short of full", defaults, tally(wakeUps(5)), create(`"after_seconds":1`), `{"after_seconds":10800}`, `got 10800`},
		{"streak full, one-shot", defaults, tally(wakeUps(6)), create(`"after_seconds":999999`), "", `streak is full, with 6 of 6`},
		{"streak full, repeat", defaults, tally(wakeUps(6)), create(daily), "", `streak is full`},
		{"streak ended in the open turn", defaults, tally(wakeUps(5), turn(0, scheduler, human)), create(`"after_seconds":1800`), "", ""},

		{"hour full, one-shot", twoAnHour, twoWakeUps, create(`"after_seconds":120`), `{"after_seconds":600}`, `hour is full, with 2 of 2`},
		{"hour full, one-shot for when it lifts", twoAnHour, twoWakeUps, create(`"after_seconds":600`), "", ""},
		{"hour full, repeat", twoAnHour, twoWakeUps, create(`"every_seconds":7200`), "", `hour is full`},
		{"hour just lifted, repeat", twoAnHour, tally(turn(60, scheduler), turn(10, scheduler), turn(0, human)), create(`"every_seconds":60`), "", ""},
		{"hour overfull after an edit", with(t, "minIntervalSeconds: 60", "maxPerHourCount: 1"), twoWakeUps, create(`"after_seconds":120`), `{"after_seconds":3000}`, `2 of 1`},
		{"hour full, but the floor is later", with(t, "maxPerHourCount: 2"), twoWakeUps, create(`"after_seconds":120`), `{"after_seconds":1800}`, `minIntervalSeconds`},

		{"day full, one-shot", twoADay, twoWakeUps, create(`"after_seconds":1800`), `{"after_seconds":43200}`, `day is full, with 2 of 2`},
		{"day full, tomorrow noon", twoADay, twoWakeUps, create(`"at":"2027-03-11T12:00:00Z"`), "", ""},
		{"day full, repeat", twoADay, twoWakeUps, create(`"weekly":{}`), "", `day is full`},
		{"day with room, repeat", twoADay, tally(turn(721, scheduler), turn(720, scheduler), turn(0, human)), create(`"weekly":{}`), "", ""},
		{"day full in its own zone", with(t, "maxPerDayCount: 2", "dayZone: Asia/Tokyo"), twoWakeUps, create(`"after_seconds":1800`), `{"after_seconds":10800}`, `until 2027-03-10T15:00:00Z`},

		{"unreadable log, one-shot", defaults, unreadable, create(`"after_seconds":1800`), `{"after_seconds":86400}`, `can't be read \(it is gone\)`},
		{"unreadable log, late one-shot", defaults, unreadable, create(`"after_seconds":90000`), "", ""},
		{"unreadable log, repeat", defaults, unreadable, create(`"every_seconds":90000`), "", `can't be read`},
		{"unreadable log, new goal", defaults, unreadable, newGoal, "", `can't be read`},
		{"a message with no source", defaults, tally(turn(0, policy.Sender{})), create(daily), "", `has no source`},
		{"a wake-up with no time", defaults, tally([]policy.Event{{Type: policy.UserMessage, Sender: scheduler}}), create(daily), "", `has no time`},

		{"a sub-agent", defaults, humansTurn, policy.Call{Tool: policy.ScheduleCreate, Args: []byte(`{"after_seconds":9000}`), SubAgent: true}, "", `sub-agent`},
		{"update of the time", defaults, humansTurn, call(policy.ScheduleUpdate, `{"id":"s1","at":"2027-03-10T12:01:00Z"}`), `{"at":"2027-03-10T12:30:00Z","id":"s1"}`, `got`},
		{"update of the interval", defaults, humansTurn, call(policy.ScheduleUpdate, `{"id":"s1","every_seconds":300}`), "", `300 is under`},
		{"update of the text alone", defaults, tally(wakeUps(6)), call(policy.ScheduleUpdate, `{"id":"s1","title":"a","prompt":"b"}`), "", ""},
		{"an unknown way to say when", defaults, humansTurn, create(`"when":"soon"`), "", `"when"; leave it out`},
		{"an unknown tool that schedules", defaults, humansTurn, call("schedule_run", `{}`), "", `can't judge the tool schedule_run; use schedule_create`},
		{"a number in quotes", defaults, humansTurn, create(`"after_seconds":"5"`), "", `must be a number`},
		{"two ways to say when", defaults, humansTurn, create(`"after_seconds":5,"every_seconds":5`), "", `too soon`},
		{"arguments that are no object", defaults, humansTurn, call(policy.ScheduleCreate, `[1]`), "", `JSON object`},
		{"another tool", defaults, unreadable, call("schedule_delete", `{"id":"s1"}`), "", ""},

		{"the first delay, for a human", firstDelay, humansTurn, attended(create(`"after_seconds":30`)), `{"after_seconds":60}`, `firstDelaySeconds`},
		{"the first delay, reached", firstDelay, humansTurn, attended(create(`"after_seconds":60`)), "", ""},
		{"the first delay is not for a wake-up", firstDelay, tally(wakeUps(1)), create(`"after_seconds":60`), `{"after_seconds":3600}`, `minIntervalSeconds`},
		{"the first delay is not for a repeat", firstDelay, humansTurn, attended(create(`"every_seconds":600`)), "", `under the minimum`},

		{"rule, once and too soon", defaults, humansTurn, rule("20270310T120500Z", "DAILY;COUNT=1"), `{"rrule":"DTSTART:20270310T123000Z\nRRULE:FREQ=DAILY;COUNT=1"}`, `12:05:00Z and got`},
		{"rule, once and late enough", defaults, humansTurn, rule(";TZID=Asia/Tokyo:20270310T213000", "DAILY;COUNT=1"), "", ""},
		{"rule, once at a full streak", defaults, tally(wakeUps(6)), rule("20270311T120000Z", "DAILY;COUNT=1"), "", `streak is full`},
		{"rule, every minute", defaults, humansTurn, rule("20270311T120000Z", "MINUTELY"), "", `repeats after 60 s, under the minimum of 1800`},
		{"rule, at the minimum since long ago", defaults, humansTurn, rule("19800101T000000Z", "MINUTELY;INTERVAL=30"), "", ""},
		{"rule, daily with close times", defaults, humansTurn, rule("20270311T090000Z", "DAILY;BYHOUR=9;BYMINUTE=0,5"), "", `after 300 s`},
		{"rule, close times across midnight", defaults, humansTurn, rule("20270311T000000Z", "DAILY;BYHOUR=0,23;BYMINUTE=10,55"), "", `after 900 s`},
		{"rule, hourly across a change of the clocks", defaults, humansTurn, rule(";TZID=Europe/Berlin:20270311T090000", "HOURLY"), "", ""},
		{"rule, each month's last workday", defaults, humansTurn, rule(";TZID=Asia/Singapore:20260901T080000", "MONTHLY;BYDAY=MO,TU,WE,TH,FR;BYSETPOS=-1"), "", ""},
		{"rule, a short series that starts at once", defaults, humansTurn, rule("20270310T120001Z", "DAILY;COUNT=2"), "", `too soon.*DTSTART of 20270310T123200Z`},
		{"rule, repeating at a full day", twoADay, twoWakeUps, rule("20270312T090000Z", "DAILY"), "", `day is full`},
		{"rule that never fires", defaults, humansTurn, rule("20270101T090000Z", "DAILY;COUNT=1"), "", `no time after the present`},
		{"rule with no start", defaults, humansTurn, create(`"rrule":"RRULE:FREQ=DAILY"`), "", `one DTSTART line.*such as "DTSTART:20270310T123200Z`},
		{"rule in no zone", defaults, humansTurn, rule("20270311T090000", "DAILY"), "", `end in Z`},
		{"rule of seconds", defaults, humansTurn, rule("20270311T090000Z", "SECONDLY;INTERVAL=9000"), "", `within a minute`},
		{"rule from too far back", defaults, humansTurn, rule("10000101T090000Z", "DAILY"), "", `too far back`},
		{"a new session for each wake-up", defaults, humansTurn, create(`"after_seconds":9000,"target":"new"`), "", `escape.*use the target this_session`},
		{"one new session", defaults, humansTurn, create(`"after_seconds":9000,"target":"new_once"`), "", `escape`},
		{"edit to every minute", defaults, humansTurn, edit(`"id":"mine","rrule":"DTSTART:20270311T090000Z\nRRULE:FREQ=MINUTELY"`), "", `under the minimum`},
		{"edit of another session's times", defaults, humansTurn, edit(`"id":"other","rrule":"DTSTART:20270311T090000Z\nRRULE:FREQ=DAILY"`), "", `escape.*add the target this_session`},
		{"edit that resumes another session's task", defaults, humansTurn, edit(`"id":"other","active":true`), "", `escape`},
		{"edit that brings a task here", defaults, humansTurn, edit(`"id":"other","active":true,"target":"this_session"`), "", ""},
		{"edit that pauses", defaults, tally(wakeUps(6)), edit(`"id":"other","active":false`), "", ""},
		{"edit that deletes", defaults, unreadable, call(policy.ScheduleEdit, `{"action":"delete","id":"other"}`), "", ""},
		{"edit of an unknown kind", defaults, humansTurn, call(policy.ScheduleEdit, `{"action":"run","id":"mine"}`), "", `"run"; use update or delete`},

		{"third goal", defaults, tally(goal(59, "create"), goal(5, "create"), goal(4, "complete"), goal(3, "edit")), newGoal, "", ""},
		{"fourth goal", defaults, tally(goal(59, "create"), goal(5, "create"), goal(1, "create")), newGoal, "", `3 of 3 goals .* 60 minutes; the next is allowed at 2027-03-10T12:01:00Z`},
		{"fourth goal, the first out of the window", defaults, tally(goal(60, "create"), goal(5, "create"), goal(1, "create")), newGoal, "", ""},
		{"blocked too early", defaults, tally(turn(0, round(2), job)), blocked, "", `from round 3 on .* this is round 2`},
		{"blocked in time", defaults, tally(turn(1, round(2)), turn(0, round(3))), blocked, "", ""},
		{"blocked in a human's turn", defaults, tally(turn(1, round(1)), turn(0, human)), blocked, "", ""},
		{"blocked in a round that a human steered", defaults, tally(turn(0, round(1), human)), blocked, "", ""},
		{"complete in the first round", defaults, tally(turn(0, round(1))), call(policy.UpdateGoal, `{"action":"complete"}`), "", ""},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			v := tt.policy.Decide(tt.log, tt.call, noon)
			if string(v.Delayed) != tt.delayed {
				t.Errorf("delayed to %s, want %s", v.Delayed, tt.delayed)
			}
			if (v.Refusal == "") != (tt.words == "") {
				t.Fatalf("refusal %q, want one that matches %q", v.Refusal, tt.words)
			}
			told := v.Refusal
			if tt.delayed != "" {
				told = v.Note
				tt.call.Args = v.Delayed
				if again := tt.policy.Decide(tt.log, tt.call, noon); again.Refusal != "" {
					t.Errorf("the delayed call is refused: %s", again.Refusal)
				}
			}
			if !regexp.MustCompile(tt.words).MatchString(told) {
				t.Errorf("the model is told %q, want a match of %q", told, tt.words)
			}
		})
	}
}

func TestSuggestedValuesPassWhenTheModelRetries(t *testing.T) {
	p, log := with(t), tally(wakeUps(2))
	refusal := p.Decide(log, create(`"at":"2027-03-10T12:10:00Z"`), noon).Refusal
	offer := regexp.MustCompile(`Call again with after_seconds (\d+) or at (\S+),`).FindStringSubmatch(refusal)
	if offer == nil {
		t.Fatalf("the refusal offers no values: %s", refusal)
	}
	for _, args := range []string{`"after_seconds":` + offer[1], `"at":"` + offer[2] + `"`} {
		if v := p.Decide(log, create(args), noon.Add(time.Minute)); v.Refusal != "" {
			t.Errorf("%s: %s", args, v.Refusal)
		}
	}
}

func TestLocalTimeThatOccursTwiceIsTheFirst(t *testing.T) {
	now := time.Date(2027, 10, 31, 0, 15, 0, 0, time.UTC) // 02:15 in Berlin, for the first time
	v := with(t).Decide(tally(), create(`"at":{"date":"2027-10-31","time":"02:30:00","time_zone":"Europe/Berlin"}`), now)
	if want := `{"at":"2027-10-31T00:45:00Z"}`; string(v.Delayed) != want {
		t.Errorf("delayed to %s, want %s", v.Delayed, want)
	}
}

func TestStreak(t *testing.T) {
	mixed := tally(turn(9, human), turn(8, scheduler), turn(7, scheduler), turn(6, scheduler), turn(5, a2a), turn(4, scheduler))
	tests := []struct {
		name   string
		policy policy.Policy
		log    *policy.Tally
		want   int
	}{
		{"another agent is no human", with(t), mixed, 4},
		{"unless the policy says so", with(t, "humanKinds: [user, a2a]"), mixed, 1},
		{"rounds and jobs neither add nor end", with(t), tally(turn(3, scheduler), turn(2, round(1)), turn(1, job), turn(0, scheduler)), 2},
		{"a later DSH's scheduler", with(t), tally(turn(0, policy.Sender{Kind: "schedule"})), 1},
		{"a clock that was set back", with(t), tally(turn(1, scheduler), turn(90, human), turn(80, scheduler)), 1},
	}
	for _, tt := range tests {
		if got := tt.policy.Standing(tt.log, noon).Streak; got != tt.want {
			t.Errorf("%s: streak %d, want %d", tt.name, got, tt.want)
		}
	}
}

func TestDayEndsAtTheZonesMidnight(t *testing.T) {
	for _, tt := range []struct{ zone, now, lifts string }{
		{"Europe/Berlin", "2027-03-28T00:30:00Z", "2027-03-28T22:00:00Z"},    // 23 hours
		{"Europe/Berlin", "2027-10-30T22:00:00Z", "2027-10-31T23:00:00Z"},    // 25 hours
		{"America/Santiago", "2026-09-06T03:30:00Z", "2026-09-06T04:00:00Z"}, // midnight is skipped
		{"America/Havana", "2026-10-31T20:00:00Z", "2026-11-01T04:00:00Z"},   // midnight comes twice
	} {
		now, err := time.Parse(time.RFC3339, tt.now)
		if err != nil {
			t.Fatal(err)
		}
		log := tally([]policy.Event{{Type: policy.UserMessage, Sender: scheduler, UnixMilli: now.UnixMilli()}})
		reached := with(t, "maxPerDayCount: 1", "dayZone: "+tt.zone).Standing(log, now).Reached
		if len(reached) != 1 || policy.Stamp(reached[0].Lifts) != tt.lifts {
			t.Errorf("%s at %s: reached %v, want the day until %s", tt.zone, tt.now, reached, tt.lifts)
		}
	}
}

func BenchmarkDecide(b *testing.B) {
	for _, events := range []int{100, 100_000} {
		p, log := with(b, "maxPerHourCount: 4"), tally(wakeUps(events/2), turn(0, human))
		b.Run(fmt.Sprint(events, " events"), func(b *testing.B) {
			for b.Loop() {
				p.Decide(log, create(`"after_seconds":60,"prompt":"tea"`), noon)
			}
		})
	}
}

package main

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/rig/scripted"
)

// A task is what a message asks of the scripted agent. The message names it in double brackets.
type task string

const (
	chore           task = "chore"            // four tool calls with results of 3 kB
	choreAndWatch   task = "chore-and-watch"  // the same, and the next wake-up is set as soon as the limits allow
	delegate        task = "delegate"         // a chore, and a sub-agent
	research        task = "research"         // a sub-agent's seven calls
	watch           task = "watch"            // a wake-up: one call with 600 bytes, but six of 3 kB every fourth time
	study           task = "study"            // thirty calls with results of 7 kB
	scheduleNightly task = "schedule-nightly" // sets a reminder that repeats each day
	routine         task = "routine"          // six calls with results of 3 kB
	remindLater     task = "remind-later"     // a chore, and a reminder in eight hours
	cancelReminder  task = "cancel-reminder"  // deletes that reminder
	startBuild      task = "start-build"      // a chore, and a background job
	startGoal       task = "start-goal"       // creates a goal of sixteen rounds, each of which is a chore
)

func (t task) String() string { return "[[" + string(t) + "]]" }

const (
	thoughtBytes     = 500
	usualResultBytes = 3000
	// ladderSeconds is how much the default policy adds to the least delay of a reminder with each wake-up in a row.
	ladderSeconds = 1800
	// buildPipe is the named pipe, in the session's folder, at whose end of input a build ends.
	buildPipe = "build"
)

var (
	taskName    = regexp.MustCompile(`\[\[([a-z-]+)\]\]`)
	newReminder = regexp.MustCompile(`"id":"(schedule-\d+)","kind":"after".*?"scheduledAt":"([^"]+)"`)
)

// callKind says what a model call is for.
type callKind int

const (
	stepCall    callKind = iota // a step of a turn
	summaryCall                 // DSH's compaction
	renewalCall
	probeCall // the gateway's question whether a hold has ended
)

// agent is the script of a day's model. It gives the same replies to the same messages in every run.
type agent struct {
	mu sync.Mutex // guards the rest
	// planned has the rest of each open turn's replies, by the ID of the tool call whose result they await.
	planned                         map[string][]scripted.Reply
	ids, wakeUps, streak, summaries int
	// reminders has the one-shot reminders that have yet to wake the agent. They fall due in the order in which they are set.
	reminders []reminder
}

type reminder struct {
	id  string
	due time.Time
}

func (a *agent) reply(call *scripted.Call) (scripted.Reply, callKind) {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch text := call.LastText(); {
	case strings.Contains(text, "keeps the prompt cache alive"):
		return thoughtful(agentstream.TextBlock("OK")), renewalCall
	case strings.Contains(text, "compaction engine"):
		a.summaries++
		return thoughtful(agentstream.TextBlock(fmt.Sprint("Summary ", a.summaries, fill(8000)))), summaryCall
	case len(call.Tools) == 0:
		return scripted.Say("OK"), probeCall
	}

	var replies []scripted.Reply
	if results := call.Results(); len(results) > 0 {
		replies = a.planned[results[0].ToolUseID]
		if set := newReminder.FindStringSubmatch(scripted.Text(results)); set != nil {
			due, _ := time.Parse(time.RFC3339, set[2]) // With the zero time, the day would wait for it and fail.
			a.reminders = append(a.reminders, reminder{set[1], due})
		}
	} else {
		history := call.History()
		replies = a.plan(scripted.Text(history[len(history)-1].Content))
	}
	if len(replies) > 1 {
		a.planned[replies[0].Blocks[1].ID] = replies[1:]
	}
	return replies[0], stepCall
}

// nextWakeUp returns when the next one-shot reminder is due, or limit if that is sooner.
func (a *agent) nextWakeUp(limit time.Time) time.Time {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.reminders) > 0 && a.reminders[0].due.Before(limit) {
		return a.reminders[0].due
	}
	return limit
}

// takeReminder returns the ID of the next reminder, which the caller deletes.
func (a *agent) takeReminder() string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.takeReminderLocked()
}

func (a *agent) takeReminderLocked() (id string) {
	if len(a.reminders) > 0 {
		id, a.reminders = a.reminders[0].id, a.reminders[1:]
	}
	return id
}

// plan returns the replies of a whole turn.
func (a *agent) plan(message string) []scripted.Reply {
	var asked task
	if names := taskName.FindAllStringSubmatch(message, -1); names != nil {
		asked = task(names[len(names)-1][1])
	}
	remind := func(t task, when string, seconds int) agentstream.Block {
		return a.use("schedule_create", object{"prompt": t.String(), when: seconds})
	}
	switch asked {
	case choreAndWatch:
		a.streak = 0
		return a.work(4, usualResultBytes, append(a.deleteReminder(), remind(watch, "after_seconds", ladderSeconds))...)
	case watch:
		a.takeReminderLocked()
		a.wakeUps, a.streak = a.wakeUps+1, a.streak+1
		next := remind(watch, "after_seconds", ladderSeconds*(a.streak+1))
		if a.wakeUps%4 == 0 {
			return a.work(6, usualResultBytes, next)
		}
		return a.work(1, 600, next)
	case delegate:
		return a.work(4, usualResultBytes, a.use("subagent", object{"description": "Research", "prompt": fmt.Sprint(research, a.ids), "run_in_background": false}))
	case research:
		return a.work(7, usualResultBytes)
	case study:
		return a.work(30, 7000)
	case scheduleNightly:
		return a.work(1, 600, remind(routine, "every_seconds", 86_400))
	case routine:
		a.takeReminderLocked()
		return a.work(6, usualResultBytes)
	case remindLater:
		return a.work(4, usualResultBytes, remind(routine, "after_seconds", 8*3600))
	case cancelReminder:
		return a.work(1, 600, a.deleteReminder()...)
	case startBuild:
		return a.work(4, usualResultBytes, a.use("bash", object{"command": "cat " + buildPipe, "description": "Build", "run_in_background": true}))
	case startGoal:
		return a.work(1, 600, a.use("create_goal", object{"objective": chore.String(), "max_goal_rounds": 16}))
	default:
		return a.work(4, usualResultBytes)
	}
}

func (a *agent) deleteReminder() []agentstream.Block {
	if id := a.takeReminderLocked(); id != "" {
		return []agentstream.Block{a.use("schedule_delete", object{"id": id})}
	}
	return nil
}

// work returns a turn that fetches so many results, one model call each, and then answers. The first call also makes the extra ones.
func (a *agent) work(fetches, resultBytes int, extra ...agentstream.Block) (replies []scripted.Reply) {
	for range fetches {
		fetch := a.use(sceneTool, toolArgs{resultMark(a.ids) + "\n", resultBytes})
		replies, extra = append(replies, thoughtful(slices.Concat([]agentstream.Block{fetch}, extra)...)), nil
	}
	return append(replies, thoughtful(agentstream.TextBlock(fill(answerBytes))))
}

func (a *agent) use(tool string, args any) agentstream.Block {
	a.ids++
	call := scripted.Use("mcp__dsh__"+tool, args)
	call.ID = fmt.Sprintf("toolu_%024d", a.ids)
	return call
}

func thoughtful(blocks ...agentstream.Block) scripted.Reply {
	return scripted.Answer(append([]agentstream.Block{scripted.Think(fill(thoughtBytes))}, blocks...)...)
}

// fill is like [prose], but is the same each time.
func fill(size int) string { return strings.Repeat(" "+filler, size/len(" "+filler)) }

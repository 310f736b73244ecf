package policy

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/internal/jsonx"
)

// DSH's tools to which a limit applies.
const (
	ScheduleCreate = "schedule_create"
	ScheduleUpdate = "schedule_update"
	ScheduleEdit   = "schedule_edit"
	CreateGoal     = "create_goal"
	UpdateGoal     = "update_goal"
)

// schedulePrefix starts the name of every scheduling tool, also of one that we don't know yet.
const schedulePrefix = "schedule_"

var (
	goalTools = []string{CreateGoal, UpdateGoal}
	// harmlessTools can't make a session wake more often.
	harmlessTools = []string{"schedule_list", "schedule_view", "schedule_delete"}
)

// IsLimited reports whether [Policy.Decide] judges a tool's calls.
func IsLimited(tool string) bool {
	return slices.Contains(goalTools, tool) || strings.HasPrefix(tool, schedulePrefix) && !slices.Contains(harmlessTools, tool)
}

// Call is a model's call of a tool.
type Call struct {
	Tool     string
	Args     jsontext.Value
	SubAgent bool
	// Attended means that a human waits for the turn.
	Attended bool
	// OwnReminders has the ids of the reminders that wake the calling session.
	OwnReminders []string
}

// Verdict is the decision on a call. The zero value lets it pass as it is.
type Verdict struct {
	// Refusal, if set, tells the model why the call may not run as it is.
	Refusal string
	// Delayed, if set, holds arguments with which the call may run instead, for
	// a caller that can rewrite it. Note then tells the model of the change.
	Delayed jsontext.Value
	Note    string
}

func refuse(format string, args ...any) Verdict {
	return Verdict{Refusal: "Refused by a host limit, not by an error: " + fmt.Sprintf(format, args...) + "."}
}

// Decide judges a call in a session with the given log.
func (p Policy) Decide(t *Tally, call Call, now time.Time) Verdict {
	if !IsLimited(call.Tool) {
		return Verdict{}
	}
	var args arguments
	if err := json.Unmarshal(call.Args, &args, jsonx.Options); err != nil {
		return Verdict{Refusal: "The arguments must be a JSON object."}
	}
	switch call.Tool {
	case CreateGoal:
		return p.decideNewGoal(t, now)
	case UpdateGoal:
		return p.decideGoalUpdate(t, args)
	case ScheduleCreate, ScheduleUpdate:
		return p.decideReminder(t, call, args, now)
	case ScheduleEdit:
		return p.decideEdit(t, call, args, now)
	default:
		return refuse("the limits can't judge the tool %s; use %s, or ask the user to do this in DSH's page", call.Tool, ScheduleCreate)
	}
}

// arguments are those of a call, by name.
type arguments map[string]any

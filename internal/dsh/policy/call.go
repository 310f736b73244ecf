package policy

import (
	"fmt"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/internal/jsonx"
)

// DSH's tools to which a limit applies.
const (
	ScheduleCreate = "schedule_create"
	ScheduleUpdate = "schedule_update"
	CreateGoal     = "create_goal"
	UpdateGoal     = "update_goal"
)

// Call is a model's call of a tool.
type Call struct {
	Tool     string         `json:"tool"`
	Args     jsontext.Value `json:"args"`
	SubAgent bool           `json:"subAgent"`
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
	if !slices.Contains([]string{ScheduleCreate, ScheduleUpdate, CreateGoal, UpdateGoal}, call.Tool) {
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
	default:
		return p.decideReminder(t, call, args, now)
	}
}

// arguments are those of a call, by name.
type arguments map[string]any

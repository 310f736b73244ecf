package ostrov

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/internal/dsh/tools"
)

const toolName = "ostrov_api"

func init() { tools.Register("ostrovApi", open) }

func open(setting jsontext.Value, log *slog.Logger) *tools.Tool {
	client := New(setting, log)
	if client == nil {
		return nil
	}
	return &tools.Tool{
		Name:        toolName,
		Description: description(),
		Parameters:  parameters(),
		Unsent:      *refused("", nil).forDSH(),
		Unanswered:  *unknown("", nil).forDSH(),
		Run: func(ctx context.Context, call tools.Call) (jsontext.Value, *tools.Failure) {
			result, failure := client.Call(ctx, call)
			if failure != nil {
				return nil, failure.forDSH()
			}
			return result, nil
		},
	}
}

var rightHeadings = []string{
	anyone:    "For anyone",
	notSite:   "For all but the site's guests",
	anySender: "For someone who writes from their private Telegram chat",
	staffOnly: "For staff who do",
}

const advice = `With no id, client.read and client.save mean the sender's own card; client.read gives null if there is none, and version is then null. ` +
	`Its Telegram userId is set for you. plan.create may have clientProfile, for a client with no card, unless a guest is the sender; never with clientId.
The sender and their role come from the chat, and no argument changes them. Any other field is refused. A sub-agent can't use this tool.
A plan's fields, by kind, with dates as YYYY-MM-DD and each resource and slot from a fresh catalog:
- resident: name, arrival, departure, adults, children (a list of ages), housing: [{resource, occupancy}], bathVisits
- biggroup: policyVersion: 3, week (a Saturday), adults, teens, extraTeam, organizer, title
- group: those of biggroup, and group (adults + teens), foodDays: 7, housing: [{resource, occupancy, quantity}], activities: [{resource, day, slot, options}]
After ` + string(Unknown) + ` a write may have taken effect: do not repeat or reword it, and tell the user.`

func description() string {
	var text strings.Builder
	text.WriteString("The resort's catalog, prices, saved plans and client cards. The operations and their params:\n")
	for needs, heading := range rightHeadings {
		text.WriteString(heading + ":\n")
		for _, op := range operations {
			if op.needs == right(needs) {
				text.WriteString("- " + op.describe() + "\n")
			}
		}
	}
	return text.String() + advice
}

func (op operation) describe() string {
	fields := slices.Clone(op.required)
	for _, name := range op.optional {
		fields = append(fields, name+"?")
	}
	if op.staffField != "" {
		fields = append(fields, op.staffField+"? (staff only)")
	}
	line := fmt.Sprintf("%s {%s}", op.name, strings.Join(fields, ", "))
	if op.write {
		line += ", a write"
	}
	return line
}

// parameters returns the JSON Schema of the tool's arguments. The schema only guides the model. [Client.Call]
// enforces which fields an operation accepts, so that the errors are the same with every provider.
func parameters() map[string]any {
	type schema = map[string]any
	text, integer := schema{"type": "string"}, schema{"type": "integer"}
	described := func(kind, description string) schema { return schema{"type": kind, "description": description} }
	profile := schema{"type": "object", "required": profileFields, "properties": schema{
		"name": text, "phone": text, "email": text, "notes": text,
		"messengers": schema{"type": "array", "items": schema{"type": "object", "required": []string{"type", "username"}, "properties": schema{
			"type": schema{"type": "string", "enum": messengerTypes}, "username": text, "userId": text,
		}}},
	}}
	return schema{
		"type":     "object",
		"required": []string{"operation"},
		"properties": schema{
			"operation": schema{"type": "string", "enum": operationNames()},
			"params": schema{"type": "object", "properties": schema{
				"kind":            schema{"type": "string", "enum": planKinds},
				"id":              described("string", "The id of the plan, client, member of staff or object."),
				"plan":            schema{"type": "object", "additionalProperties": true, "description": "The whole plan, which the service checks."},
				"catalogVersion":  described("integer", "The version of the catalog on which the plan is based."),
				"documentVersion": described("string", "The documentVersion of the plan as it was last read."),
				"version":         schema{"oneOf": []schema{integer, {"type": "null"}}, "description": "The version of the card as it was last read."},
				"clientVersion":   described("integer", "The version of the client's card as it was last read."),
				"direction":       schema{"type": "string", "enum": directions},
				"profile":         profile,
				"clientProfile":   profile,
				"clientId":        text,
				"staffId":         text,
				"query":           text,
				"offset":          integer,
			}},
		},
	}
}

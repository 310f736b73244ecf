package ostrov

import (
	"fmt"
	"slices"
	"strings"
)

// ToolName is the tool's name in DSH.
const ToolName = "ostrov_api"

// Description tells the model how to use the tool.
func Description() string {
	var text strings.Builder
	text.WriteString("Reads the resort's catalog, prices a plan, and reads, creates or edits a saved plan. The operations and their params:\n")
	for _, op := range operations {
		fields := slices.Clone(op.required)
		for _, name := range op.optional {
			fields = append(fields, name+"?")
		}
		fmt.Fprintf(&text, "- %s {%s}\n", op.name, strings.Join(fields, ", "))
	}
	fmt.Fprintf(&text, "Any other field is refused. A sub-agent can't use this tool, and a guest of the site can't use the plan.* operations.\n"+
		"plan.create and plan.edit are writes. After %s a write may have taken effect: do not repeat or reword it, and tell the user.", Unknown)
	return text.String()
}

// Parameters returns the JSON Schema of the tool's arguments. It only guides the model:
// which fields an operation takes is for [Client.Call] to say, in the same words on every provider.
func Parameters() any {
	type schema = map[string]any
	return schema{
		"type":     "object",
		"required": []string{"operation"},
		"properties": schema{
			"operation": schema{"type": "string", "enum": operationNames()},
			"params": schema{"type": "object", "properties": schema{
				"kind":            schema{"type": "string", "enum": planKinds},
				"id":              schema{"type": "string", "description": "The id of a plan or, for objects, of one object."},
				"plan":            schema{"type": "object", "additionalProperties": true, "description": "The whole plan, which the service checks."},
				"catalogVersion":  schema{"type": "integer", "description": "The version of the catalog on which the plan is based."},
				"documentVersion": schema{"type": "string", "description": "The documentVersion of the plan as it was last read."},
			}},
		},
	}
}

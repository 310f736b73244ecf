package ostrov

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// maxArgsBytes leaves room for white space and escapes, which are removed before the request is sent.
const maxArgsBytes = 8 * maxRequestBytes

// right is the level of trust that an operation requires of its caller. Each level includes those before it.
type right int

const (
	anyone right = iota
	notSite
	anySender
	staffOnly
)

// operation describes one of the service's operations.
type operation struct {
	name               string
	needs              right
	required, optional []string
	// staffField is an optional field that names someone else's card, so only staff may use it.
	staffField string
	write      bool
}

const readClient = "client.read"

var operations = []operation{
	{name: "catalog"},
	{name: "objects", optional: []string{"id"}},
	{name: "quote", required: []string{"kind", "plan"}},

	{name: "identity", needs: notSite},
	{name: "plan.read", needs: notSite, required: []string{"kind", "id"}},
	{name: "plan.create", needs: notSite, required: []string{"kind", "plan", "catalogVersion"}, optional: []string{"clientProfile"}, staffField: "clientId", write: true},
	{name: "plan.edit", needs: notSite, required: []string{"kind", "id", "documentVersion", "plan", "catalogVersion"}, write: true},

	{name: "plan.list", needs: anySender, optional: []string{"offset"}, staffField: "clientId"},
	{name: readClient, needs: anySender, staffField: "id"},
	{name: "client.save", needs: anySender, required: []string{"profile", "version"}, staffField: "id", write: true},
	{name: "staff.list", needs: anySender, optional: []string{"direction", "offset"}},
	{name: "staff.read", needs: anySender, required: []string{"id"}},

	{name: "client.list", needs: staffOnly, optional: []string{"query", "offset"}},
	{name: "client.create", needs: staffOnly, required: []string{"profile"}, write: true},
	{name: "client.assign", needs: staffOnly, required: []string{"id", "version", "staffId"}, write: true},
	{name: "plan.connections", needs: staffOnly, required: []string{"kind", "id"}},
	{name: "plan.link", needs: staffOnly, required: []string{"kind", "id", "documentVersion", "clientId", "clientVersion"}, write: true},
}

var (
	planKinds  = []string{"group", "biggroup", "resident"}
	directions = []string{"calculations", "applications", "bookings", "guests", "finance"}
	// choices lists the allowed values of each enumerated field.
	choices = map[string][]string{"kind": planKinds, "direction": directions, "type": messengerTypes}
)

// personal reports whether the operation is one of plan.*, client.* and
// staff.*, for which a guest's identity is sent to the service.
func (op operation) personal() bool { return strings.Contains(op.name, ".") }

// rightFor returns the right that a call requires, and the call's description for use in a refusal.
func (op operation) rightFor(params members) (needs right, what string) {
	if params[op.staffField] != nil {
		return staffOnly, op.name + " with " + op.staffField
	}
	return op.needs, op.name
}

// members is a JSON object whose values are not decoded, so that no number is rounded.
type members map[string]jsontext.Value

// parseCall validates the model's arguments, and returns the operation and its parameters.
func parseCall(args string) (op operation, params members, err error) {
	if len(args) > maxArgsBytes {
		return op, nil, fmt.Errorf("the arguments have %d bytes, and a request's limit is %d", len(args), maxRequestBytes)
	}
	// The decoder's strict defaults reject a duplicate name and an unpaired surrogate, neither of which can be sent exactly.
	text, err := normalizeNumbers(args)
	if err != nil {
		return op, nil, fmt.Errorf("the arguments are not valid JSON: %w", err)
	}
	var call members
	if json.Unmarshal(text, &call) != nil {
		return op, nil, errors.New("the arguments must be an object: {operation, params}")
	}
	if err := call.check("the call", []string{"operation"}, []string{"params"}); err != nil {
		return op, nil, err
	}
	if op, err = findOperation(call["operation"]); err != nil {
		return op, nil, err
	}
	raw := call["params"]
	if raw == nil || raw.Kind() == 'n' {
		raw = jsontext.Value("{}")
	}
	optional := op.optional
	if op.staffField != "" {
		optional = append(slices.Clip(optional), op.staffField)
	}
	switch params, err = checkObject("params", raw, op.required, optional); {
	case err != nil:
		return op, nil, fmt.Errorf("for %s, %w", op.name, err)
	case params["clientId"] != nil && params["clientProfile"] != nil:
		return op, nil, errors.New("params can't have both clientId and clientProfile")
	case params["id"] != nil && params["version"].Kind() == 'n':
		return op, nil, errors.New("params.version must be an integer when there is an id")
	}
	return op, params, nil
}

// checkObject returns the fields of an object. It fails if a field is missing, unknown or of the wrong type.
func checkObject(path string, value jsontext.Value, required, optional []string) (fields members, err error) {
	if value.Kind() != '{' || json.Unmarshal(value, &fields) != nil {
		return nil, fmt.Errorf("%s must be an object", path)
	}
	if err := fields.check(path, required, optional); err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if rule, holds := fieldRule(name, fields[name]); !holds {
			return nil, fmt.Errorf("%s.%s must be %s, not %.80s", path, name, rule, fields[name])
		}
		if name == "profile" || name == "clientProfile" {
			if err := checkProfile(path+"."+name, fields[name]); err != nil {
				return nil, err
			}
		}
	}
	return fields, nil
}

func findOperation(name jsontext.Value) (operation, error) {
	if i := slices.Index(operationNames(), unquote(name)); i >= 0 {
		return operations[i], nil
	}
	return operation{}, fmt.Errorf("operation must be one of %s, not %.80s", strings.Join(operationNames(), ", "), name)
}

func operationNames() (names []string) {
	for _, op := range operations {
		names = append(names, op.name)
	}
	return names
}

// check returns an error unless the object has every required field, and otherwise only optional ones.
func (m members) check(what string, required, optional []string) error {
	allowed := slices.Concat(required, optional)
	for _, name := range slices.Sorted(maps.Keys(m)) {
		if !slices.Contains(allowed, name) {
			return fmt.Errorf("%s can't have the field %.80q, only {%s}", what, name, strings.Join(allowed, ", "))
		}
	}
	for _, name := range required {
		if m[name] == nil {
			return fmt.Errorf("%s must have the field %q", what, name)
		}
	}
	return nil
}

// fieldRule describes what a field must be, and reports whether value conforms.
func fieldRule(name string, value jsontext.Value) (rule string, holds bool) {
	isInteger := value.Kind() == '0' && !bytes.ContainsAny(value, ".eE")
	switch name {
	case "kind", "direction", "type":
		return "one of " + strings.Join(choices[name], ", "), slices.Contains(choices[name], unquote(value))
	case "plan", "profile", "clientProfile":
		return "an object", value.Kind() == '{'
	case "messengers":
		return "a list", value.Kind() == '['
	case "catalogVersion", "clientVersion", "offset":
		return "an integer", isInteger
	case "version":
		return "an integer or null", isInteger || value.Kind() == 'n'
	default:
		return "a string", value.Kind() == '"'
	}
}

// unquote returns the text of a JSON string, or "" for any other value.
func unquote(value jsontext.Value) string {
	text, _ := jsontext.AppendUnquote(nil, value)
	return string(text)
}

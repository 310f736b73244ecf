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

// maxArgsBytes leaves room for spaces and escapes, which the request is sent without.
const maxArgsBytes = 8 * maxRequestBytes

// operation is one thing that the service can be asked to do.
type operation struct {
	name               string
	required, optional []string
	// public operations are open to the site's guests.
	public, write bool
}

var operations = []operation{
	{name: "catalog", public: true},
	{name: "objects", optional: []string{"id"}, public: true},
	{name: "quote", required: []string{"kind", "plan"}, public: true},
	{name: "plan.read", required: []string{"kind", "id"}},
	{name: "plan.create", required: []string{"kind", "plan", "catalogVersion"}, write: true},
	{name: "plan.edit", required: []string{"kind", "id", "documentVersion", "plan", "catalogVersion"}, write: true},
}

var planKinds = []string{"group", "biggroup", "resident"}

// members is a JSON object whose values are not decoded, so that no number is rounded.
type members map[string]jsontext.Value

// parseCall checks the model's arguments, and returns their operation and its params.
func parseCall(args string) (op operation, params members, err error) {
	if len(args) > maxArgsBytes {
		return op, nil, fmt.Errorf("the arguments have %d bytes, and a request's limit is %d", len(args), maxRequestBytes)
	}
	// The strict defaults refuse a repeated name and half a surrogate pair, which can't be sent exactly.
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
	if raw, given := call["params"]; given && json.Unmarshal(raw, &params) != nil {
		return op, nil, errors.New("params must be an object")
	}
	if err := params.check("params of "+op.name, op.required, op.optional); err != nil {
		return op, nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(params)) {
		if rule, holds := paramRule(name, params[name]); !holds {
			return op, nil, fmt.Errorf("params.%s must be %s, not %.80s", name, rule, params[name])
		}
	}
	return op, params, nil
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

// check returns an error unless the object has every required field, and no others but optional ones.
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

// paramRule returns what a parameter must be, and whether value is that.
func paramRule(name string, value jsontext.Value) (rule string, holds bool) {
	switch name {
	case "kind":
		return "one of " + strings.Join(planKinds, ", "), slices.Contains(planKinds, unquote(value))
	case "plan":
		return "an object", value.Kind() == '{'
	case "catalogVersion":
		return "an integer", value.Kind() == '0' && !bytes.ContainsAny(value, ".eE")
	default:
		return "a string", value.Kind() == '"'
	}
}

// unquote returns "" for any value but a string.
func unquote(value jsontext.Value) string {
	text, _ := jsontext.AppendUnquote(nil, value)
	return string(text)
}

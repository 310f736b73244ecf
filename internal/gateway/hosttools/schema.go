package hosttools

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/dlclark/regexp2/v2"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/santhosh-tekuri/jsonschema/v6"
)

const (
	schemaURL = "tool:///input"
	// patternTimeout stops a pattern that backtracks without end.
	patternTimeout = time.Second
)

// propertyName is what the engine demands of a top-level property.
var propertyName = regexp.MustCompile(`^[a-zA-Z0-9_.-]{1,64}$`)

// compile returns a tool's schema as the engine is to get it, and compiled for checking arguments.
// The only change is to add a missing top-level type, without which the engine drops the tool.
func compile(raw jsontext.Value) (jsontext.Value, *jsonschema.Schema, error) {
	if raw == nil || raw.Kind() == 'n' || raw.Kind() == 't' {
		raw = jsontext.Value("{}")
	}
	parsed, err := jsonschema.UnmarshalJSON(bytes.NewReader(raw))
	document, isObject := parsed.(map[string]any)
	if err != nil || !isObject {
		return nil, nil, errors.New("its inputSchema is not an object")
	}
	switch document["type"] {
	case "object":
	case nil:
		members := bytes.TrimSpace(raw)[1:]
		if len(document) > 0 {
			members = slices.Concat([]byte(","), members)
		}
		raw = slices.Concat([]byte(`{"type":"object"`), members)
	default:
		return nil, nil, fmt.Errorf(`its inputSchema must have the type "object", not %.80v`, document["type"])
	}
	properties, _ := document["properties"].(map[string]any)
	for name := range properties {
		if !propertyName.MatchString(name) {
			return nil, nil, fmt.Errorf("the engine takes no property named %.80q, only names that match %s", name, propertyName)
		}
	}

	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(jsonschema.SchemeURLLoader{}) // No scheme, so no file and no network.
	compiler.UseRegexpEngine(compilePattern)
	if err := compiler.AddResource(schemaURL, document); err != nil {
		return nil, nil, err
	}
	schema, err := compiler.Compile(schemaURL)
	if err != nil {
		return nil, nil, fmt.Errorf("its inputSchema is not valid: %s", reasons(err))
	}
	return raw, schema, nil
}

func checkArguments(rawSchema, args jsontext.Value) error {
	_, schema, err := compile(rawSchema)
	if err != nil {
		return err
	}
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(args))
	if err != nil {
		return err
	}
	if err := schema.Validate(value); err != nil {
		return fmt.Errorf("the arguments don't match the tool's schema: %s", reasons(err))
	}
	return nil
}

// reasons puts a validation error on one line, without the heading that names our made-up URL.
func reasons(err error) string {
	text := err.Error()
	if _, list, ok := strings.Cut(text, "\n"); ok {
		text = list
	}
	return fmt.Sprintf("%.2000s", strings.TrimPrefix(strings.Join(strings.Fields(text), " "), "- "))
}

// pattern is a regular expression in the dialect of JSON Schema, ECMA-262, which Go's own is not.
type pattern struct{ *regexp2.Regexp }

func compilePattern(source string) (jsonschema.Regexp, error) {
	compiled, err := regexp2.Compile(source, regexp2.ECMAScript|regexp2.Unicode)
	if err != nil {
		// Without the Unicode flag, JavaScript allows loose escapes such as \- and \_.
		if compiled, err = regexp2.Compile(source, regexp2.ECMAScript); err != nil {
			return nil, err
		}
	}
	compiled.MatchTimeout = patternTimeout
	return pattern{compiled}, nil
}

func (p pattern) MatchString(s string) bool {
	matched, err := p.Regexp.MatchString(s)
	return matched && err == nil
}

package hosttools

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/dlclark/regexp2/v2"
	"github.com/go-json-experiment/json/jsontext"
	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/subgate/subgate/agentstream"
)

const schemaURL = "tool:///input"

// patternTimeout stops a regular expression that backtracks excessively. It is a variable so that a test can shorten it.
var patternTimeout = time.Second

// propertyName matches the names that the engine accepts for a top-level property.
var propertyName = regexp.MustCompile(`^[a-zA-Z0-9_.-]{1,64}$`)

// soundSchemas caches the digests of schemas that are valid without changes,
// since a host sends the same ones with each conversation.
var soundSchemas, _ = lru.New[[sha256.Size]byte, struct{}](4 * agentstream.MaxTools) // It fails only for a size below 1.

// vetSchema returns a tool's schema in the form that the engine needs. It
// fails if arguments can't be validated against the schema.
func vetSchema(raw jsontext.Value) (jsontext.Value, error) {
	digest := sha256.Sum256(raw)
	if soundSchemas.Contains(digest) {
		return raw, nil
	}
	vetted, document, err := parseSchema(raw)
	if err == nil {
		_, err = compileDocument(newCompiler(nil), schemaURL, document)
	}
	if err == nil && bytes.Equal(vetted, raw) {
		soundSchemas.Add(digest, struct{}{})
	}
	return vetted, err
}

// parseSchema returns a schema both in the form that the engine needs and decoded. Its only change
// is to add a missing top-level type, without which the engine drops the tool.
func parseSchema(raw jsontext.Value) (jsontext.Value, map[string]any, error) {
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
			return nil, nil, fmt.Errorf("the engine doesn't accept the property name %.80q, only names that match %s", name, propertyName)
		}
	}
	return raw, document, nil
}

// newCompiler returns a compiler whose patterns charge their matches to work. work may be nil if no pattern will be matched.
func newCompiler(work *allowance) *jsonschema.Compiler {
	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(jsonschema.SchemeURLLoader{}) // With no schemes, it can load nothing from files or the network.
	compiler.UseRegexpEngine(func(source string) (jsonschema.Regexp, error) { return compilePattern(source, work) })
	return compiler
}

func compileDocument(compiler *jsonschema.Compiler, url string, document map[string]any) (*jsonschema.Schema, error) {
	if err := compiler.AddResource(url, document); err != nil {
		return nil, err
	}
	schema, err := compiler.Compile(url)
	if err != nil {
		return nil, fmt.Errorf("its inputSchema is not valid: %s", reasons(err))
	}
	return schema, nil
}

// reasons formats a validation error on one line, without the heading that names our internal URL.
func reasons(err error) string {
	text := err.Error()
	if _, list, ok := strings.Cut(text, "\n"); ok {
		text = list
	}
	return fmt.Sprintf("%.2000s", strings.TrimPrefix(strings.Join(strings.Fields(text), " "), "- "))
}

// pattern is a regular expression in ECMA-262, the dialect of JSON Schema, which Go's regexp package doesn't implement.
type pattern struct {
	*regexp2.Regexp
	work *allowance
}

func compilePattern(source string, work *allowance) (jsonschema.Regexp, error) {
	compiled, err := regexp2.Compile(source, regexp2.ECMAScript|regexp2.Unicode)
	if err != nil {
		// Without the Unicode flag, JavaScript allows loose escapes such as \- and \_.
		if compiled, err = regexp2.Compile(source, regexp2.ECMAScript); err != nil {
			return nil, err
		}
	}
	compiled.MatchTimeout = patternTimeout
	return pattern{compiled, work}, nil
}

func (p pattern) MatchString(s string) bool {
	if p.work.spend() != nil {
		return false
	}
	matched, err := p.Regexp.MatchString(s)
	if err != nil {
		p.work.err = fmt.Errorf("the pattern %.200q takes over %s on one of them", p, patternTimeout)
	}
	return matched
}

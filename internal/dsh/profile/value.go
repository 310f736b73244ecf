package profile

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/goccy/go-yaml/ast"

	"github.com/subgate/subgate/internal/jsonx"
)

// A value of a patch file is a *Mapping, a []any, an expression or a scalar.

// expression is the JavaScript of a !!js tag, which only DSH can evaluate.
type expression string

// Mapping is a YAML mapping that keeps its keys in order. A nil Mapping is an empty one.
type Mapping struct {
	fields []field
	// node is where the mapping stands in its file, if it came from one.
	node *ast.MappingNode
}

type field struct {
	key   string
	value any
	node  *ast.MappingValueNode
}

// mappingOf takes keys and values in turn.
func mappingOf(pairs ...any) *Mapping {
	m := &Mapping{}
	for pair := range slices.Chunk(pairs, 2) {
		m.Set(pair[0].(string), pair[1])
	}
	return m
}

// Keys returns the keys in order.
func (m *Mapping) Keys() (keys []string) {
	for _, f := range m.all() {
		keys = append(keys, f.key)
	}
	return keys
}

// Has reports whether the key is present, even with no value.
func (m *Mapping) Has(key string) bool { return m.find(key) != nil }

func (m *Mapping) all() []field {
	if m == nil {
		return nil
	}
	return m.fields
}

func (m *Mapping) find(key string) *field {
	if i := slices.IndexFunc(m.all(), func(f field) bool { return f.key == key }); i >= 0 {
		return &m.fields[i]
	}
	return nil
}

// Set replaces the value of a key, or appends the key.
func (m *Mapping) Set(key string, value any) {
	if existing := m.find(key); existing != nil {
		existing.value = value
		return
	}
	m.fields = append(m.fields, field{key: key, value: value})
}

func (m *Mapping) clone() *Mapping {
	return &Mapping{fields: slices.Clone(m.all())}
}

// Get returns the value of key if it is a T, and otherwise T's zero value.
func Get[T any](m *Mapping, key string) (value T) {
	if found := m.find(key); found != nil {
		value, _ = found.value.(T)
	}
	return value
}

// anchors holds the values that a document has named so far.
type anchors map[string]any

func (a anchors) valueOf(node ast.Node) any {
	switch node := node.(type) {
	case *ast.MappingNode:
		m := &Mapping{node: node}
		for _, pair := range node.Values {
			m.fields = append(m.fields, field{fmt.Sprint(a.valueOf(pair.Key)), a.valueOf(pair.Value), pair})
		}
		return m
	case *ast.SequenceNode:
		items := []any{}
		for _, item := range node.Values {
			items = append(items, a.valueOf(item))
		}
		return items
	case *ast.AnchorNode:
		value := a.valueOf(node.Value)
		a[node.Name.GetToken().Value] = value
		return value
	case *ast.AliasNode:
		return a[node.Value.GetToken().Value]
	case *ast.TagNode:
		if node.Start.Value == "!!js" {
			return expression(fmt.Sprint(a.valueOf(node.Value)))
		}
		return a.valueOf(node.Value)
	case *ast.LiteralNode:
		return node.Value.Value
	case ast.ScalarNode:
		return node.GetValue()
	}
	return nil
}

// Inline returns a value as YAML on one line.
func Inline(value any) string {
	text, _ := encode(value, scalarYAML)
	return text
}

// encode writes a value in the flow syntax that YAML and JSON share. It reports
// whether the value is a constant, with no expression in it.
func encode(value any, scalar func(any) string) (text string, constant bool) {
	constant = true
	var parts []string
	add := func(prefix string, value any) {
		text, isConstant := encode(value, scalar)
		parts, constant = append(parts, prefix+text), constant && isConstant
	}
	switch value := value.(type) {
	case *Mapping:
		for _, f := range value.all() {
			add(scalar(f.key)+": ", f.value)
		}
		return "{" + strings.Join(parts, ", ") + "}", constant
	case []any:
		for _, item := range value {
			add("", item)
		}
		return "[" + strings.Join(parts, ", ") + "]", constant
	case expression:
		return "!!js " + scalarJSON(value), false
	}
	return scalar(value), true
}

func scalarJSON(value any) string {
	text, err := json.Marshal(value, jsonx.Options)
	if err != nil {
		return "null" // YAML's .inf and .nan
	}
	return string(text)
}

func scalarYAML(value any) string {
	text, _ := value.(string)
	plain := regexp.MustCompile(`^[A-Za-z/][\w./:-]*\w$`).MatchString(text)
	if plain && !slices.Contains([]string{"true", "false", "null"}, strings.ToLower(text)) {
		return text
	}
	return scalarJSON(value)
}

// blockLines writes a mapping with a line for each key.
func blockLines(m *Mapping) (lines []string) {
	for _, f := range m.all() {
		inner, _ := f.value.(*Mapping)
		if len(inner.all()) == 0 {
			lines = append(lines, Inline(f.key)+": "+Inline(f.value))
			continue
		}
		lines = append(lines, Inline(f.key)+":")
		for _, line := range blockLines(inner) {
			lines = append(lines, "  "+line)
		}
	}
	return lines
}

// withMissing returns a copy that also has the fields of other whose keys m lacks.
func (m *Mapping) withMissing(other *Mapping) *Mapping {
	both := m.clone()
	for _, f := range other.all() {
		if m.find(f.key) == nil {
			both.Set(f.key, f.value)
		}
	}
	return both
}

package scripted

import (
	"bytes"
	"regexp"
	"sync"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// documentedToolName is the longest tool name that the vendor documents. Users report that it accepts twice that length.
const documentedToolName = 64

var toolName = regexp.MustCompile(`^[a-zA-Z0-9_-]{1,128}$`)

var metaSchema = sync.OnceValue(func() *jsonschema.Schema {
	compiler := jsonschema.NewCompiler()
	// Patterns use JavaScript's syntax, which Go's regexp package can't validate.
	anything := regexp.MustCompile("")
	compiler.UseRegexpEngine(func(string) (jsonschema.Regexp, error) { return anything, nil })
	return compiler.MustCompile("https://json-schema.org/draft/2020-12/schema") // The library has this schema built in, so nothing is fetched.
})

// schemas caches the result of validating each schema, since every call sends them again.
type schemas struct {
	faults sync.Map // from digest to string
}

func (s *schemas) fault(schema []byte) string {
	key := digest{}.then(schema)
	fault, known := s.faults.Load(key)
	if !known {
		fault = schemaFault(schema)
		s.faults.Store(key, fault)
	}
	return fault.(string)
}

// schemaFault returns the end of the vendor's error message, or "" for a valid schema.
func schemaFault(schema []byte) string {
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(schema))
	top, _ := value.(object)
	switch {
	case err != nil:
		return ": Field required"
	case top["oneOf"] != nil || top["allOf"] != nil || top["anyOf"] != nil:
		return ": input_schema does not support oneOf, allOf, or anyOf at the top level"
	case top["type"] != "object":
		return ".type: Input should be 'object'"
	case metaSchema().Validate(value) != nil:
		return ": JSON schema is invalid. It must match JSON Schema draft 2020-12 (https://json-schema.org/draft/2020-12)."
	}
	return ""
}

func checkTools(r *request, schemas *schemas) *Breach {
	names := map[string]bool{}
	for i, tool := range r.Tools {
		if !toolName.MatchString(tool.Name) {
			return breach(RuleTools, "tools.%d.custom.name: String should match pattern '%s'", i, toolName)
		}
		if names[tool.Name] {
			return breach(RuleTools, "tools: Tool names must be unique.")
		}
		names[tool.Name] = true
		if tool.Type == "" || tool.Type == "custom" {
			if fault := schemas.fault(tool.Schema); fault != "" {
				return breach(RuleTools, "tools.%d.custom.input_schema%s", i, fault)
			}
		}
	}
	return nil
}

package jsonx

import (
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Arguments converts a tool call's arguments, as DSH stores them, to a JSON object. Arguments from
// another provider may be arbitrary text, which then becomes the object's only member.
func Arguments(text string) jsontext.Value {
	if input := jsontext.Value(text); input.Kind() == '{' && input.IsValid(Options) && !TooDeep(input) {
		return input
	}
	wrapped, _ := json.Marshal(struct {
		Arguments string `json:"arguments,omitzero"`
	}{text}, Options) // A string can always be encoded.
	return wrapped
}

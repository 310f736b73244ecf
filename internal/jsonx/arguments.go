package jsonx

import (
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Arguments makes an object of a tool call's arguments as DSH stores them.
// From another provider they may be any text, which then becomes the object's one member.
func Arguments(text string) jsontext.Value {
	if input := jsontext.Value(text); input.Kind() == '{' && input.IsValid(Options) && !TooDeep(input) {
		return input
	}
	wrapped, _ := json.Marshal(struct {
		Arguments string `json:"arguments,omitzero"`
	}{text}, Options) // A string always has a JSON form.
	return wrapped
}

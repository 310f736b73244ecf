package jsonx

import (
	"bytes"

	"github.com/go-json-experiment/json/jsontext"
)

// MaxDepth is the deepest nesting that subgate forwards in a schema or in a call's arguments.
// Real values stay under 20, and downstream parsers fail at a few hundred.
const MaxDepth = 100

// Shape measures how expensive a JSON value is to process.
type Shape struct {
	Depth, Tokens int
	// HugeNumber means that a number has more digits, or a longer exponent, than any
	// float64 needs. Exact arithmetic on it could take minutes.
	HugeNumber bool
}

// Measure returns the shape of a value, or of its valid prefix.
func Measure(value jsontext.Value) (shape Shape) {
	const maxDigits, maxExponent = 400, len("e+308")
	decoder := jsontext.NewDecoder(bytes.NewBuffer(value), Options)
	for {
		token, err := decoder.ReadToken()
		if err != nil {
			return shape
		}
		shape.Tokens++
		shape.Depth = max(shape.Depth, decoder.StackDepth())
		if token.Kind() == '0' {
			number := []byte(token.String())
			exponent := bytes.IndexAny(number, "eE")
			shape.HugeNumber = shape.HugeNumber || len(number) > maxDigits || exponent >= 0 && len(number)-exponent > maxExponent
		}
	}
}

// TooDeep reports whether a value is nested more than [MaxDepth] deep.
func TooDeep(value jsontext.Value) bool {
	return len(value) > 2*MaxDepth && Measure(value).Depth > MaxDepth
}

package run

import (
	"bytes"
	"errors"
	"math"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/internal/jsonx"
)

// maxExact is the largest integer that the engine, which parses every number as a float64, can distinguish from the next.
const maxExact = 1<<53 - 1

var errRounded = errors.New("a number above 9007199254740991 can't be passed to this tool exactly; pass it as a string")

// exactArguments returns a call's arguments without any rounding of large numbers, or errRounded if it can't. parsed is
// the engine's version of the arguments, and written is the model's original text, if that is known.
func exactArguments(written, parsed jsontext.Value) (jsontext.Value, error) {
	if !hasLargeNumber(written) && !hasLargeNumber(parsed) {
		return parsed, nil
	}
	// The canonical form rounds as the engine does, so equality shows that the engine changed nothing else.
	ours, theirs := written.Clone(), parsed.Clone()
	if ours.Canonicalize() != nil || theirs.Canonicalize() != nil || !bytes.Equal(ours, theirs) {
		return nil, errRounded
	}
	return written, nil
}

func hasLargeNumber(value jsontext.Value) bool {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(value), jsonx.Options)
	for {
		token, err := decoder.ReadToken()
		if err != nil {
			return false
		}
		if token.Kind() != '0' {
			continue
		}
		// A number that is out of range is read as infinite.
		if number, _ := strconv.ParseFloat(token.String(), 64); math.Abs(number) > maxExact {
			return true
		}
	}
}

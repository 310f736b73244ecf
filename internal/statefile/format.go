// Package statefile keeps a small table of JSON values in one file, for state that must outlive a process.
//
// The file is JSON Lines: a header with the format's version, and then one line for each change.
// A change therefore costs the same however large the table is. The file is rewritten when most of it is out of date.
//
//	{"version":2,"generation":"K3WQ…"}
//	{"key":"a","value":{"count":1}}
//	{"key":"a"}
//
// Every state file follows the same rules:
//
//   - Several processes may write one file. The last change to a key wins.
//   - A file of an earlier version is upgraded. A file of a later version is an error, and is never overwritten.
//   - A last line that a crash cut short is ignored. Any other damage costs only the lines that can't be read.
//   - A save that fails is retried until it works, and the table works from memory meanwhile.
package statefile

import (
	"errors"
	"iter"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/internal/jsonx"
)

// ErrDamaged means that some or all of a file could not be decoded.
var ErrDamaged = errors.New("is damaged")

// Format describes one kind of state file, whose values have the type V.
type Format[V any] struct {
	// Name is the file's name in its folder.
	Name string
	// Version is the version that this build writes.
	Version int
	// ImpliedVersion, if set, is the version of a file that names none.
	ImpliedVersion int
	// Upgrade returns the entries of a whole file of an earlier version. It is nil if there has been no earlier version.
	// The first JSON value of such a file must be an object.
	Upgrade func(version int, data []byte) (iter.Seq2[string, V], error)
}

// header is a file's first line.
type header struct {
	Version int `json:"version"`
	// Generation changes whenever the file is rewritten, which tells a reader to start again.
	Generation string `json:"generation"`
}

// change is any later line. One without a value deletes its key.
type change[V any] struct {
	Key   string `json:"key"`
	Value *V     `json:"value,omitzero"`
}

var encodeOptions = json.JoinOptions(jsonx.Options, json.Deterministic(true))

// encodeLine returns a value as one line of the file.
func encodeLine(value any) ([]byte, error) {
	line, err := json.Marshal(value, encodeOptions)
	return append(line, '\n'), err
}

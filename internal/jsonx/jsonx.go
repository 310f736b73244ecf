// Package jsonx holds the JSON options that every wire in subgate shares.
package jsonx

import (
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Options reads and writes JSON as JavaScript does, since that is what our peers run:
// half a surrogate pair, as left by cutting a string, is U+FFFD and not an error,
// and the last of two equal names wins.
var Options = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

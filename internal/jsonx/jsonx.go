// Package jsonx holds the JSON options and checks that all of subgate's protocols share.
package jsonx

import (
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Options reads and writes JSON as JavaScript does, because our peers run JavaScript. An unpaired surrogate, such as
// truncating a string leaves, becomes U+FFFD instead of an error, and the last of two duplicate names wins.
var Options = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

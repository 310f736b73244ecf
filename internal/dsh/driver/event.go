package driver

import (
	"fmt"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// Event is one entry of a session's log.
type Event struct {
	Type string `json:"type"`
	Seq  int    `json:"seq"`
	// Time is in Unix milliseconds.
	Time int64          `json:"time"`
	Data jsontext.Value `json:"data"`
}

// Ending is why a turn ended.
type Ending struct {
	// Kind is "completed", "aborted", "error", "blocked" or "interrupted".
	Kind  string `json:"kind"`
	Error struct {
		Code    string `json:"code"`
		Message string `json:"message"`
	} `json:"error"`
}

func (e Ending) String() string {
	return strings.TrimSpace(fmt.Sprintf("%s %s %.300s", e.Kind, e.Error.Code, e.Error.Message))
}

package adapter

import (
	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/internal/jsonx"
)

// stateVersion is that of the [responseState] that is written. The first release wrote no version.
const stateVersion = 1

// replayState is an adapter's own to fill. DSH keeps it with the message in the session's
// log, and shows it to no other adapter.
type replayState struct {
	Response responseState `json:"response,omitzero"`
}

type responseState struct {
	Version int `json:"version,omitzero"`
	// Session is the one in which the message was written. A fork inherits it with the message.
	Session string `json:"session,omitzero"`
	// Notes are for the results of the message's tool calls, by their ids.
	Notes map[string]string `json:"notes,omitempty"`
	// EngineCalls is a digest of the step's calls of the engine's own tools, which DSH's log lacks.
	// By it the limits tell a goal's round that did something new from one that did not.
	EngineCalls string `json:"engineCalls,omitzero"`
	// Note is only read: the first release kept the note for a message's one call here.
	Note string `json:"note,omitzero"`
}

// UnmarshalJSON passes over a later version's state. A session can do without it, and an
// error would fail each of the session's turns.
func (s *responseState) UnmarshalJSON(data []byte) error {
	var head struct {
		Version int `json:"version"`
	}
	if err := json.Unmarshal(data, &head, jsonx.Options); err != nil || head.Version > stateVersion {
		return err
	}
	type fields responseState
	return json.Unmarshal(data, (*fields)(s), jsonx.Options)
}

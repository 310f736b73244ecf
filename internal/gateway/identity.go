package gateway

import (
	"os"
	"path/filepath"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/internal/fileio"
	"github.com/subgate/subgate/internal/jsonx"
	"github.com/subgate/subgate/internal/peer"
)

// firstUserFile, in the state folder, records the user ID that the gateway had when it first used that folder.
const firstUserFile = "first-user.json"

// identities maps callers to the user IDs under which their conversations are kept.
//
// After a move to another machine, the gateway's own user may have a new ID. The old and the new
// ID then trade places, so that this user finds its conversations and nobody else inherits them.
type identities struct{ first, current peer.User }

// loadIdentities reads [firstUserFile], and writes it if it is missing or damaged.
func loadIdentities(stateDir string, current peer.User) identities {
	var stored struct {
		Version int       `json:"version"`
		UID     peer.User `json:"uid"`
	}
	path := filepath.Join(stateDir, firstUserFile)
	if data, err := os.ReadFile(path); err != nil || json.Unmarshal(data, &stored, jsonx.Options) != nil || stored.Version == 0 {
		stored.Version, stored.UID = 1, current
		data, _ = json.Marshal(stored) // It holds only numbers.
		// The status reports a state folder that can't be written, and the next start tries again.
		if os.MkdirAll(stateDir, 0o700) == nil {
			_, _ = fileio.WriteIfChanged(path, data, 0o600)
		}
	}
	return identities{stored.UID, current}
}

func (i identities) of(user peer.User) peer.User {
	switch user {
	case i.current:
		return i.first
	case i.first:
		return i.current
	default:
		return user
	}
}

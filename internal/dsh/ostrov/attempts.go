package ostrov

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"

	"github.com/go-json-experiment/json"
)

const attemptSchema = 1

var requestKeyShape = regexp.MustCompile(`^vp-[0-9a-f]{48}$`)

// attempt records how a sender's write was first sent. The service recognises a repeated write only if it has the same
// key and names the same message. The records that dsh-tool-bridge wrote have no schema field.
type attempt struct {
	Schema int    `json:"schema,omitzero"`
	Digest string `json:"digest"`
	Key    string `json:"key"`
	// Update is nil only if Anonymous is set, which is how dsh-tool-bridge marked a write that it first sent with no sender.
	Update    *update `json:"telegramUpdate"`
	Anonymous bool    `json:"anonymousReplay"`
}

// firstAttempt returns the key and the sender with which a write was first sent. For a
// new write, it stores the given ones durably and returns them.
func (s store) firstAttempt(digest, key string, from sender) (string, sender, error) {
	path := filepath.Join(s.dir, digest+".json")
	record, err := json.Marshal(attempt{Schema: attemptSchema, Digest: digest, Key: key, Update: from.asUpdate()})
	if err == nil {
		err = createFile(path, append(record, '\n'))
	}
	if !errors.Is(err, fs.ErrExist) {
		return key, from, err
	}
	text, err := readSmallFile(path)
	if err != nil {
		return "", sender{}, err
	}
	var first attempt
	switch err := json.Unmarshal([]byte(text), &first); {
	case err != nil:
		return "", sender{}, fmt.Errorf("%s is damaged: %w", path, err)
	case first.Schema > attemptSchema:
		return "", sender{}, fmt.Errorf("%s is from a later subgate", path)
	case first.Digest != digest || !requestKeyShape.MatchString(first.Key) || first.Anonymous != (first.Update == nil):
		return "", sender{}, fmt.Errorf("%s is damaged, or records another write", path)
	case first.Anonymous:
		return first.Key, sender{}, nil
	case first.Update.sender().id != from.id:
		return "", sender{}, fmt.Errorf("%s is damaged, or names another sender", path)
	}
	return first.Key, first.Update.sender(), nil
}

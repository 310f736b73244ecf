package ask

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/fileio"
	"github.com/subgate/subgate/internal/jsonx"
)

const storeVersion = 1

// storeName matches the name of a store's file.
var storeName = regexp.MustCompile(`^[0-9a-f]{32}\.json$`)

var errNoConversation = errors.New("no conversation was kept for this folder and agent")

// store is the file that keeps the last conversation with one agent in one folder.
type store struct {
	// path is empty if nothing is kept.
	path          string
	agent, folder string
}

type storedConversation struct {
	Version int    `json:"version"`
	Agent   string `json:"agent"`
	Folder  string `json:"folder"`
	// Request has the settings, and the messages up to the last answer.
	Request *agentstream.Request `json:"request"`
}

func newStore(dir, agent, folder string) store {
	if target, err := filepath.EvalSymlinks(folder); err == nil {
		folder = target
	}
	digest := sha256.Sum256([]byte(agent + "\x00" + folder))
	return store{filepath.Join(dir, fmt.Sprintf("%x.json", digest[:16])), agent, folder}
}

// forgetOld deletes the conversations, of any folder, whose last answer is older than keep.
func forgetOld(dir string, keep time.Duration) {
	entries, _ := os.ReadDir(dir) // None may have been kept yet.
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && storeName.MatchString(entry.Name()) && time.Since(info.ModTime()) > keep {
			_ = os.Remove(filepath.Join(dir, entry.Name())) // Another `subgate ask` may have been first.
		}
	}
}

func (s store) exists() bool {
	_, err := os.Stat(s.path)
	return err == nil
}

func (s store) load() (agentstream.Request, error) {
	data, err := os.ReadFile(s.path)
	if errors.Is(err, fs.ErrNotExist) {
		err = errNoConversation
	}
	if err != nil {
		return agentstream.Request{}, err
	}
	var stored storedConversation
	if json.Unmarshal(data, &stored, jsonx.Options) != nil || stored.Version != storeVersion || stored.Request == nil {
		return agentstream.Request{}, fmt.Errorf("%s is damaged, or from a later subgate", s.path)
	}
	return *stored.Request, nil
}

func (s store) save(request *agentstream.Request) error {
	if s.path == "" {
		return nil
	}
	data, err := json.Marshal(storedConversation{storeVersion, s.agent, s.folder, request}, jsonx.Options)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(s.path), 0o700); err != nil {
		return err
	}
	_, err = fileio.WriteIfChanged(s.path, data, 0o600)
	return err
}

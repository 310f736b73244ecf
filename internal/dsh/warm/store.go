package warm

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/jsonx"
	"github.com/subgate/subgate/internal/statefile"
)

// The files in DSH's home. Deleting any of them costs only a cold cache.
var (
	// promptsFile has a row for each session whose request is saved. Its version is also that of the requests.
	promptsFile = statefile.Format[savedPrompt]{Name: "subgate-warm.json", Version: 1}
	// missesFile has at most one row, under missesKey.
	missesFile = statefile.Format[missStreak]{Name: "subgate-warm-misses.json", Version: 1}
)

const (
	missesKey = "streak"
	// requestsFolder has a file for each row of promptsFile, in the wire's form. Keeping the request on disk lets
	// renewals continue after a restart, when DSH may not have loaded the session, and costs no memory meanwhile.
	requestsFolder = "subgate-warm"
)

// savedPrompt is a prompt, and the request that reads it.
type savedPrompt struct {
	Prompt
	// Request is the name of a file in requestsFolder. It is empty until a renewal is planned.
	Request string `json:"request"`
}

// store is all that outlives the process.
type store struct {
	prompts *statefile.Table[savedPrompt]
	misses  *statefile.Table[missStreak]
	folder  string
	log     *slog.Logger
}

// openStore also removes the requests that a crash has left without a row.
func openStore(home string, log *slog.Logger) store {
	s := store{promptsFile.Open(home, log), missesFile.Open(home, log), filepath.Join(home, requestsFolder), log}
	isListed := map[string]bool{}
	for _, saved := range s.prompts.All() {
		isListed[saved.Request] = true
	}
	files, _ := os.ReadDir(s.folder) // The first saved request creates the folder.
	for _, file := range files {
		if !isListed[file.Name()] {
			s.removeRequest(file.Name())
		}
	}
	return s
}

func (s store) close() {
	s.prompts.Close()
	s.misses.Close()
}

func (s store) pathOf(name string) string { return filepath.Join(s.folder, filepath.Base(name)) }

// saveRequest returns the name of a new file. It needs no atomic write, because no row names the file until it is whole.
func (s store) saveRequest(request *agentstream.Request) (name string, err error) {
	name = rand.Text() + ".json"
	data, err := json.Marshal(request, jsonx.Options)
	if err = errors.Join(err, os.MkdirAll(s.folder, 0o700)); err == nil {
		err = os.WriteFile(s.pathOf(name), data, 0o600)
	}
	if err != nil {
		s.removeRequest(name)
		return "", err
	}
	return name, nil
}

func (s store) loadRequest(name string) (*agentstream.Request, error) {
	data, err := os.ReadFile(s.pathOf(name))
	if err != nil {
		return nil, err
	}
	request := &agentstream.Request{}
	return request, json.Unmarshal(data, request, jsonx.Options)
}

func (s store) removeRequest(name string) {
	if err := os.Remove(s.pathOf(name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		s.log.Warn("a request that was saved for renewals can't be removed", "error", err)
	}
}

package credential

import (
	"os"
	"path/filepath"
	"sync"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/internal/jsonx"
)

// profileFile is where the engine records who is signed in. It lies beside the
// default configuration folder, or inside a custom one.
const profileFile = ".claude.json"

// profile identifies the account behind a sign-in. The tokens can't, because the engine refreshes them several times a day.
type profile struct {
	mu sync.Mutex // guards the fields below
	// read describes the file as it was last read. The file can be megabytes long, so it is read again only when it changes.
	read     os.FileInfo
	identity string
}

// account returns the ID of the account that is signed in to the engine's folder. All sign-ins that name no account share one ID.
func (p *profile) account(engineDir string) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	path := filepath.Join(engineDir, profileFile)
	info, err := os.Stat(path)
	if err != nil && filepath.Base(engineDir) == EngineDir {
		path = filepath.Join(filepath.Dir(engineDir), profileFile)
		info, err = os.Stat(path)
	}
	if err == nil && (p.read == nil || !info.ModTime().Equal(p.read.ModTime()) || info.Size() != p.read.Size()) {
		var file struct {
			Account struct {
				User         string `json:"accountUuid"`
				Organization string `json:"organizationUuid"`
			} `json:"oauthAccount"`
		}
		// An unreadable file doesn't mean that the account has changed.
		if data, err := os.ReadFile(path); err == nil && json.Unmarshal(data, &file, jsonx.Options) == nil {
			p.read, p.identity = info, file.Account.User+file.Account.Organization
		}
	}
	return accountID([]byte("sign-in " + p.identity))
}

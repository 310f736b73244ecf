package credential

import (
	"os"
	"path/filepath"
	"sync"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/internal/jsonx"
)

// profileFile is where the engine notes who is signed in: beside its default folder, or in any other.
const profileFile = ".claude.json"

// profile knows whose a sign-in is. The tokens can't say, since the engine renews them several times a day.
type profile struct {
	mu sync.Mutex // guards the fields below
	// read is the file as it was last read. It can have megabytes, so it is read again only when it changes.
	read     os.FileInfo
	identity string
}

// account returns the ID of the account that is signed in to the engine's folder. Sign-ins that name none share one.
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
		// A file that can't be read is no sign of another account.
		if data, err := os.ReadFile(path); err == nil && json.Unmarshal(data, &file, jsonx.Options) == nil {
			p.read, p.identity = info, file.Account.User+file.Account.Organization
		}
	}
	return accountID([]byte("sign-in " + p.identity))
}

package ostrov

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/go-json-experiment/json"
)

const (
	storeMarkerName     = ".request-state.json"
	workspaceMarkerName = ".ostrov-api-state.json"

	markerSchema = 1
	keyAlgorithm = "epoch-digest-v1"
	epochBytes   = 16
)

// store keeps the epoch from which request keys are derived in two identical marker files: one in dir, away from the agent, and
// one in the agent's folder. If either folder is lost or replaced, the other marker reveals it. Otherwise a new epoch would
// silently turn every earlier write into a new one. Both paths have their symbolic links resolved.
type store struct{ dir, workspace string }

type marker struct {
	Schema       int    `json:"schema"`
	KeyAlgorithm string `json:"keyAlgorithm"`
	Epoch        string `json:"epoch"`
	Directory    string `json:"directory"`
	Workspace    string `json:"workspace"`
	// LegacyDigests lists the writes for which dsh-tool-bridge generated random keys.
	LegacyDigests []string `json:"legacyDigests"`
}

func storeAt(dir, workspace string) store {
	return store{dir: resolve(dir), workspace: resolve(workspace)}
}

// likelyStore is like [storeAt], for use before any session has named its folder. It assumes
// the folder for which the store was prepared, or else the working folder.
func likelyStore(dir string) store {
	prepared, _ := readMarker(filepath.Join(resolve(dir), storeMarkerName))
	return storeAt(dir, prepared.Workspace)
}

func (s store) storeMarker() string     { return filepath.Join(s.dir, storeMarkerName) }
func (s store) workspaceMarker() string { return filepath.Join(s.workspace, workspaceMarkerName) }

func (s store) checkApart() error {
	if path, err := filepath.Rel(s.workspace, s.dir); err != nil || filepath.IsLocal(path) {
		return fmt.Errorf("the store %s must be outside the agent's folder, %s", s.dir, s.workspace)
	}
	return nil
}

// epoch returns the epoch if both markers are valid and identical.
func (s store) epoch() (string, error) {
	original, err := s.readOriginal()
	if err == nil {
		err = s.checkCopy(original)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("%w; run `subgate ostrov init %s %s`", err, s.dir, s.workspace)
	}
	return original.Epoch, err
}

// readOriginal returns the marker in the store's own folder.
func (s store) readOriginal() (marker, error) {
	original, err := readMarker(s.storeMarker())
	switch {
	case err != nil:
		return marker{}, err
	case len(original.LegacyDigests) > 0:
		return marker{}, fmt.Errorf("%s lists legacy digests, whose keys can't be replayed; settle any write that is in doubt, "+
			"move %s away, and prepare a new folder as requestKeyDir", s.storeMarker(), s.workspaceMarker())
	case storeAt(original.Directory, original.Workspace) != s:
		return marker{}, fmt.Errorf("%s was made for the store %s and the agent's folder %s, not for %s and %s",
			s.storeMarker(), original.Directory, original.Workspace, s.dir, s.workspace)
	}
	return original, nil
}

// checkCopy compares the marker in the agent's folder with the original.
func (s store) checkCopy(original marker) error {
	copied, err := readMarker(s.workspaceMarker())
	if err != nil {
		return err
	}
	if copied.Epoch != original.Epoch || copied.Directory != original.Directory || copied.Workspace != original.Workspace || len(copied.LegacyDigests) > 0 {
		return fmt.Errorf("%s differs from %s", s.workspaceMarker(), s.storeMarker())
	}
	return nil
}

func readMarker(path string) (marker, error) {
	text, err := readSmallFile(path)
	if err != nil {
		return marker{}, err
	}
	var m marker
	if err = json.Unmarshal([]byte(text), &m, json.RejectUnknownMembers(true)); err == nil {
		err = m.check()
	}
	if err != nil {
		return marker{}, fmt.Errorf("%s is damaged: %w", path, err)
	}
	return m, nil
}

func (m marker) check() error {
	epoch, err := hex.DecodeString(m.Epoch)
	switch {
	case m.Schema != markerSchema || m.KeyAlgorithm != keyAlgorithm:
		return fmt.Errorf("schema must be %d and keyAlgorithm %s", markerSchema, keyAlgorithm)
	case err != nil || len(epoch) != epochBytes:
		return fmt.Errorf("epoch must be %d hex digits", 2*epochBytes)
	case !filepath.IsAbs(m.Directory) || !filepath.IsAbs(m.Workspace):
		return errors.New("directory and workspace must be absolute paths")
	case m.LegacyDigests == nil:
		return errors.New("legacyDigests must be a list")
	}
	return nil
}

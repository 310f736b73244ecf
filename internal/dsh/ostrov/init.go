package ostrov

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Init prepares the store of request keys in keyDir for the agent whose folder is workspace, or restores that
// folder's marker from the store's copy. It overwrites nothing, and prints what it did.
func Init(keyDir, workspace string, out io.Writer) error {
	if keyDir == "" || workspace == "" {
		return errors.New("KEY_DIR and WORKSPACE can't be empty")
	}
	s := storeAt(keyDir, workspace)
	if info, err := os.Stat(s.workspace); err != nil {
		return fmt.Errorf("find the agent's folder: %w", err)
	} else if !info.IsDir() {
		return fmt.Errorf("the agent's folder, %s, is not a folder", s.workspace)
	}
	if err := s.checkApart(); err != nil {
		return err
	}
	done, err := s.complete()
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(out, "%s\n  requestKeyDir:  %s\n  agent's folder: %s\n", done, s.dir, s.workspace)
	return err
}

// complete writes the markers that are missing, and returns a description of what it did.
func (s store) complete() (string, error) {
	original, err := s.readOriginal()
	if errors.Is(err, fs.ErrNotExist) {
		return "Prepared the store of request keys.", s.create()
	}
	if err != nil {
		return "", err
	}
	err = s.checkCopy(original)
	if errors.Is(err, fs.ErrNotExist) {
		return "Restored the marker in the agent's folder from the store's.", original.write(s.workspaceMarker())
	}
	if err != nil {
		return "", fmt.Errorf("%w; if the store's marker is the right one, move the other away and run this again", err)
	}
	return "The store of request keys is already prepared.", nil
}

// create starts a new epoch. It writes the store's marker first, so that a second run can finish an interrupted one.
func (s store) create() error {
	if _, err := os.Lstat(s.workspaceMarker()); err == nil {
		return fmt.Errorf("%s shows that the agent had a store, but %s is missing; restore that from a backup or, "+
			"to give every write a new key, move the agent's marker away and run this again", s.workspaceMarker(), s.storeMarker())
	}
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	fresh := marker{
		Schema:       markerSchema,
		KeyAlgorithm: keyAlgorithm,
		Epoch:        hex.EncodeToString(randomBytes(epochBytes)),
		Directory:    s.dir,
		Workspace:    s.workspace,
	}
	if err := fresh.write(s.storeMarker()); err != nil {
		return err
	}
	return fresh.write(s.workspaceMarker())
}

func (m marker) write(path string) error {
	text, err := json.Marshal(m, jsontext.WithIndent("  "))
	if err == nil {
		err = createFile(path, append(text, '\n'))
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return nil
}

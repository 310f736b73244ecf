// Package fileio reads text as people save it, and writes files and folders safely.
package fileio

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// WriteIfChanged replaces a file atomically, and preserves its mode and any symbolic link to it. A new file gets the
// given mode regardless of the umask, and its folder must exist. A file that already has the right contents is not
// touched, because programs treat a new modification time as a signal to reload or restart.
func WriteIfChanged(path string, data []byte, mode fs.FileMode) (changed bool, err error) {
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, data) {
		return false, nil
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	err = renameio.WriteFile(path, data, mode, renameio.WithTempDir(filepath.Dir(path)), renameio.IgnoreUmask())
	return err == nil, err
}

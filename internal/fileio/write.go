// Package fileio reads text as people save it, and writes files and folders safely.
package fileio

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// WriteIfChanged replaces a file in one step, and keeps its mode and any link that leads to it.
// A new file gets mode, whatever the umask; its folder must exist. A file that is already
// right is left alone, since programs take its time as a sign to reload or restart.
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

// Package folder makes the folders that root creates and other users must enter.
package folder

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// Open is the mode of a folder that every user may list and enter.
const Open fs.FileMode = 0o755

// MakeOpen is [os.MkdirAll] with the mode [Open] whatever the umask. It leaves a folder that exists alone.
func MakeOpen(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := MakeOpen(filepath.Dir(dir)); err != nil {
		return err
	}
	// Another process may be making it too.
	if err := os.MkdirAll(dir, Open); err != nil {
		return err
	}
	return os.Chmod(dir, Open)
}

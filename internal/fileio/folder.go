package fileio

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// OpenFolderMode is the mode of a folder that every user may list and enter.
const OpenFolderMode fs.FileMode = 0o755

// MakeOpenFolder is like [os.MkdirAll] with the mode [OpenFolderMode],
// regardless of the umask. It doesn't change an existing folder.
func MakeOpenFolder(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := MakeOpenFolder(filepath.Dir(dir)); err != nil {
		return err
	}
	// Another process may be creating the folder at the same time.
	if err := os.MkdirAll(dir, OpenFolderMode); err != nil {
		return err
	}
	return os.Chmod(dir, OpenFolderMode)
}

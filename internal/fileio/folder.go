package fileio

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// OpenFolderMode is the mode of a folder that every user may list and enter.
const OpenFolderMode fs.FileMode = 0o755

// MakeOpenFolder is [os.MkdirAll] with the mode [OpenFolderMode] whatever the umask. It leaves a folder that exists alone.
func MakeOpenFolder(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := MakeOpenFolder(filepath.Dir(dir)); err != nil {
		return err
	}
	// Another process may be making it too.
	if err := os.MkdirAll(dir, OpenFolderMode); err != nil {
		return err
	}
	return os.Chmod(dir, OpenFolderMode)
}

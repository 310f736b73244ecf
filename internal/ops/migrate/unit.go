package migrate

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/subgate/subgate/internal/fileio"
)

// CheckUnit returns an error if the file at path is the Node gateway's unit, which would hide subgate's.
// It may grant rights that only its author can carry over, so we don't replace it.
func CheckUnit(path string) error {
	text, err := os.ReadFile(path)
	if err != nil || bytes.Contains(text, []byte("\nStandardInput=file:")) {
		return nil //nolint:nilerr // A file that root can't read hides nothing.
	}
	return fmt.Errorf("%s would hide subgate's unit. Move any rights that you added there to a drop-in, "+
		"then run `mv %[1]s %[1]s.old` and this command again; running gateways keep working meanwhile", path)
}

// OpenConfigDir lets every user enter a settings folder that the Node gateway kept to one group.
// Its files relied on that, so they are closed to other users first, except for the one at keepOpen.
func OpenConfigDir(dir, keepOpen string) error {
	const othersBits fs.FileMode = 0o007
	info, err := os.Stat(dir)
	if err != nil || info.Mode().Perm() == fileio.OpenFolderMode {
		return err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		info, err := entry.Info()
		if err == nil && info.Mode()&fs.ModeSymlink == 0 && path != keepOpen {
			err = os.Chmod(path, info.Mode()&^othersBits)
		}
		if err != nil {
			return err
		}
	}
	return os.Chmod(dir, fileio.OpenFolderMode)
}

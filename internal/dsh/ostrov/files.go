package ostrov

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/subgate/subgate/internal/fileio"
)

const maxFileBytes = 4 << 20

// readSmallFile reads a file without blocking on a pipe or exhausting memory, whatever was put at path.
func readSmallFile(path string) (string, error) { return fileio.ReadTextAtMost(path, maxFileBytes) }

// createFile creates a file atomically and durably, and fails if it already exists. It
// uses a hard link, because a rename would replace an existing file.
func createFile(path string, content []byte) error {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	temp, err := os.CreateTemp(dir.Name(), filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	defer os.Remove(temp.Name())
	_, err = temp.Write(content)
	if err := errors.Join(err, temp.Sync(), temp.Close()); err != nil {
		return err
	}
	if err := os.Link(temp.Name(), path); err != nil {
		return err
	}
	return dir.Sync()
}

// resolve makes path absolute, and resolves the symbolic links in the part of it that exists.
func resolve(path string) string {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(resolve(parent), filepath.Base(path))
	}
	return path
}

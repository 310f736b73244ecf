package reserve

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/internal/fileio"
)

const (
	// fileVersion 2 only adds fields to version 1.
	fileVersion = 2
	// maxFileBytes is far above the size of any plan's figures.
	maxFileBytes = 1 << 20
)

// planFile ties a plan to its credential, by a digest from which the credential can't be had.
type planFile struct {
	Credential string `json:"credential"`
	Plan
}

type versioned[T any] struct {
	Version int `json:"version"`
	State   T   `json:"state"`
}

// load reads a stored value. A file that is missing, or in a folder that we can't use, gives the zero value.
func load[T any](path string) (value T, err error) {
	text, err := fileio.ReadTextAtMost(path, maxFileBytes)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.ENOTDIR) {
		return value, nil
	} else if err != nil {
		return value, err
	}
	var file versioned[T]
	if err := json.Unmarshal([]byte(text), &file); err != nil {
		return value, fmt.Errorf("%s is damaged: %w", path, err)
	}
	if file.Version < 1 || file.Version > fileVersion {
		return value, fmt.Errorf("%s is of version %d, which this subgate doesn't know", path, file.Version)
	}
	return file.State, nil
}

func store[T any](path string, value T) error {
	data, err := json.Marshal(versioned[T]{fileVersion, value}, json.Deterministic(true))
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	_, err = fileio.WriteIfChanged(path, append(data, '\n'), 0o600)
	return err
}

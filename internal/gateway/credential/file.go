package credential

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/subgate/subgate/internal/fileio"
)

// maxFileBytes is far above the size of any token or key.
const maxFileBytes = 16 << 10

func readSecret(path string, held *os.File) (string, error) {
	file := held
	if !isOpenOn(held, path) {
		opened, err := os.Open(path)
		if errors.Is(err, fs.ErrPermission) && wasReplaced(held) {
			return "", fmt.Errorf("%s was replaced rather than rewritten in place, so the gateway must be restarted to see it", path)
		}
		if err != nil {
			return "", err
		}
		defer opened.Close()
		file = opened
	}
	data, err := io.ReadAll(io.NewSectionReader(file, 0, maxFileBytes+1))
	if err != nil {
		return "", err
	}
	if len(data) > maxFileBytes {
		return "", fmt.Errorf("%s is over %d bytes, which is too long for a secret", path, maxFileBytes)
	}
	secret, err := fileio.ParseSecret(data)
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return secret, nil
}

func isOpenOn(file *os.File, path string) bool {
	open, errOpen := file.Stat()
	named, errNamed := os.Stat(path)
	return errOpen == nil && errNamed == nil && os.SameFile(open, named)
}

func wasReplaced(held *os.File) bool {
	info, err := held.Stat()
	return err == nil && info.Mode().IsRegular()
}

// WriteSecret writes secret to the token file. If the file doesn't exist, it is created with access for its owner only.
//
// A gateway may hold the file open and would miss a rename, so the file is rewritten in place. It is padded
// with blank lines meanwhile, so that after each step a reader finds either the old secret or the new one. A
// read that coincides with the one write of the secret could still be torn.
func WriteSecret(path, secret string) (err error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()

	line := []byte(secret + "\n")
	oldSize, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	growth := len(line) - int(oldSize)
	if _, err := file.Write(blankLines(growth)); err != nil {
		return err
	}
	if _, err := file.WriteAt(append(line, blankLines(-growth)...), 0); err != nil {
		return err
	}
	if err := file.Truncate(int64(len(line))); err != nil {
		return err
	}
	return file.Sync()
}

func blankLines(n int) []byte { return bytes.Repeat([]byte{'\n'}, max(n, 0)) }

package fileio

import (
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"syscall"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// assignment matches a line of an environment file, but not the padding at the end of base64 text.
var assignment = regexp.MustCompile(`^[A-Z][A-Z0-9_]*=[^=]`)

// DecodeText returns the text of a file, which is UTF-8 unless a byte order mark says otherwise.
func DecodeText(data []byte) (string, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return string(text), err
}

// NewTextReader returns a reader that decodes r as [DecodeText] does.
func NewTextReader(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

// ReadText reads the file at path, and decodes it as [DecodeText] does.
func ReadText(path string) (string, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	return DecodeText(data)
}

// ReadTextAtMost is like [ReadText], for a path that another user may control. It doesn't
// block on a pipe, and it refuses a file of more than limit bytes.
func ReadTextAtMost(path string, limit int64) (string, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return "", err
	}
	defer file.Close()
	switch info, err := file.Stat(); {
	case err != nil:
		return "", err
	case !info.Mode().IsRegular():
		return "", fmt.Errorf("%s is not a regular file", path)
	case info.Size() > limit:
		return "", fmt.Errorf("%s has %d bytes, and may have %d", path, info.Size(), limit)
	}
	text, err := io.ReadAll(NewTextReader(io.LimitReader(file, limit)))
	return string(text), err
}

// ParseSecret returns the one word that a token or key file holds.
// Its errors never quote the file.
func ParseSecret(data []byte) (string, error) {
	text, err := DecodeText(data)
	if err != nil {
		return "", err
	}
	words := strings.Fields(text)
	switch {
	case len(words) == 0:
		return "", errors.New("it is empty")
	case len(words) > 1:
		return "", fmt.Errorf("it holds %d words; it must hold the secret alone, on one line", len(words))
	case strings.ContainsAny(words[0], `"'`):
		return "", errors.New("it holds quotation marks; it must hold the secret alone")
	case assignment.MatchString(words[0]):
		return "", errors.New("it starts with NAME=; it must hold the secret alone")
	case strings.ContainsFunc(words[0], func(r rune) bool { return r < '!' || r > '~' }):
		return "", errors.New("it holds a character that is not printable ASCII")
	}
	return words[0], nil
}

// ReadSecret reads the file at path, and parses it as [ParseSecret] does.
func ReadSecret(path string) (string, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	secret, err := ParseSecret(data)
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return secret, nil
}

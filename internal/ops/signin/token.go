// Package signin gives a gateway its credential: a token in a file, or the engine's own sign-in.
package signin

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/subgate/subgate/internal/fileio"
	"github.com/subgate/subgate/internal/gateway/credential"
)

const (
	// maxInputBytes is far above the size of any token or key.
	maxInputBytes = 4 << 10
	// pasteGapTenths is the silence, in tenths of a second, that ends a paste.
	pasteGapTenths = 5
)

// SetToken reads a token or an API key from in, with no echo if that is a terminal, and puts it in the file at path.
// Bad input leaves the file as it was.
func SetToken(ctx context.Context, path string, in *os.File, out io.Writer) error {
	if err := checkWritable(path); err != nil {
		return fmt.Errorf("%w; use sudo, or name a file of your own with --file or GATEWAY_TOKEN_FILE", err)
	}
	input, err := readWithoutEcho(ctx, in, out)
	if err != nil {
		return fmt.Errorf("read the token: %w", err)
	}
	if len(input) > maxInputBytes {
		return fmt.Errorf("the input is over %d bytes, which no token is; %s is unchanged", maxInputBytes, path)
	}
	secret, err := fileio.ParseSecret(input)
	if err != nil {
		return fmt.Errorf("the input is not a token: %w; %s is unchanged", err, path)
	}
	if err := fileio.MakeOpenFolder(filepath.Dir(path)); err != nil {
		return err
	}
	if err := credential.WriteSecret(path, secret); err != nil {
		return err
	}
	fmt.Fprintf(out, "Wrote %s.\n", path)
	// The mode is left alone, since a gateway under the old unit depends on it.
	if info, err := os.Stat(path); err == nil && info.Mode()&0o044 != 0 {
		fmt.Fprintf(out, "Its mode, %04o, lets others read it; `subgate doctor` says how to close it.\n", info.Mode().Perm())
	}
	return nil
}

// checkWritable lets the command fail before it asks for a secret that it couldn't store.
func checkWritable(path string) error {
	for at := path; ; at = filepath.Dir(at) {
		err := unix.Access(at, unix.W_OK)
		if err == nil {
			return nil
		}
		if !errors.Is(err, fs.ErrNotExist) || at == filepath.Dir(at) {
			return &fs.PathError{Op: "write", Path: path, Err: err}
		}
	}
}

func readWithoutEcho(ctx context.Context, in *os.File, out io.Writer) ([]byte, error) {
	limited := io.LimitReader(in, maxInputBytes+1)
	read := func() ([]byte, error) { return io.ReadAll(limited) }
	fd := int(in.Fd())
	if usual, err := unix.IoctlGetTermios(fd, unix.TCGETS); err == nil {
		silent := *usual
		silent.Lflag = silent.Lflag&^unix.ECHO | unix.ICANON
		if err := unix.IoctlSetTermios(fd, unix.TCSETS, &silent); err != nil {
			return nil, err
		}
		// This also discards unread input, which the shell would otherwise run as a command.
		defer unix.IoctlSetTermios(fd, unix.TCSETSF, usual) //nolint:errcheck // The terminal may be gone.
		defer fmt.Fprintln(out)
		fmt.Fprint(out, "Token or API key (not shown): ")
		read = func() ([]byte, error) { return readPaste(limited, fd, silent) }
	}

	input, err := fileio.ReadInterruptibly(ctx, read)
	return input, cmp.Or(context.Cause(ctx), err)
}

// readPaste reads a line from the terminal fd, which is in mode, and then all that follows at once.
// A pasted token may have a line break inside, and its first line must not pass for the whole.
func readPaste(terminal io.Reader, fd int, mode unix.Termios) ([]byte, error) {
	input := bufio.NewReader(terminal)
	line, err := input.ReadBytes('\n')
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	// From here on, a read returns whatever has arrived, and a short silence ends the input.
	mode.Lflag &^= unix.ICANON
	mode.Cc[unix.VMIN], mode.Cc[unix.VTIME] = 0, pasteGapTenths
	if err := unix.IoctlSetTermios(fd, unix.TCSETS, &mode); err != nil {
		return nil, err
	}
	rest, err := io.ReadAll(input)
	return append(line, rest...), err
}

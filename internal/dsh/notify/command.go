package notify

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/subgate/subgate/internal/printable"
)

const (
	commandTimeout = 30 * time.Second
	// maxAlertRunes keeps an alert well within what the kernel takes as one argument.
	maxAlertRunes = 4000
)

// Send runs an alert command once, with text under the agent's name as its one argument, and waits for it.
func Send(command, text string) error {
	ctx, cancel := context.WithTimeoutCause(context.Background(), commandTimeout, fmt.Errorf("it did not end within %s", commandTimeout))
	defer cancel()
	// The prefix also keeps the argument from being taken for an option.
	text = "subgate: " + agent() + ": " + printable.Cut(strings.ReplaceAll(text, "\x00", ""), maxAlertRunes)
	cmd := exec.CommandContext(ctx, command, text)
	cmd.Stderr = os.Stderr
	// A script that runs out of time takes its children with it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	switch err := cmd.Run(); {
	case err != nil && ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, fs.ErrNotExist) || errors.Is(err, exec.ErrNotFound) || errors.Is(err, syscall.ENOEXEC):
		return fmt.Errorf("%w; it must be one program with no arguments, and a script must start with #!, with no byte order mark, and have Unix line ends", err)
	default:
		return err
	}
}

// Check reports what would keep this process's notices and alerts from their owner. It writes and sends nothing.
func Check(options Options) error {
	var faults []error
	if err := checkFolder(options.Folder()); err != nil {
		faults = append(faults, fmt.Errorf("notices can't be written to %s: %w", options.Folder(), err))
	}
	if options.Command != "" {
		if _, err := exec.LookPath(options.Command); err != nil {
			faults = append(faults, fmt.Errorf("the alert command can't be run: %w", err))
		}
	}
	return errors.Join(faults...)
}

// checkFolder checks that a folder can be written or, if it is missing, made.
func checkFolder(path string) error {
	switch info, err := os.Stat(path); {
	case errors.Is(err, fs.ErrNotExist) && filepath.Dir(path) != path:
		return checkFolder(filepath.Dir(path))
	case err != nil:
		return err
	case !info.IsDir():
		return fmt.Errorf("%s is not a folder", path)
	}
	if err := unix.Access(path, unix.W_OK|unix.X_OK); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

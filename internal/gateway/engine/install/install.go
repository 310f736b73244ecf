// Package install locates the pinned engine, and downloads it with the npm client.
// The engine belongs to the vendor, so subgate can't ship it.
package install

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
)

const (
	// PackageVersion is the pinned version of the vendor's npm package.
	PackageVersion = "0.3.358"
	// EngineVersion is the version of the engine in that package.
	EngineVersion = "2.1.358"

	// systemDir holds the copy that root installs, which every user can run.
	systemDir = "/usr/local/lib/subgate"
)

// pin identifies an npm package by its name and the base64 SHA-512 digest of its tarball.
type pin struct{ name, digest string }

var pins = map[string]pin{
	"amd64": {"@anthropic-ai/claude-agent-sdk-linux-x64", "bZfCx2UTYBeCTNt/gPRSK+GnlHvqzbtgl0JYMsrWOh5cV71doO4Gg/cC4Qzf3cv+Jzj7Hjg5H4IG/3juMfnGXA=="},
	"arm64": {"@anthropic-ai/claude-agent-sdk-linux-arm64", "QsDHgSqk7X3BJf5Vuk3qsPPb1LrvL2U3efaSw3fhiFeIB+XZLW+UbVLf3Yn1NiYLw9IAKuDnAtAKi0VjtBqb/g=="},
}

// Path returns where the pinned engine is installed, or else where [Ensure] would install it.
// Root's copy takes precedence over the user's own. PATH is never searched.
func Path() (path string, installed bool, err error) {
	path = enginePath(systemDir)
	if isFile(path) || os.Geteuid() == 0 {
		return path, isFile(path), nil
	}
	data := os.Getenv("XDG_DATA_HOME")
	if data == "" {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", false, fmt.Errorf("find a folder for the engine: %w", err)
		}
		data = filepath.Join(home, ".local", "share")
	}
	path = enginePath(filepath.Join(data, "subgate"))
	return path, isFile(path), nil
}

// Ensure installs the pinned engine if it is missing, and returns its path.
// It reports each step to progress, a line at a time.
func Ensure(ctx context.Context, progress io.Writer) (string, error) {
	path, installed, err := Path()
	if err != nil || installed {
		return path, err
	}
	pinned, ok := pins[runtime.GOARCH]
	if !ok {
		return "", errors.New("the engine exists only for amd64 and arm64")
	}
	if err := pinned.install(ctx, path, progress); err != nil {
		return "", fmt.Errorf("install the engine: %w", err)
	}
	return path, nil
}

// Resolve returns the configured engine's path if there is one, and otherwise calls [Ensure].
func Resolve(ctx context.Context, configured string, progress io.Writer) (string, error) {
	if configured != "" {
		return filepath.Abs(configured)
	}
	return Ensure(ctx, progress)
}

func enginePath(dir string) string {
	return filepath.Join(dir, "engine-"+PackageVersion, "claude")
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

package install

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha512"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"

	"github.com/subgate/subgate/internal/fileio"
	"github.com/subgate/subgate/internal/gateway/engine/withheld"
)

const (
	progressInterval = 3 * time.Second
	lockInterval     = 100 * time.Millisecond
	member           = "package/claude"
)

// install downloads the engine and moves it to path atomically, so that it is either complete or absent.
func (p pin) install(ctx context.Context, path string, progress io.Writer) error {
	dir := filepath.Dir(path)
	if err := fileio.MakeOpenFolder(dir); err != nil {
		return err
	}
	lock := flock.New(filepath.Join(dir, ".lock"))
	if _, err := lock.TryLockContext(ctx, lockInterval); err != nil {
		return err
	}
	defer lock.Close()
	if isFile(path) {
		return nil
	}

	// The folder's name is fixed, so that the next attempt removes what a killed one left behind.
	work := filepath.Join(dir, "download")
	if err := errors.Join(os.RemoveAll(work), os.Mkdir(work, 0o700)); err != nil {
		return err
	}
	defer os.RemoveAll(work)

	tarball, err := p.download(ctx, work, progress)
	if err != nil {
		return err
	}
	defer tarball.Close()
	fmt.Fprintln(progress, "Checking the digest and unpacking")
	if err := p.verify(tarball); err != nil {
		return err
	}
	if err := unpack(tarball, work, path); err != nil {
		return err
	}
	fmt.Fprintln(progress, "Installed", path)
	return nil
}

func (p pin) download(ctx context.Context, work string, progress io.Writer) (*os.File, error) {
	spec := p.name + "@" + PackageVersion
	var stdout, stderr bytes.Buffer
	npm := exec.CommandContext(ctx, "npm", "pack", "--ignore-scripts", "--loglevel=error", "--json=false", spec)
	npm.Dir, npm.Stdout, npm.Stderr = work, &stdout, &stderr
	npm.Env = withheld.Remove(os.Environ())
	if err := npm.Start(); err != nil {
		return nil, fmt.Errorf("it is downloaded with the npm client, so install npm (Debian: apt install npm): %w", err)
	}

	fmt.Fprintf(progress, "Downloading %s with npm (about 170 MB)\n", spec)
	exited := make(chan error, 1)
	go func() { exited <- npm.Wait() }()
	for started := time.Now(); ; {
		select {
		case <-time.After(progressInterval):
			fmt.Fprintf(progress, "  still downloading, %.0f s\n", time.Since(started).Seconds())
		case err := <-exited:
			if err != nil {
				return nil, fmt.Errorf("npm pack %s: %w\n%s", spec, err, bytes.TrimSpace(stderr.Bytes()))
			}
			return os.Open(filepath.Join(work, strings.TrimSpace(stdout.String())))
		}
	}
}

func (p pin) verify(tarball io.ReadSeeker) error {
	hash := sha512.New()
	if _, err := io.Copy(hash, tarball); err != nil {
		return err
	}
	if got := base64.StdEncoding.EncodeToString(hash.Sum(nil)); got != p.digest {
		return fmt.Errorf("npm delivered a package whose digest is sha512-%s, not the pinned sha512-%s", got, p.digest)
	}
	_, err := tarball.Seek(0, io.SeekStart)
	return err
}

func unpack(tarball io.Reader, work, path string) error {
	unzipped, err := gzip.NewReader(tarball)
	if err != nil {
		return err
	}
	archive := tar.NewReader(unzipped)
	for {
		header, err := archive.Next()
		if err != nil {
			return fmt.Errorf("find %s in the package: %w", member, err)
		}
		if header.Name == member {
			break
		}
	}
	pending, err := renameio.NewPendingFile(path, renameio.WithTempDir(work), renameio.WithStaticPermissions(0o755))
	if err != nil {
		return err
	}
	defer pending.Cleanup() //nolint:errcheck // The work folder is removed in any case.
	if _, err := io.Copy(pending, archive); err != nil {
		return err
	}
	return pending.CloseAtomicallyReplace()
}

package install

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha512"
	"encoding/base64"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// standIn puts on PATH an npm that runs script, with a small package at $PACKAGE, and returns the package's pin.
// The real npm and the real package are exercised by `make setup`.
func standIn(t *testing.T, script string) pin {
	var tarball bytes.Buffer
	zipped := gzip.NewWriter(&tarball)
	archive := tar.NewWriter(zipped)
	err := archive.WriteHeader(&tar.Header{Name: member, Size: 6})
	_, errWrite := archive.Write([]byte("engine"))
	dir := t.TempDir()
	if err := errors.Join(err, errWrite, archive.Close(), zipped.Close(),
		os.WriteFile(filepath.Join(dir, "package"), tarball.Bytes(), 0o600),
		os.WriteFile(filepath.Join(dir, "npm"), []byte("#!/bin/sh\n"+script), 0o700)); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", dir+":/usr/bin:/bin")
	t.Setenv("PACKAGE", filepath.Join(dir, "package"))
	digest := sha512.Sum512(tarball.Bytes())
	return pin{name: "made-up", digest: base64.StdEncoding.EncodeToString(digest[:])}
}

func TestInstallIsWholeAndOpenToAllWhateverTheUmask(t *testing.T) {
	pinned := standIn(t, `echo >>"$PACKAGE.runs"; cp "$PACKAGE" p.tgz; echo p.tgz`)
	root := t.TempDir()
	defer syscall.Umask(syscall.Umask(0o077))
	path := enginePath(filepath.Join(root, "lib"))

	var installs sync.WaitGroup
	for range 3 {
		installs.Go(func() {
			if err := pinned.install(t.Context(), path, &bytes.Buffer{}); err != nil {
				t.Error(err)
			}
		})
	}
	installs.Wait()

	content, _ := os.ReadFile(path)
	runs, _ := os.ReadFile(os.Getenv("PACKAGE") + ".runs")
	beside, _ := filepath.Glob(filepath.Dir(path) + "/[^.]*")
	if string(content) != "engine" || len(runs) != 1 || len(beside) != 1 {
		t.Errorf("got %q among %v, from %d downloads", content, beside, len(runs))
	}
	for ; path != root; path = filepath.Dir(path) {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o755 {
			t.Errorf("%s: %v, %v", path, info.Mode(), err)
		}
	}
}

func TestAFailedInstallLeavesNothing(t *testing.T) {
	for script, want := range map[string]string{
		`echo "npm error 404" >&2; exit 1`:         "npm error 404",
		`head -c 40 "$PACKAGE" >p.tgz; echo p.tgz`: "not the pinned",
	} {
		path := enginePath(t.TempDir())
		err := standIn(t, script).install(t.Context(), path, &bytes.Buffer{})
		if left, _ := filepath.Glob(filepath.Dir(path) + "/[^.]*"); err == nil || !strings.Contains(err.Error(), want) || len(left) > 0 {
			t.Errorf("got %v and the files %v, want %q and none", err, left, want)
		}
	}
}

func TestNpmInheritsNoSecretOfOurs(t *testing.T) {
	for _, name := range []string{"gateway_mcp", "GATEWAY_MCP", "ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN"} {
		t.Setenv(name, "made-up "+name)
	}
	t.Setenv("npm_config_loglevel", "made-up level")
	err := standIn(t, `env | grep made-up >&2; exit 1`).install(t.Context(), enginePath(t.TempDir()), &bytes.Buffer{})
	if err == nil || strings.Count(err.Error(), "=made-up") != 1 || !strings.Contains(err.Error(), "made-up level") {
		t.Errorf("got %v, want only npm's own variable", err)
	}
}

func TestWithoutNpmTheErrorSaysWhatToInstall(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	if err := (pin{}).install(t.Context(), enginePath(t.TempDir()), &bytes.Buffer{}); err == nil || !strings.Contains(err.Error(), "install npm") {
		t.Errorf("got %v", err)
	}
}

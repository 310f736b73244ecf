package ostrov_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/subgate/subgate/internal/dsh/ostrov"
	"github.com/subgate/subgate/internal/rig/testbed"
)

func TestInit(t *testing.T) {
	s := newSite(t, t.TempDir())
	link := filepath.Join(t.TempDir(), "link")
	testbed.Must(t, os.Symlink(s.workspace, link))
	t.Chdir(filepath.Dir(s.keyDir))
	run := func(want string) {
		t.Helper()
		var out strings.Builder
		testbed.Must(t, ostrov.Init("keys/", link, &out))
		wantText(t, out.String(), want, s.keyDir, s.workspace)
	}

	run("Prepared")
	original := readFile(t, s.storeMarker())
	var got map[string]any
	testbed.Must(t, json.Unmarshal([]byte(original), &got))
	want := map[string]any{
		"schema": 1.0, "keyAlgorithm": "epoch-digest-v1", "epoch": regexp.MustCompile(`[0-9a-f]{32}`).FindString(s.epoch(t)),
		"directory": s.keyDir, "workspace": s.workspace, "legacyDigests": []any{},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("the marker (-want +got):\n%s", diff)
	}

	run("already prepared")
	testbed.Must(t, os.Remove(s.workspaceMarker()))
	run("Restored")
	if diff := cmp.Diff(map[string]string{s.storeMarker(): original, s.workspaceMarker(): original}, s.files(t)); diff != "" {
		t.Errorf("the files (-want +got):\n%s", diff)
	}
}

func TestInitRefusesBadFolders(t *testing.T) {
	s := newSite(t, t.TempDir())
	for _, test := range []struct{ keyDir, workspace, want string }{
		{s.workspace + "/keys", s.workspace, "must be outside"},
		{s.workspace, s.workspace, "must be outside"},
		{s.keyDir, s.workspace + "/mistyped", "no such file"},
		{s.keyDir, s.keyFile, "is not a folder"},
		{s.keyFile, s.workspace, "not a directory"},
		{"", s.workspace, "can't be empty"},
	} {
		wantText(t, fmt.Sprint(ostrov.Init(test.keyDir, test.workspace, io.Discard)), test.want)
	}
	if files := s.files(t); len(files) > 0 {
		t.Errorf("init left %v", files)
	}
}

func TestRacingInitsAgreeOnOneEpoch(t *testing.T) {
	s := newSite(t, t.TempDir())
	var inits sync.WaitGroup
	for range 8 {
		inits.Go(func() { _ = s.init() }) // The losers fail.
	}
	inits.Wait()
	if files := s.files(t); len(files) != 2 || files[s.storeMarker()] != files[s.workspaceMarker()] {
		t.Errorf("want two equal markers, got %v", files)
	}
}

func TestAnUnsoundStoreStopsWritesAlone(t *testing.T) {
	edit := func(pattern, with string, paths ...string) (err error) {
		for _, path := range paths {
			edited := regexp.MustCompile(pattern).ReplaceAllString(readFile(t, path), with)
			err = errors.Join(err, os.WriteFile(path, []byte(edited), 0o600))
		}
		return err
	}
	editBoth := func(pattern, with string) func(*fixture) error {
		return func(f *fixture) error { return edit(pattern, with, f.storeMarker(), f.workspaceMarker()) }
	}
	for name, test := range map[string]struct {
		damage func(*fixture) error
		logged string
		// initError is empty if init repairs the damage.
		initError string
	}{
		"never prepared": {func(f *fixture) error {
			return errors.Join(os.RemoveAll(f.keyDir), os.Remove(f.workspaceMarker()))
		}, "run `subgate ostrov init", ""},
		"copy lost":  {func(f *fixture) error { return os.Remove(f.workspaceMarker()) }, "run `subgate ostrov init", ""},
		"store lost": {func(f *fixture) error { return os.RemoveAll(f.keyDir) }, "no such file", "restore that from a backup"},
		"epochs differ": {func(f *fixture) error {
			return edit(`"[0-9a-f]{32}"`, `"`+strings.Repeat("0", 32)+`"`, f.workspaceMarker())
		}, "differs", "differs"},
		"copy is empty": {func(f *fixture) error { return os.Truncate(f.workspaceMarker(), 0) }, "is damaged", "is damaged"},
		"copy is a pipe": {func(f *fixture) error {
			return errors.Join(os.Remove(f.workspaceMarker()), syscall.Mkfifo(f.workspaceMarker(), 0o600))
		}, "regular file", "regular file"},
		"copied to another agent": {func(f *fixture) error {
			copied := readFile(t, f.workspaceMarker())
			f.workspace = t.TempDir()
			f.caller.Session.Cwd = f.workspace
			return os.WriteFile(f.workspaceMarker(), []byte(copied), 0o600)
		}, "was made for", "was made for"},
		"legacy digests":  {editBoth(`\[\]`, `["`+strings.Repeat("a", 64)+`"]`), "legacy digests", "a new folder"},
		"no list":         {editBoth(`\[\]`, `null`), "legacyDigests", "legacyDigests"},
		"short epoch":     {editBoth(`[0-9a-f]{32}`, "abcd"), "32 hex digits", "32 hex digits"},
		"later schema":    {editBoth(`"schema": 1`, `"schema": 2`), "schema must be 1", "schema must be 1"},
		"other algorithm": {editBoth(`digest-v1`, `digest-v2`), "keyAlgorithm", "keyAlgorithm"},
		"unknown field":   {editBoth(`^\{`, `{"salt":1,`), "salt", "salt"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			testbed.Must(t, test.damage(f))
			damaged := f.files(t)
			wantText(t, f.call(t.Context(), createCall), recovery)
			wantText(t, f.log.String(), test.logged)
			f.wantRequests(t, 0)
			wantText(t, f.call(t.Context(), quoteCall(`{}`)), ok)

			if test.initError != "" {
				wantText(t, fmt.Sprint(f.init()), test.initError)
			}
			if diff := cmp.Diff(damaged, f.files(t)); diff != "" {
				t.Errorf("the files changed:\n%s", diff)
			}
			if test.initError == "" {
				testbed.Must(t, f.init())
				wantText(t, f.call(t.Context(), createCall), ok)
			}
		})
	}
}

func TestMarkersAsAnEditorSavesThemGiveTheSameKey(t *testing.T) {
	f := newFixture(t)
	f.call(t.Context(), createCall)
	key := f.last().RequestKey
	writeFile(t, f.storeMarker(), "\ufeff"+strings.ReplaceAll(readFile(t, f.storeMarker()), "\n", "\r\n\r\n"))
	writeFile(t, f.workspaceMarker(), fmt.Sprintf(`{"workspace":%q,"schema":1,"legacyDigests":[],"keyAlgorithm":"epoch-digest-v1","epoch":%q,"directory":%q}`,
		f.workspace, regexp.MustCompile(`[0-9a-f]{32}`).FindString(readFile(t, f.workspaceMarker())), f.keyDir))
	wantText(t, f.call(t.Context(), createCall), ok)
	if got := f.last().RequestKey; got != key {
		t.Errorf("the key changed from %s to %s", key, got)
	}
}

// files returns the content of the regular files in both folders.
func (s *site) files(t *testing.T) map[string]string {
	files := map[string]string{}
	for _, dir := range []string{s.keyDir, s.workspace} {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if path := filepath.Join(dir, entry.Name()); entry.Type().IsRegular() {
				files[path] = readFile(t, path)
			}
		}
	}
	return files
}

package fileio

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

func TestWriteIfChanged(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o077))
	path, link := filepath.Join(t.TempDir(), "file"), filepath.Join(t.TempDir(), "link")
	if err := os.Symlink(path, link); err != nil {
		t.Fatal(err)
	}
	for _, step := range []struct {
		name, through, text string
		mode                fs.FileMode
		changed             bool
	}{
		{"a new file", path, "a", 0o644, true},
		{"the same text", path, "a", 0o600, false},
		{"other text, through a link", link, "b", 0o600, true},
	} {
		changed, err := WriteIfChanged(step.through, []byte(step.text), step.mode)
		if err != nil || changed != step.changed {
			t.Fatalf("%s: changed = %t, %v; want %t", step.name, changed, err, step.changed)
		}
		text, _ := os.ReadFile(path)
		info, _ := os.Stat(path)
		if string(text) != step.text || info.Mode() != 0o644 {
			t.Errorf("%s: the file holds %q with mode %v, want %q with its first mode", step.name, text, info.Mode(), step.text)
		}
	}
}

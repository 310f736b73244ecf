package main

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/subgate/subgate/internal/ops/fileperm"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

func TestRootActsAsTheOwnerOfADSHHome(t *testing.T) {
	testbed.NeedRoot(t)
	g := testbed.Prepare(t, trial.Options{})
	asRoot := func(home string, args ...string) {
		t.Helper()
		if printed, err := inHome(t, home, nil, args...); err != nil {
			t.Fatalf("subgate %v: %v\n%s", args, err, printed)
		}
	}
	wantTheirs := func(path string) {
		t.Helper()
		info, err := os.Stat(path)
		testbed.Must(t, err)
		testbed.Equal(t, "the owner of "+path, fileperm.Owner(info), g.UID)
	}
	testbed.Must(t, g.WriteFile("alert", fmt.Sprintf("#!/bin/sh\ntouch %s/ran-$$\n", g.Home)))
	testbed.Must(t, os.Chmod(g.Path("alert"), 0o755))

	// The user's link leads to a folder of root's in which anyone may write, as in /tmp.
	testbed.Must(t, os.Mkdir(g.Path("roots"), 0o755))
	testbed.Must(t, os.Chmod(g.Path("roots"), 0o777))
	testbed.Must(t, os.Symlink("roots", g.Path("linked")))
	testbed.Must(t, os.Lchown(g.Path("linked"), g.UID, g.UID))
	testbed.Must(t, g.Mkdir("made"))

	homes := []string{g.Path("made"), g.Path("yet/to/be/made"), g.Path("linked")}
	for _, home := range homes {
		asRoot(home, "dsh", "install", "--profile", "web", "--alert-command", g.Path("alert"))
		wantTheirs(filepath.Join(home, "profiles"))
		asRoot(home, "alert", "test")
	}
	marks, _ := filepath.Glob(g.Path("ran-*"))
	testbed.Equal(t, "the alerts sent", len(marks), len(homes))
	for _, mark := range marks {
		wantTheirs(mark)
	}
}

package dshtest

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
)

// buildBinary builds subgate once, at a path of this checkout's own, where go build finds it up to date.
var buildBinary = sync.OnceValues(func() (string, error) {
	_, source, _, _ := runtime.Caller(0)
	binary := filepath.Join(Dir(), "builds", fmt.Sprintf("%.6x", sha256.Sum256([]byte(source))), "subgate")
	build := exec.Command("go", "build", "-buildvcs=false", "-o", binary, "github.com/subgate/subgate/cmd/subgate")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if printed, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build subgate: %w\n%s", err, printed)
	}
	return binary, nil
})

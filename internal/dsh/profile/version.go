package profile

import (
	"fmt"
	"path/filepath"

	"github.com/tailscale/hujson"
)

const packageDSH = "@deepseek-ai/dsh"

// DSHVersion returns the version of the DSH whose executable or main script is at program.
func DSHVersion(program string) (string, error) {
	script, err := filepath.EvalSymlinks(program)
	if err != nil {
		return "", err
	}
	// The script is in the package's lib. pnpm's executable is no link to it, but lies beside the package.
	for _, folder := range []string{"..", "../" + packageDSH} {
		m, err := readManifest(filepath.Join(filepath.Dir(script), folder, manifestFile))
		if err == nil && at[hujson.Literal](m, "/name").String() == packageDSH {
			return at[hujson.Literal](m, "/version").String(), nil
		}
	}
	return "", fmt.Errorf("%s is in no package %s", script, packageDSH)
}

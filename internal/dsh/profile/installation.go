package profile

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
)

const (
	// dshScope starts the name of each of DSH's own packages.
	dshScope   = "@deepseek-ai/"
	packageDSH = dshScope + "dsh"
)

// DSHVersion returns the version of the DSH whose executable or main script is at program.
func DSHVersion(program string) (string, error) {
	_, m, err := findPackage(program)
	if err != nil {
		return "", err
	}
	return m.text("/version"), nil
}

// findPackage returns the folder and the manifest of the DSH to which program belongs.
func findPackage(program string) (dir string, m *manifest, err error) {
	script, err := filepath.EvalSymlinks(program)
	if err != nil {
		return "", nil, err
	}
	// The script is in the package's folder lib. pnpm's executable isn't a link to the script, but lies beside the package.
	for _, folder := range []string{"..", "../" + packageDSH} {
		dir, _ = filepath.EvalSymlinks(filepath.Join(filepath.Dir(script), folder))
		if m, err := readManifest(filepath.Join(dir, manifestFile)); dir != "" && err == nil && m.text("/name") == packageDSH {
			return dir, m, nil
		}
	}
	return "", nil, fmt.Errorf("%s is in no package %s", script, packageDSH)
}

// packageFolders returns the folders in whose node_modules DSH looks for a bundle, in its order: those
// of the dsh on PATH, and then the profile's. Early versions also link their own bundles into the home.
func (p *profile) packageFolders() (folders []string) {
	if program, err := exec.LookPath("dsh"); err == nil {
		for dir, _, _ := findPackage(program); len(dir) > len("/"); dir = filepath.Dir(dir) {
			folders = append(folders, dir)
		}
	}
	return append(folders, p.dir, filepath.Dir(p.dir))
}

// templateBundles returns the bundles with which DSH starts a profile of that name.
func templateBundles(name string) []string {
	const base = packageDSH + "-base"
	switch name {
	case "web", "acp", "sdk":
		return []string{base, packageDSH + "-" + name + "-app"}
	case "headless":
		return []string{base, packageDSH + "-headless"}
	case "sdk-minimal":
		return []string{packageDSH + "-sdk-minimal"}
	}
	return []string{base}
}

func isDSHs(packageName string) bool { return strings.HasPrefix(packageName, dshScope) }

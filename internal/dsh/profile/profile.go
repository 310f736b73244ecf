// Package profile installs subgate's plugin into a DSH profile, inspects it and removes it.
//
// The plugin is a bundle in the profile's folder "subgate", which subgate may rewrite freely. The row's config goes in the
// profile's own patch file, where its owner can edit it.
package profile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/internal/fileio"
	"github.com/subgate/subgate/internal/jsonx"
)

const (
	packageName  = "subgate"
	pluginFolder = "subgate"
	manifestFile = "package.json"
	patchFile    = "cordis.patch.yml"
	recordFile   = "installed.json"
)

// profile holds a profile's files in memory, with any edits that are not yet saved.
type profile struct {
	home, name, dir string
	// isNew is true if the profile doesn't exist, and manifest is what DSH would give it.
	isNew     bool
	manifest  *manifest
	patch     *patch
	homePatch *patch
	record    record
}

// record is what an install leaves for the plugin, and for the next install or removal.
type record struct {
	Binary  string `json:"binary"`
	Version string `json:"version"`
	Digest  string `json:"digest"`
	// Added holds the text of each entry added to the profile's patch, by the entry's id.
	Added map[string]string `json:"added"`
}

func open(home, name string) (p *profile, err error) {
	if name == "" || name == "." || name == ".." || name == "node_modules" || strings.ContainsAny(name, `/\`) {
		return nil, fmt.Errorf("%q can't be the name of a DSH profile", name)
	}
	p = &profile{home: home, name: name, dir: filepath.Join(home, "profiles", name), record: record{Added: map[string]string{}}}
	p.manifest, err = readManifest(p.path(manifestFile))
	if p.isNew = errors.Is(err, fs.ErrNotExist); p.isNew {
		p.manifest, err = parseManifest(manifestFile, newManifest(name))
	}
	if err != nil {
		return nil, err
	}
	if len(p.manifest.bundles()) == 0 {
		return nil, fmt.Errorf("%s lists no dsh.profile.bundles, so it is not a DSH profile", p.path(manifestFile))
	}
	if p.patch, err = readPatch(p.path(patchFile)); err != nil {
		return nil, err
	}
	if p.homePatch, err = readPatch(filepath.Join(home, patchFile)); err != nil {
		return nil, err
	}
	data, err := os.ReadFile(p.path(pluginFolder, recordFile))
	if errors.Is(err, fs.ErrNotExist) {
		return p, nil
	}
	if err == nil {
		err = json.Unmarshal(data, &p.record, jsonx.Options)
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w; delete its folder and install again", p.path(pluginFolder, recordFile), err)
	}
	return p, nil
}

// newManifest returns the manifest with which DSH starts a profile of that name.
func newManifest(name string) []byte {
	return fmt.Appendf(nil, `{
  "name": %s,
  "private": true,
  "dependencies": {},
  "dsh": { "profile": { "bundles": %s } }
}
`, scalarJSON("dsh-profile-"+name), scalarJSON(templateBundles(name)))
}

func (p *profile) path(elements ...string) string {
	return filepath.Join(p.dir, filepath.Join(elements...))
}

func (p *profile) linkPath() string { return p.path("node_modules", packageName) }

// write creates the file's folder if need be. It skips an unchanged file, since a running DSH reloads after each write.
func write(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	_, err := fileio.WriteIfChanged(path, data, 0o644)
	return err
}

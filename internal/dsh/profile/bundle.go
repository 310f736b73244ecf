package profile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/renameio/v2"

	"github.com/subgate/subgate/internal/dsh/config"
	"github.com/subgate/subgate/internal/dsh/plugin"
	"github.com/subgate/subgate/internal/version"
)

const bundleManifest = `{
  "name": "` + packageName + `",
  "version": "0.0.0",
  "private": true,
  "type": "module",
  "main": "index.js",
  "dsh": { "bundle": { "patch": "./` + patchFile + `" } }
}
`

const bundleRows = `# Each "subgate dsh install" rewrites this folder. Settings go in ../` + patchFile + `.
- id: ` + rowDefaultModel + `
  config: {provider: ` + config.Provider + `, model: ` + config.DefaultModel + `}
- insert:
    - {id: ` + rowSubgate + `, name: ` + packageName + `}
`

const scheduleRow = `    - {id: ` + rowSchedule + `, name: '` + packageSchedule + `'}
`

// bundlePatch returns the patch of subgate's bundle, which mounts the schedule
// package unless another layer does.
func (p *profile) bundlePatch() (*patch, error) {
	others, err := p.rows(&patch{})
	if err != nil {
		return nil, err
	}
	if others.hasSchedule() {
		return parsePatch(p.path(pluginFolder, patchFile), bundleRows)
	}
	return parsePatch(p.path(pluginFolder, patchFile), bundleRows+scheduleRow)
}

// checkFolder fails if the plugin's folder holds something that no install put there.
func (p *profile) checkFolder() error {
	if files, _ := os.ReadDir(p.path(pluginFolder)); len(files) > 0 && p.record.Binary == "" {
		return fmt.Errorf("%s holds files that subgate didn't write; move it away", p.path(pluginFolder))
	}
	return nil
}

// writeBundle fills the plugin's folder and links it to where DSH looks for packages.
func (p *profile) writeBundle(own *patch, binary string) (err error) {
	p.record.Binary, p.record.Version = binary, version.String()
	if p.record.Digest, err = plugin.Digest(plugin.Files); err != nil {
		return err
	}
	record, err := json.Marshal(p.record, json.Deterministic(true), jsontext.WithIndent("  "))
	if err != nil {
		return err
	}
	// The record goes first: it is what marks the folder as subgate's.
	if err := write(p.path(pluginFolder, recordFile), append(record, '\n')); err != nil {
		return err
	}
	return errors.Join(
		p.writeModules(),
		write(p.path(pluginFolder, manifestFile), []byte(bundleManifest)),
		write(own.path, own.contents()),
		os.MkdirAll(filepath.Dir(p.linkPath()), 0o755),
		renameio.Symlink(filepath.Join("..", pluginFolder), p.linkPath()),
	)
}

func (p *profile) writeModules() error {
	for _, name := range append(plugin.Modules(os.DirFS(p.path(pluginFolder))), plugin.Modules(plugin.Files)...) {
		source, err := plugin.Files.ReadFile(name)
		if errors.Is(err, fs.ErrNotExist) {
			err = os.Remove(p.path(pluginFolder, name))
		} else {
			err = write(p.path(pluginFolder, name), source)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

package profile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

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

// bundlePatch returns the patch of subgate's bundle.
func (p *profile) bundlePatch() (*patch, error) {
	others, err := p.rows(&patch{})
	if err != nil {
		return nil, err
	}
	var text strings.Builder
	text.WriteString(`# Each "subgate dsh install" rewrites this folder. Settings go in ../` + patchFile + ".\n")
	for _, entry := range []*Mapping{
		mappingOf("id", rowDefaultModel, "config", defaultModel()),
		mappingOf("insert", []any{mappingOf("id", rowSubgate, "name", packageName)}),
		p.scheduleEntry(others),
		searchEntry(others.byID(rowWeb)),
	} {
		if entry != nil {
			text.WriteString("- " + Inline(entry) + "\n")
		}
	}
	return parsePatch(p.path(pluginFolder, patchFile), text.String())
}

func defaultModel() *Mapping {
	return mappingOf("provider", config.Provider, "model", config.DefaultModel)
}

// searchEntry returns the entry that sends DSH's web searches through the plugin, or nil if someone has chosen another way.
func searchEntry(web *Row) *Mapping {
	settings := web.Config.clone()
	switch {
	case web.insertedBy == nil && web.configuredBy == nil:
		// We can't see DSH's own row, and our entry replaces its config. Later versions can't fetch without this key.
		settings.Set("fetchProvider", "http")
	case web.configuredBy != nil && !web.configuredBy.isDSHs:
		return nil
	}
	settings.Set("searchProvider", config.Provider)
	return mappingOf("id", rowWeb, "config", settings)
}

// scheduleEntry returns the entry that enables reminders in a profile. It returns nil if the profile has them already, if its
// owner has turned them off, or if it can't have them.
func (p *profile) scheduleEntry(others rows) *Mapping {
	switch schedule := others.find(func(r *Row) bool { return r.ID == rowSchedule || r.Name == packageSchedule }); {
	case schedule == nil && others.canSchedule() && !slices.Contains(p.manifest.bundles(), bundleSchedule):
		return mappingOf("insert", []any{mappingOf("id", rowSchedule, "name", packageSchedule)})
	case schedule != nil && schedule.Disabled && schedule.switchedBy.isDSHs:
		return mappingOf("id", schedule.ID, "disabled", false)
	}
	return nil
}

// canSchedule reports false if reminders need the web app's sessions and the profile lacks them. DSH introduced that need in the
// same version as its config editor, by which we recognise it.
func (r rows) canSchedule() bool {
	has := func(name string) bool { return r.find(func(r *Row) bool { return r.Name == packageDSH+name }) != nil }
	return !has("-config-editor") || has("-api-session-controller")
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
	// The record is written first, since it is what marks the folder as subgate's.
	if err := write(p.path(pluginFolder, recordFile), append(record, '\n')); err != nil {
		return err
	}
	return errors.Join(
		p.writeModules(),
		write(p.path(pluginFolder, manifestFile), []byte(bundleManifest)),
		write(own.path, own.contents()),
		p.writeLink(),
	)
}

func (p *profile) writeLink() error {
	target := filepath.Join("..", pluginFolder)
	if current, _ := os.Readlink(p.linkPath()); current == target {
		return nil
	}
	return errors.Join(os.MkdirAll(filepath.Dir(p.linkPath()), 0o755), renameio.Symlink(target, p.linkPath()))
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

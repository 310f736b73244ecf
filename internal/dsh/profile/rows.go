package profile

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
)

// The rows and packages of a profile that subgate looks for.
const (
	rowSubgate       = "subgate"
	rowDefaultModel  = "agent-default-model"
	rowSchedule      = "schedule"
	rowPermission    = "permission"
	rowSandboxPolicy = "sandbox-policy"
	rowShellSandbox  = "bash-sandbox"
	rowWeb           = "web"
	packageSchedule  = packageDSH + "-schedule"
	bundleSchedule   = packageDSH + "-experimental-schedule-bundle"
)

// row is one plugin of a profile, after all the layers.
type row struct {
	id, name string
	disabled bool
	config   *mapping
	// insertedBy is the layer that made the row. The others are the last to set its config, and to turn it on or off.
	insertedBy, configuredBy, switchedBy *patch
}

type rows []*row

// compose applies layers as DSH does: an override replaces each key that it names,
// a whole config included, and an override of no row does nothing.
func compose(layers ...*patch) rows {
	// These are from DSH's base bundle, which may be out of sight.
	all := rows{{id: rowDefaultModel}, {id: rowPermission}, {id: rowSandboxPolicy}, {id: rowShellSandbox}, {id: rowWeb}}
	for _, layer := range layers {
		for _, entry := range layer.entries {
			if entry.find("insert") != nil {
				all.insert(layer, get[[]any](entry, "insert"))
			} else if target := all.byID(get[string](entry, "id")); target != nil {
				target.override(layer, entry)
			}
		}
	}
	return all
}

func (r *rows) insert(layer *patch, items []any) {
	for _, item := range items {
		entry, _ := item.(*mapping)
		inserted := &row{id: get[string](entry, "id"), name: get[string](entry, "name"), insertedBy: layer}
		inserted.override(layer, entry)
		*r = append(slices.DeleteFunc(*r, func(r *row) bool { return r.insertedBy == nil && r.id == inserted.id }), inserted)
		if get[bool](entry, "group") {
			r.insert(layer, get[[]any](entry, "config"))
		}
	}
}

func (r *row) override(layer *patch, entry *mapping) {
	if entry.find("disabled") != nil {
		r.disabled, r.switchedBy = get[bool](entry, "disabled"), layer
	}
	if entry.find("config") != nil {
		r.config, r.configuredBy = get[*mapping](entry, "config"), layer
	}
}

func (r rows) find(matches func(*row) bool) *row {
	if i := slices.IndexFunc(r, matches); i >= 0 {
		return r[i]
	}
	return nil
}

func (r rows) byID(id string) *row {
	return r.find(func(r *row) bool { return id != "" && r.id == id })
}

// bundleLayers reads the patches of each bundle, with own in place of subgate's. A bundle that
// can't be found is left out.
func (p *profile) bundleLayers(own *patch) ([]*patch, error) {
	var layers []*patch
	folders := p.packageFolders()
	for _, name := range p.manifest.bundles() {
		if name == packageName {
			layers = append(layers, own)
			continue
		}
		found, err := readBundle(folders, name)
		// A version of DSH whose own YAML is beyond our parser must not stop an install.
		if err != nil && !isDSHs(name) {
			return nil, err
		}
		layers = append(layers, found...)
	}
	return layers, nil
}

func readBundle(folders []string, name string) (layers []*patch, err error) {
	for _, dir := range folders {
		bundle := filepath.Join(dir, "node_modules", name)
		declared, err := readManifest(filepath.Join(bundle, manifestFile))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		for _, file := range declared.texts("/dsh/bundle/patch") {
			layer, err := readPatch(filepath.Join(bundle, file))
			if err != nil {
				return nil, err
			}
			layer.isDSHs = isDSHs(name)
			layers = append(layers, layer)
		}
		break
	}
	return layers, nil
}

// rows composes the profile, with own as the patch of subgate's bundle.
func (p *profile) rows(own *patch) (rows, error) {
	layers, err := p.bundleLayers(own)
	return compose(append(layers, p.patch, p.homePatch)...), err
}

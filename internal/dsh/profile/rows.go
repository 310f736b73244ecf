package profile

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
)

// The rows and packages of a profile that subgate looks for.
const (
	rowSubgate       = "subgate"
	rowDefaultModel  = "agent-default-model"
	rowSchedule      = "schedule"
	rowPermission    = "permission"
	rowSandboxPolicy = "sandbox-policy"
	rowShellSandbox  = "bash-sandbox"
	packageSchedule  = "@deepseek-ai/dsh-schedule"
	packageOld       = "dsh-tool-bridge"
)

// row is one plugin of a profile, after all the layers.
type row struct {
	id, name string
	disabled bool
	config   *mapping
	// insertedBy is the layer that made the row, and configuredBy the last to set its config.
	insertedBy, configuredBy *patch
}

type rows []*row

// compose applies layers as DSH does: an override replaces each key that it names,
// a whole config included, and an override of no row does nothing.
func compose(layers ...*patch) rows {
	// These are from DSH's base bundle, which may be out of sight.
	all := rows{{id: rowDefaultModel}, {id: rowPermission}, {id: rowSandboxPolicy}, {id: rowShellSandbox}}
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
		r.disabled = get[bool](entry, "disabled")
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

// oldBridge returns the row of dsh-tool-bridge, unless it is disabled.
func (r rows) oldBridge() *row {
	return r.find(func(r *row) bool { return !r.disabled && (r.id == packageOld || strings.Contains(r.name, packageOld)) })
}

func (r rows) hasSchedule() bool {
	return slices.ContainsFunc(r, func(r *row) bool { return r.id == rowSchedule || r.name == packageSchedule })
}

// bundleLayers reads the patch of each bundle, with own in place of subgate's. DSH links
// its own bundles into the home at its first boot; until then they are left out.
func (p *profile) bundleLayers(own *patch) ([]*patch, error) {
	var layers []*patch
	for _, name := range p.manifest.bundles() {
		if name == packageName {
			layers = append(layers, own)
			continue
		}
		for _, dir := range []string{p.dir, filepath.Dir(p.dir)} {
			bundle := filepath.Join(dir, "node_modules", name)
			declared, err := readManifest(filepath.Join(bundle, manifestFile))
			if errors.Is(err, fs.ErrNotExist) {
				continue
			}
			if err != nil {
				return nil, err
			}
			layer, err := readPatch(filepath.Join(bundle, declared.bundlePatch()))
			if err != nil {
				return nil, err
			}
			layers = append(layers, layer)
			break
		}
	}
	return layers, nil
}

// rows composes the profile, with own as the patch of subgate's bundle.
func (p *profile) rows(own *patch) (rows, error) {
	layers, err := p.bundleLayers(own)
	return compose(append(layers, p.patch, p.homePatch)...), err
}

package profile

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
)

// These are the rows and packages of a profile that subgate looks for.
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

// Row is one plugin of a profile, after all the patches have been applied.
type Row struct {
	// ID is how patches refer to the row, and Name is the plugin's package or file.
	ID, Name string
	Disabled bool
	Config   *Mapping
	// insertedBy is the patch that created the row.
	insertedBy *patch
	// configuredBy is the last patch to set Config, and switchedBy the last to set Disabled.
	configuredBy, switchedBy *patch
}

type rows []*Row

// compose applies patches as DSH does. An override replaces each key that it names, including a whole config, and does nothing if
// its row doesn't exist.
func compose(layers ...*patch) rows {
	// These rows come from DSH's base bundle, which we may be unable to find.
	all := rows{{ID: rowDefaultModel}, {ID: rowPermission}, {ID: rowSandboxPolicy}, {ID: rowShellSandbox}, {ID: rowWeb}}
	for _, layer := range layers {
		for _, entry := range layer.entries {
			if entry.find("insert") != nil {
				all.insert(layer, Get[[]any](entry, "insert"))
			} else if target := all.byID(Get[string](entry, "id")); target != nil {
				target.override(layer, entry)
			}
		}
	}
	return all
}

func (r *rows) insert(layer *patch, items []any) {
	for _, item := range items {
		entry, _ := item.(*Mapping)
		inserted := &Row{ID: Get[string](entry, "id"), Name: Get[string](entry, "name"), insertedBy: layer}
		inserted.override(layer, entry)
		*r = append(slices.DeleteFunc(*r, func(r *Row) bool { return r.insertedBy == nil && r.ID == inserted.ID }), inserted)
		if Get[bool](entry, "group") {
			r.insert(layer, Get[[]any](entry, "config"))
		}
	}
}

func (r *Row) override(layer *patch, entry *Mapping) {
	if entry.find("disabled") != nil {
		r.Disabled, r.switchedBy = Get[bool](entry, "disabled"), layer
	}
	if entry.find("config") != nil {
		r.Config, r.configuredBy = Get[*Mapping](entry, "config"), layer
	}
}

func (r rows) find(matches func(*Row) bool) *Row {
	if i := slices.IndexFunc(r, matches); i >= 0 {
		return r[i]
	}
	return nil
}

func (r rows) byID(id string) *Row {
	return r.find(func(r *Row) bool { return id != "" && r.ID == id })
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
		// If our parser can't read one of DSH's own bundles, the install must still work.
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

package profile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/subgate/subgate/internal/dsh/config"
)

// Remove undoes [Install], and reports its steps to out. It keeps the entries that a person has edited.
func Remove(home, name string, out io.Writer) error {
	p, err := open(home, name)
	if err != nil {
		return err
	}
	if p.isNew {
		return fmt.Errorf("there is no DSH profile at %s", p.dir)
	}
	if p.record.Binary == "" && !slices.Contains(p.manifest.bundles(), packageName) {
		fmt.Fprintf(out, "subgate is not installed in DSH profile %s.\n", name)
		return nil
	}
	if err := p.checkFolder(); err != nil {
		return err
	}
	kept, err := p.restorePatch()
	if err != nil {
		return err
	}
	p.manifest.removeBundle()
	if err := p.deleteBundle(); err != nil {
		return err
	}

	fmt.Fprintf(out, "Removed subgate from DSH profile %s. Policy files and sessions stay.\n", name)
	for _, id := range kept {
		fmt.Fprintf(out, "Your edited entry for %s stays in %s.\n", id, p.patch.path)
	}
	if provider, source := p.defaultProvider(compose(p.patch, p.homePatch)); provider == config.Provider {
		fmt.Fprintf(out, "%s still starts new sessions on subgate. Pick another model in DSH.\n", source)
	}
	return nil
}

// restorePatch drops the entries that an install added, and returns the IDs of those that it kept because they were edited. DSH
// ignores an entry for a row that no longer exists.
func (p *profile) restorePatch() (kept []string, err error) {
	for id, added := range p.record.Added {
		hasID := func(entry *Mapping) bool { return Get[string](entry, "id") == id }
		if !p.patch.drop(added) && id != rowDefaultModel && slices.ContainsFunc(p.patch.entries, hasID) {
			kept = append(kept, id)
		}
	}
	slices.Sort(kept)
	for i, entry := range slices.Backward(p.patch.entries) {
		if Get[string](entry, "id") == rowDefaultModel && Get[string](Get[*Mapping](entry, "config"), "provider") == config.Provider {
			if err := p.patch.commentOut(i); err != nil {
				return nil, fmt.Errorf("%w: take out its %s entry for subgate yourself", err, rowDefaultModel)
			}
		}
	}
	return kept, nil
}

// deleteBundle deletes the record last, so that an interrupted removal can be run again.
func (p *profile) deleteBundle() error {
	if err := write(p.patch.path, p.patch.contents()); err != nil {
		return err
	}
	if err := write(p.path(manifestFile), p.manifest.root.Pack()); err != nil {
		return err
	}
	if err := os.Remove(p.linkPath()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	_ = os.Remove(p.path("node_modules")) // This succeeds only if the folder is empty.
	return os.RemoveAll(p.path(pluginFolder))
}

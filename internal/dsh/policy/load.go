package policy

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/subgate/subgate/internal/fileio"
)

// maxFileBytes is several hundred times the size of a policy with a comment on every key.
const maxFileBytes = 256 << 10

// ErrNoFile means that the folder has neither a shared policy nor the agent's own.
var ErrNoFile = errors.New("no policy file")

// Loaded is a policy and where it came from.
type Loaded struct {
	Policy
	// Files are those that were merged, in rising order of precedence. The strict policy has none.
	Files []string
	// Snapshot is the content of those files.
	Snapshot Snapshot

	origins map[string]Place // by key name
}

// IsStrict reports whether this is the fallback for a missing or faulty policy.
func (l Loaded) IsStrict() bool { return len(l.Files) == 0 }

// Load merges the defaults, the shared file in dir and the agent's own, key by key.
// If there is no file, or one is faulty, it returns the strict policy and an error
// with a line for each fault.
func Load(dir, agent string) (Loaded, error) {
	return merge(dir, agent, readFiles(dir, agent))
}

// Snapshot is an agent's policy files as they were at one time. It can be stored as JSON.
type Snapshot []file

// file is the result of reading one policy file. It is comparable, so that an edit is easy to detect.
type file struct {
	Path    string `json:"path"`
	Own     bool   `json:"own"` // the agent's, not the shared one
	Text    string `json:"text"`
	Failure string `json:"failure,omitzero"`
}

// readFiles returns the policy files that exist, the shared ones first.
func readFiles(dir, agent string) Snapshot {
	var files Snapshot
	shared := slices.DeleteFunc([]string{"obshchee", "shared"}, func(name string) bool { return name == agent })
	for _, name := range append(shared, agent) {
		for _, extension := range []string{".yml", ".yaml"} {
			f := file{Path: filepath.Join(dir, name+extension), Own: name == agent}
			// A link that leads nowhere is a fault, not an absent file.
			if _, err := os.Lstat(f.Path); errors.Is(err, fs.ErrNotExist) {
				continue
			}
			var err error
			if f.Text, err = fileio.ReadTextAtMost(f.Path, maxFileBytes); err != nil {
				f.Failure = err.Error()
			}
			files = append(files, f)
		}
	}
	return files
}

func merge(dir, agent string, files Snapshot) (Loaded, error) {
	strict := Loaded{Policy: Strict()}
	if len(files) == 0 {
		return strict, fmt.Errorf("%w: expected %s or shared.yml beside it; `subgate dsh install` writes one", ErrNoFile, ownPath(dir, agent))
	}
	merged := Loaded{Policy: Default(), Snapshot: files, origins: map[string]Place{}}
	layers := map[bool]map[string]Place{false: {}, true: {}}
	var faults []error
	for _, f := range files {
		merged.Files = append(merged.Files, f.Path)
		if f.Failure != "" {
			faults = append(faults, fmt.Errorf("%s: can't be read: %s", f.Path, f.Failure))
			continue
		}
		entries, syntax := parse(f.Path, f.Text)
		faults = append(faults, syntax...)
		for _, e := range entries {
			if err := merged.set(e, layers[f.Own]); err != nil {
				faults = append(faults, &Fault{e.Place, e.name, err})
			}
		}
	}
	if len(faults) > 0 {
		return strict, errors.Join(faults...)
	}
	return merged, nil
}

// set applies an entry. Layer holds the keys already set by files of the same rank,
// among which none wins.
func (l *Loaded) set(e entry, layer map[string]Place) error {
	k, err := findKey(e.name)
	if err != nil {
		return err
	}
	before := k.in(l.Policy)
	if err := k.field(&l.Policy).Set(e.text); err != nil {
		return fmt.Errorf("%.100q %w", e.text, err)
	}
	if first, twice := layer[k.name]; twice && k.in(l.Policy) != before {
		return fmt.Errorf("%s already sets it to %s; keep one of the two", first, before)
	}
	layer[k.name], l.origins[k.name] = e.Place, e.Place
	return nil
}

func ownPath(dir, agent string) string { return filepath.Join(dir, agent+".yml") }

package profile

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/goccy/go-yaml"

	"github.com/subgate/subgate/internal/dsh/config"
	"github.com/subgate/subgate/internal/dsh/plugin"
	"github.com/subgate/subgate/internal/fileio"
)

// These are the modes of DSH's sandbox that let tools write.
const (
	SandboxOff       = "danger-full-access"
	SandboxWorkspace = "workspace-write"
)

// State is what a profile's files say about subgate. A --patch on DSH's command line can change it.
type State struct {
	// Dir is the profile's folder.
	Dir string
	// Mounted is true if DSH will load the plugin.
	Mounted bool
	// Current is true if the installed plugin is the one in this binary.
	Current bool
	// Binary is the subgate that the plugin starts, and Version its version at the install.
	Binary, Version string
	// Config is the config of the row subgate. A key has its default here if its value is invalid or is an expression.
	Config *config.Config
	// ConfigErr names the keys that have invalid values.
	ConfigErr error
	// Expressions lists the keys whose values are !!js expressions.
	Expressions []string
	// DefaultProvider is the provider of new sessions, or empty for DSH's own.
	DefaultProvider string
	// SandboxMode is DSH's permission preset for new sessions, such as [SandboxWorkspace].
	SandboxMode string
	// Ignored describes the entries that are meant for subgate, but that DSH ignores.
	Ignored []string
	// Rows holds every plugin, including the disabled ones.
	Rows []*Row
	// CanSchedule is false if this version of DSH has reminders only in its web app, and the profile lacks that.
	CanSchedule bool
	// Plugins names the package or file of each enabled row. Those of DSH's own
	// bundles may be missing unless dsh is on PATH.
	Plugins []string
}

// List returns the names of the profiles in a DSH home.
func List(home string) (names []string) {
	folders, _ := os.ReadDir(filepath.Join(home, "profiles"))
	for _, folder := range folders {
		if _, err := os.Stat(filepath.Join(home, "profiles", folder.Name(), manifestFile)); err == nil {
			names = append(names, folder.Name())
		}
	}
	return names
}

// Inspect reads a profile and changes nothing.
func Inspect(home, name string) (*State, error) {
	p, err := open(home, name)
	if err != nil {
		return nil, err
	}
	if p.isNew {
		return nil, fmt.Errorf("there is no DSH profile at %s", p.dir)
	}
	own, err := readPatch(filepath.Join(p.linkPath(), patchFile))
	if err != nil {
		return nil, err
	}
	all, err := p.rows(own)
	if err != nil {
		return nil, err
	}
	state := &State{Dir: p.dir, Binary: p.record.Binary, Version: p.record.Version, Ignored: p.ignoredEntries(), Rows: all, CanSchedule: all.canSchedule()}
	for _, row := range all {
		if !row.Disabled && row.Name != "" {
			state.Plugins = append(state.Plugins, row.Name)
		}
	}
	state.Mounted = slices.Contains(state.Plugins, packageName)
	installed, err := plugin.Digest(os.DirFS(p.linkPath()))
	embedded, _ := plugin.Digest(plugin.Files)
	state.Current = err == nil && installed == embedded
	state.Config, state.Expressions, state.ConfigErr = p.config(all.byID(rowSubgate))
	state.DefaultProvider, _ = p.defaultProvider(all)
	state.SandboxMode = p.sandboxMode(all)
	return state, nil
}

// config parses the config of the row subgate. It skips the keys that hold an expression, and lists them.
func (p *profile) config(subgate *Row) (settings *config.Config, expressions []string, err error) {
	keys := map[string]jsontext.Value{}
	if subgate != nil {
		for _, f := range subgate.Config.all() {
			if text, isConstant := encode(f.value, scalarJSON); isConstant {
				keys[f.key] = jsontext.Value(text)
			} else {
				expressions = append(expressions, f.key)
			}
		}
	}
	settings, err = config.Parse(keys, config.Environment{Home: p.home, Getenv: os.Getenv})
	return settings, expressions, err
}

// savedChoices is what DSH's page saves for the whole home. It wins over every profile.
type savedChoices struct {
	Model      struct{ Provider string } `yaml:"agent-default-model"`
	Permission struct {
		DefaultPreset string `yaml:"defaultPreset"`
	}
}

// savedChoices treats an unreadable file as empty. DSH itself reports such a file.
func (p *profile) savedChoices() (saved savedChoices, path string) {
	path = filepath.Join(p.home, "settings.yaml")
	if text, err := fileio.ReadText(path); err != nil || yaml.Unmarshal([]byte(text), &saved) != nil {
		return savedChoices{}, path
	}
	return saved, path
}

// defaultProvider returns the provider of new sessions and the file that names it.
func (p *profile) defaultProvider(all rows) (provider, source string) {
	if saved, path := p.savedChoices(); saved.Model.Provider != "" {
		return saved.Model.Provider, path
	}
	if row := all.byID(rowDefaultModel); row.configuredBy != nil {
		return Get[string](row.Config, "provider"), row.configuredBy.path
	}
	return "", ""
}

func (p *profile) sandboxMode(all rows) string {
	if all.byID(rowShellSandbox).Disabled {
		return SandboxOff
	}
	saved, _ := p.savedChoices()
	return cmp.Or(
		saved.Permission.DefaultPreset,
		Get[string](all.byID(rowPermission).Config, "defaultPreset"),
		Get[string](all.byID(rowSandboxPolicy).Config, "mode"),
		os.Getenv("DSH_PERMISSION_MODE"),
		SandboxWorkspace,
	)
}

package dsh

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/subgate/subgate/internal/dsh/config"
	"github.com/subgate/subgate/internal/dsh/profile"
)

// PolicyLocation holds the flags with which a user has chosen a policy. Any of its fields may be empty.
type PolicyLocation struct{ Profile, Dir, Agent string }

// Find fills in the rest as the bridge process would: from the named profile or, if
// no folder is named either, from the profiles that have the plugin, which must agree.
func (l PolicyLocation) Find() (dir, agent string, err error) {
	home, err := config.Home()
	if err != nil && (l.Dir == "" || l.Profile != "") {
		return "", "", err
	}
	settings, err := config.Parse(nil, config.Environment{Home: home, Getenv: os.Getenv})
	if err != nil {
		return "", "", err
	}
	dir, agent = l.in(settings)

	var names []string
	switch {
	case l.Profile != "":
		names = []string{l.Profile}
	case l.Dir == "":
		names = profile.List(home)
	}
	var first string
	for _, name := range names {
		state, err := profile.Inspect(home, name)
		switch {
		case err != nil:
			return "", "", fmt.Errorf("%w; name the policy's folder with --dir", err)
		case !state.Mounted && l.Profile == "":
			continue
		case l.Dir == "" && slices.Contains(state.Expressions, "limitsDir"),
			l.Agent == "" && slices.Contains(state.Expressions, "limitsAgent"):
			return "", "", fmt.Errorf("profile %s names its policy by an expression that only DSH can work out; use --dir and --agent", name)
		}
		itsDir, itsAgent := l.in(state.Config)
		if first != "" && (itsDir != dir || itsAgent != agent) {
			return "", "", fmt.Errorf("profiles %s and %s have different policies; choose one with --profile", first, name)
		}
		first, dir, agent = cmp.Or(first, name), itsDir, itsAgent
	}
	return dir, agent, nil
}

func (l PolicyLocation) in(settings *config.Config) (dir, agent string) {
	return filepath.Clean(cmp.Or(l.Dir, settings.LimitsDir)), cmp.Or(l.Agent, settings.LimitsAgent)
}

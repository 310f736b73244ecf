package profile

import (
	"fmt"
	"slices"
	"strings"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/config"
)

// isMeantForSubgate reports whether an entry's author meant subgate's row, even if DSH would not read it that way.
func isMeantForSubgate(entry *Mapping) bool {
	return slices.ContainsFunc(entry.all(), func(f field) bool {
		value, _ := f.value.(string)
		isName := strings.EqualFold(f.key, "name") && entry.find("id") == nil
		return (strings.EqualFold(f.key, "id") || isName) && strings.EqualFold(strings.TrimSpace(value), rowSubgate)
	})
}

// ignoredEntries describes each entry of the profile's patches that is meant for subgate, and that DSH ignores in whole or in part.
func (p *profile) ignoredEntries() (problems []string) {
	defaults, _ := config.Parse(nil, config.Environment{}) // With no keys, nothing can be invalid.
	isMisplaced := func(key string) bool {
		return key != "config" && strings.EqualFold(key, "config") ||
			slices.ContainsFunc(defaults.Settings, func(s agentstream.Setting) bool { return strings.EqualFold(s.Name, key) })
	}
	for _, layer := range []*patch{p.patch, p.homePatch} {
		for _, entry := range layer.entries {
			if !isMeantForSubgate(entry) {
				continue
			}
			for _, f := range entry.all() {
				where := fmt.Sprintf("%s:%d", layer.path, f.node.Key.GetToken().Position.Line)
				if value, _ := f.value.(string); Get[string](entry, "id") != rowSubgate && strings.EqualFold(strings.TrimSpace(value), rowSubgate) {
					problems = append(problems, fmt.Sprintf("%s: DSH ignores the entry with `%s: %s`; write exactly `id: %s`", where, f.key, Inline(value), rowSubgate))
				} else if isMisplaced(f.key) {
					problems = append(problems, fmt.Sprintf("%s: DSH ignores the key %s there; settings go under `config:`, indented", where, f.key))
				}
			}
		}
	}
	return problems
}

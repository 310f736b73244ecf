package doctor

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// checkApprovals looks for other plugins that can block tool calls. It reads their source and doesn't run them, since they could
// do anything.
func (p dshProfile) checkApprovals() finding {
	var judges []string
	for _, name := range p.Plugins {
		if name != "subgate" && !strings.HasPrefix(name, "@deepseek-ai/") && p.judgesCalls(name) {
			judges = append(judges, name)
		}
	}
	if len(judges) == 0 {
		return pass("no other plugin's source has a hook that stops tool calls")
	}
	return warn("%s can ask for approval of tool calls or refuse them, and no one answers during a wake-up", strings.Join(judges, ", ")).
		withFix("let schedule_* through that policy")
}

// judgesCalls reports whether a plugin's source names one of the two hooks by which DSH lets it stop a call.
func (p dshProfile) judgesCalls(plugin string) (found bool) {
	plugin = strings.TrimPrefix(plugin, "file://")
	places := []string{plugin}
	if !filepath.IsAbs(plugin) {
		places = []string{filepath.Join(p.Dir, plugin), filepath.Join(p.Dir, "node_modules", plugin), filepath.Join(p.Dir, "..", "node_modules", plugin)}
	}
	for _, place := range places {
		place, err := filepath.EvalSymlinks(place)
		if err != nil {
			continue
		}
		_ = filepath.WalkDir(place, func(path string, entry fs.DirEntry, _ error) error {
			switch {
			case found || entry == nil || entry.Name() == "node_modules":
				return fs.SkipDir
			case entry.Type().IsRegular() && strings.HasSuffix(filepath.Ext(path), "js"):
				source, _ := os.ReadFile(path)
				found = strings.Contains(string(source), "tools/pre-execute") || strings.Contains(string(source), "tools.guard(")
			}
			return nil
		})
	}
	return found
}

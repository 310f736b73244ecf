package engine

import (
	"os"
	"path/filepath"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/internal/jsonx"
)

// instructionNames are the paths at which the engine looks for instructions, in the work folder or its configuration folder.
var instructionNames = []string{"CLAUDE.md", "CLAUDE.local.md", "AGENTS.md", "rules", ".claude/CLAUDE.md", ".claude/rules"}

// instructions watches the files, such as CLAUDE.md, that an engine reads only at the start of a conversation.
type instructions struct {
	mu     sync.Mutex // guards stamps
	stamps map[string]stamp
}

// stamp identifies a version of a file. It is zero for a file that doesn't exist.
type stamp struct{ size, modified int64 }

func stampOf(path string) stamp {
	info, err := os.Stat(path)
	if err != nil {
		return stamp{}
	}
	return stamp{info.Size(), info.ModTime().UnixNano()}
}

func (in *instructions) watchFolder(dir string) {
	if dir == "" {
		return
	}
	for _, name := range instructionNames {
		in.watch(filepath.Join(dir, name))
	}
}

// watchSettings also watches the user's and the machine's settings, which a parked engine reads at startup.
func (in *instructions) watchSettings(configDir string) {
	const managed = "/etc/claude-code/managed-settings"
	dropIns, _ := filepath.Glob(managed + ".d/*") // It fails only for a bad pattern.
	in.watch(append(dropIns, managed+".d", managed+".json", filepath.Join(configDir, "settings.json"))...)
}

func (in *instructions) forget() {
	in.mu.Lock()
	defer in.mu.Unlock()
	clear(in.stamps)
}

func (in *instructions) watch(paths ...string) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.stamps == nil {
		in.stamps = map[string]stamp{}
	}
	for _, path := range paths {
		if _, watched := in.stamps[path]; !watched {
			in.stamps[path] = stampOf(path)
		}
	}
}

// Outdated reports whether the instructions, or a parked engine's settings, have changed since the engine read them. A
// new engine that resumes the transcript reads them again, and tells the model what has changed.
func (e *Engine) Outdated() bool {
	e.instructions.mu.Lock()
	defer e.instructions.mu.Unlock()
	for path, stamp := range e.instructions.stamps {
		if stampOf(path) != stamp {
			return true
		}
	}
	return false
}

// instructionPaths extracts the paths from the engine's list of loaded files, which includes imported files.
func instructionPaths(list jsontext.Value) (paths []string) {
	var files []struct {
		Path string `json:"path"`
		Type string `json:"type"`
	}
	_ = json.Unmarshal(list, &files, jsonx.Options) // The usual names are watched in any case.
	for _, file := range files {
		// The model's own memory files are skipped, since it knows what it wrote there.
		if file.Type == "Project" || file.Type == "Local" || file.Type == "User" {
			paths = append(paths, file.Path)
		}
	}
	return paths
}

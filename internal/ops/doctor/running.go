package doctor

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/subgate/subgate/internal/dsh/profile"
)

// unsandboxedDSH returns the pid of a DSH that was started in the profile's home with its sandbox off, or 0.
// A service's environment is seldom that of the shell in which we run, so only the process can tell.
func (p dshProfile) unsandboxedDSH() int {
	processes, _ := procfs.AllProcs()
	for _, process := range processes {
		// A process that ends meanwhile, or that we may not look at, gives empty values.
		if args, _ := process.CmdLine(); !slices.Equal(args, []string{p.Binary, "bridge"}) {
			continue
		}
		stat, _ := process.Stat()
		dsh, err := procfs.NewProc(stat.PPID)
		if err != nil {
			continue
		}
		environ, _ := dsh.Environ()
		variables := map[string]string{}
		for _, entry := range environ {
			name, value, _ := strings.Cut(entry, "=")
			variables[name] = value
		}
		home := cmp.Or(variables["DSH_HOME"], "~/.dsh")
		if rest, ok := strings.CutPrefix(home, "~"); ok {
			home = variables["HOME"] + rest
		}
		if filepath.Clean(home) == p.home && variables["DSH_PERMISSION_MODE"] == profile.SandboxOff {
			return dsh.PID
		}
	}
	return 0
}

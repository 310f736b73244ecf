package doctor

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/subgate/subgate/internal/dsh/config"
	"github.com/subgate/subgate/internal/dsh/profile"
)

// runningDSH is a DSH that has a bridge process. A service's environment usually differs from that of our shell, so some facts can
// be learned only from the process.
type runningDSH struct {
	pid, bridgePID int
	// node and script start this DSH. script is empty if it isn't known.
	node, script string
	cwd          string
	variables    map[string]string
}

// findRunning returns each DSH of our own user that is running in home.
func findRunning(home string) (found []runningDSH) {
	processes, _ := procfs.AllProcs()
	for _, bridge := range processes {
		// A process that ends meanwhile gives empty values.
		command, _ := bridge.CmdLine()
		if len(command) != 2 || !strings.HasPrefix(filepath.Base(command[0]), "subgate") || command[1] != "bridge" || !isOurs(bridge) {
			continue
		}
		stat, _ := bridge.Stat()
		parent, err := procfs.NewProc(stat.PPID)
		if err != nil || !isOurs(parent) {
			continue
		}
		dsh := runningDSH{pid: parent.PID, bridgePID: bridge.PID, variables: map[string]string{}}
		environ, _ := parent.Environ()
		for _, entry := range environ {
			name, value, _ := strings.Cut(entry, "=")
			dsh.variables[name] = value
		}
		if config.HomeOf(dsh.variables["DSH_HOME"], dsh.variables["HOME"]) != home {
			continue
		}
		dsh.cwd, _ = parent.Cwd()
		dsh.node, _ = parent.Executable()
		args, _ := parent.CmdLine()
		isScript := func(arg string) bool {
			_, err := profile.DSHVersion(arg)
			return filepath.IsAbs(arg) && err == nil
		}
		// After an upgrade of Node, the running program's file no longer exists.
		if _, err := os.Stat(dsh.node); err == nil && slices.ContainsFunc(args, isScript) {
			dsh.script = args[slices.IndexFunc(args, isScript)]
		}
		found = append(found, dsh)
	}
	return found
}

// isOurs reports whether a process belongs to our own user. We run the programs of such processes, so no other can be trusted.
func isOurs(process procfs.Proc) bool {
	status, err := process.NewStatus()
	return err == nil && status.UIDs[0] == uint64(os.Geteuid())
}

// checkBridge looks for a bridge process that still runs the version from before an upgrade.
func (p dshProfile) checkBridge(ctx context.Context) finding {
	for _, dsh := range p.running {
		// This path still leads to the program after its file was replaced.
		printed, err := exec.CommandContext(ctx, fmt.Sprintf("/proc/%d/exe", dsh.bridgePID), "--version").Output()
		if err != nil {
			return skip("the version of the bridge process %d is not known: %v", dsh.bridgePID, err)
		}
		if !slices.Contains(strings.Fields(string(printed)), p.version) {
			return fail("DSH (pid %d) still runs %.80s, and this is %s", dsh.pid, strings.TrimSpace(string(printed)), p.version).
				withFix("%s", p.upgrade())
		}
	}
	if len(p.running) == 0 {
		return pass("no DSH runs in this home now")
	}
	return pass("the running DSH has subgate %s", p.version)
}

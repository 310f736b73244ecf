package engine

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/google/uuid"
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// clockTick is the unit of a process's start time in /proc.
const clockTick = 10 * time.Millisecond

// traces is what one engine leaves on the machine: files, and if it is killed, running tools.
type traces struct {
	tempDir   string
	configDir string

	mu        sync.Mutex
	sessionID string
	// turnStart is when the turn in progress began, in clock ticks since boot; 0 between turns.
	turnStart uint64
}

func (t *traces) setSession(id string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sessionID = id
}

func (t *traces) setTurn(running bool) {
	var now unix.Timespec
	if running {
		_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // It fails only for an unknown clock.
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.turnStart = uint64(now.Nano() / int64(clockTick))
}

// remove clears up after an engine that has ended.
func (t *traces) remove(exit *os.ProcessState) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	// MCP servers share the engine's process group.
	_ = syscall.Kill(-exit.Pid(), syscall.SIGKILL)
	var err error
	if endedItsTools := exit.ExitCode() == 128+int(syscall.SIGTERM); !endedItsTools && t.turnStart != 0 {
		err = t.killTools()
	}
	unfinishedWrite := fmt.Sprintf(".claude.json.tmp.%d.*", exit.Pid())
	patterns := []string{fmt.Sprintf("sessions/%d.*", exit.Pid()), unfinishedWrite}
	if uuid.Validate(t.sessionID) == nil {
		patterns = append(patterns, "*/"+t.sessionID, "projects/*/"+t.sessionID)
	}
	return errors.Join(err, os.RemoveAll(t.tempDir), removeMatches(t.configDir, patterns...), removeMatches(filepath.Dir(t.configDir), unfinishedWrite))
}

func removeMatches(dir string, patterns ...string) (err error) {
	for _, pattern := range patterns {
		names, _ := fs.Glob(os.DirFS(dir), pattern)
		for _, name := range names {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, name)))
		}
	}
	return err
}

// killTools kills the commands that were running when the engine died. Each has a session
// of its own, whose leader began in this turn and inherited the engine's temporary folder.
// A server that an earlier command left running on purpose has lost its leader, and is spared.
func (t *traces) killTools() error {
	processes, err := procfs.AllProcs()
	if err != nil {
		return err
	}
	members := map[int][]int{}
	var doomed []int
	for _, process := range processes {
		stat, err := process.Stat()
		if err != nil {
			continue // It has ended.
		}
		members[stat.Session] = append(members[stat.Session], stat.PID)
		if stat.PID == stat.Session && stat.Starttime >= t.turnStart {
			if environ, _ := process.Environ(); slices.Contains(environ, tempDirVariable+"="+t.tempDir) {
				doomed = append(doomed, stat.Session)
			}
		}
	}
	for _, session := range doomed {
		_ = syscall.Kill(-session, syscall.SIGKILL)
		for _, pid := range members[session] {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	}
	return nil
}

package engine

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
	"unicode"
	"unicode/utf16"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

const (
	// clockTick is the unit of a process's start time in /proc.
	clockTick = 10 * time.Millisecond
	// signInLock exists in the engine's configuration folder while an engine is refreshing the sign-in.
	signInLock = ".oauth_refresh.lock"
)

// leftovers tracks what one engine leaves on the machine: its files and, if it is killed, its running tools.
type leftovers struct {
	tempDir   string
	configDir string
	// sessionID is the engine's ID for its conversation, which it uses in file names.
	sessionID string

	mu sync.Mutex // guards turnStart
	// turnStart is when the current turn began, in clock ticks since boot. It is 0 between turns.
	turnStart uint64
}

// transcriptLink returns the path of the symbolic link that redirects the engine's transcript, either to the in-memory file that
// it resumes or to /dev/null. The entries arrive in the engine's output, so none need to be stored in the user's home.
func (l *leftovers) transcriptLink() string { return filepath.Join(l.tempDir, l.sessionID+".jsonl") }

func (l *leftovers) leadTranscriptTo(target string) error {
	link := l.transcriptLink()
	return errors.Join(os.Symlink(target, link+".new"), os.Rename(link+".new", link))
}

func (l *leftovers) isTranscript(path string) bool {
	return filepath.Base(path) == l.sessionID+".jsonl"
}

// projectName returns the name of the folders in which the engine stores the data for the work folder cwd.
func projectName(cwd string) string {
	const longest = 200
	if resolved, err := filepath.EvalSymlinks(cwd); err == nil {
		cwd = resolved
	}
	var name []byte
	var hash int32
	for _, unit := range utf16.Encode([]rune(cwd)) {
		hash = 31*hash + int32(unit)
		if unit > unicode.MaxASCII || !unicode.IsLetter(rune(unit)) && !unicode.IsDigit(rune(unit)) {
			unit = '-'
		}
		name = append(name, byte(unit))
	}
	if len(name) <= longest {
		return string(name)
	}
	return string(name[:longest]) + "-" + strconv.FormatInt(max(int64(hash), -int64(hash)), 36)
}

// divertTranscript creates a link at the path where an engine claimed for cwd would write its transcript.
// Errors are ignored, because the engine can't create a file where we can't create a link.
func (l *leftovers) divertTranscript(cwd string) {
	dir := filepath.Join(l.configDir, "projects", projectName(cwd))
	_ = os.MkdirAll(dir, 0o700)
	_ = os.Symlink(l.transcriptLink(), filepath.Join(dir, l.sessionID+".jsonl"))
}

// blockImageCopies creates a file in place of the folder in which the engine would save each image of a
// prompt. Otherwise the model would be given a path that disappears with the engine.
func (l *leftovers) blockImageCopies(cwd string) {
	dir := filepath.Join(l.tempDir, fmt.Sprint("claude-", os.Getuid()), projectName(cwd), l.sessionID)
	_ = os.MkdirAll(dir, 0o700)
	_ = os.WriteFile(filepath.Join(dir, "images"), nil, 0o600)
}

// removeAbandonedLinks removes the links, and the folders beside them, that were left by the engines of a killed gateway.
func removeAbandonedLinks(configDir string) {
	names, _ := fs.Glob(os.DirFS(configDir), "projects/*/*.jsonl")
	for _, name := range names {
		link := filepath.Join(configDir, name)
		target, _ := os.Readlink(link)
		ours, _ := filepath.Match(scratchPattern, filepath.Base(filepath.Dir(filepath.Dir(target))))
		if _, err := os.Stat(link); ours && errors.Is(err, fs.ErrNotExist) {
			// If this fails, the next start tries again.
			_, _ = os.RemoveAll(strings.TrimSuffix(link, ".jsonl")), os.Remove(link)
		}
	}
}

// refreshingSignIn reports whether any of this user's engines has recently taken the lock for refreshing the sign-in.
func (l *leftovers) refreshingSignIn() bool {
	lock, err := os.Stat(filepath.Join(l.configDir, signInLock))
	return err == nil && time.Since(lock.ModTime()).Abs() < time.Minute
}

func (l *leftovers) inTurn() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.turnStart != 0
}

func (l *leftovers) setTurn(running bool) {
	var now unix.Timespec
	if running {
		_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // It fails only for an unknown clock.
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.turnStart = uint64(now.Nano() / int64(clockTick))
}

// remove cleans up after an engine that has exited.
func (l *leftovers) remove(exit *os.ProcessState) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	// MCP servers share the engine's process group.
	_ = syscall.Kill(-exit.Pid(), syscall.SIGKILL)
	var err error
	if endedItsTools := exit.ExitCode() == 128+int(syscall.SIGTERM); !endedItsTools && l.turnStart != 0 {
		err = l.killToolsLocked()
	}
	unfinishedWrite := fmt.Sprintf(".claude.json.tmp.%d.*", exit.Pid())
	patterns := []string{
		fmt.Sprintf("sessions/%d.*", exit.Pid()), unfinishedWrite,
		"*/" + l.sessionID, "projects/*/" + l.sessionID, "projects/*/" + l.sessionID + ".jsonl",
	}
	return errors.Join(err, os.RemoveAll(l.tempDir), removeMatches(l.configDir, patterns...), removeMatches(filepath.Dir(l.configDir), unfinishedWrite))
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

// killToolsLocked kills the commands that were running when the engine died. Each command has its own process
// session, whose leader started during this turn and inherited the engine's temporary folder. A server that an
// earlier command deliberately left running has no session leader any more, so it survives.
func (l *leftovers) killToolsLocked() error {
	processes, err := procfs.AllProcs()
	if err != nil {
		return err
	}
	members := map[int][]int{}
	var doomed []int
	for _, process := range processes {
		stat, err := process.Stat()
		if err != nil {
			continue // The process has exited.
		}
		members[stat.Session] = append(members[stat.Session], stat.PID)
		if stat.PID == stat.Session && stat.Starttime >= l.turnStart {
			if environ, _ := process.Environ(); slices.Contains(environ, tempDirVariable+"="+l.tempDir) {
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

package instance

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/subgate/subgate/internal/dsh/config"
	"github.com/subgate/subgate/internal/dsh/profile"
	"github.com/subgate/subgate/internal/ops/fileperm"
	"github.com/subgate/subgate/internal/peer"
	"github.com/subgate/subgate/internal/printable"
)

const (
	// systemPath is the PATH that systemd gives a service.
	systemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	// self is this program. The kernel can run it by this path even if it lies in a folder that an agent can't enter.
	self = "/proc/self/exe"

	maxOutputBytes = 1 << 20
)

// OwnerOf returns the agent as whom root must read a DSH home. It returns nil if the home is root's own, or if the caller isn't
// root.
func OwnerOf(dshHome string) *Agent {
	uid, _, found := profile.OtherOwner(dshHome)
	if !found {
		return nil
	}
	return &Agent{User: peer.User(uid).String(), DSHHome: dshHome}
}

// Command returns a command with which root runs this subgate as the agent's user. The command gets the HOME, PATH, DSH_HOME and
// guest prefixes of the agent's DSH, and nothing of root's environment or terminal.
//
// This is the only safe way for root to look into an agent's home, where any path may be a link to a file that only root can open,
// and any program may be the agent's own. The command's output is untrusted too.
func (a *Agent) Command(ctx context.Context, args ...string) *exec.Cmd {
	return a.program(ctx, self, args...)
}

// Output runs [Agent.Command] with a timeout. It returns the beginning of the combined output, made safe for a terminal.
func (a *Agent) Output(ctx context.Context, args ...string) (string, error) {
	return a.output(ctx, self, args...)
}

func (a *Agent) output(ctx context.Context, name string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	var printed head
	cmd := a.program(ctx, name, args...)
	cmd.Stdout, cmd.Stderr = &printed, &printed
	err := cmd.Run()
	var text strings.Builder
	for line := range strings.Lines(string(printed)) {
		indent := len(line) - len(strings.TrimLeft(line, " "))
		text.WriteString(line[:indent] + printable.Line(line) + "\n")
	}
	return text.String(), err
}

// head keeps the first [maxOutputBytes] that are written to it.
type head []byte

func (h *head) Write(p []byte) (int, error) {
	*h = append(*h, p[:min(len(p), maxOutputBytes-len(*h))]...)
	return len(p), nil
}

func (a *Agent) program(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, name, args...)
	account, err := user.Lookup(a.User)
	if err != nil {
		cmd.Err = err
		return cmd
	}
	uid, _ := strconv.Atoi(account.Uid) // On Linux it is a number.
	cmd.Dir, cmd.WaitDelay = "/", time.Second
	cmd.Env = []string{"HOME=" + account.HomeDir, "USER=" + a.User, "PATH=" + cmp.Or(a.dshSetting(settingPath), systemPath), settingHome + "=" + a.DSHHome}
	for _, name := range config.AudienceVariables {
		cmd.Env = append(cmd.Env, name+"="+a.dshSetting(name))
	}
	if zone, ok := os.LookupEnv("TZ"); ok {
		cmd.Env = append(cmd.Env, "TZ="+zone)
	}
	// In a session of its own, the command can't type into root's terminal.
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: fileperm.Of(uid).Credential(), Setsid: true}
	return cmd
}

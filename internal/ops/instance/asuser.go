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

	"github.com/subgate/subgate/internal/dsh/profile"
	"github.com/subgate/subgate/internal/ops/envfile"
	"github.com/subgate/subgate/internal/ops/fileperm"
	"github.com/subgate/subgate/internal/peer"
	"github.com/subgate/subgate/internal/printable"
)

const (
	// systemPath is the PATH that systemd gives a service.
	systemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	// self is this program. The kernel runs it by this name even from a folder that is closed to an agent.
	self = "/proc/self/exe"

	maxOutputBytes = 1 << 20
)

// OwnerOf returns, for root, the agent as whom it must look into a DSH home. It is nil if the home is root's own.
func OwnerOf(dshHome string) *Agent {
	uid, _, found := profile.OtherOwner(dshHome)
	if !found {
		return nil
	}
	return &Agent{User: peer.User(uid).String(), DSHHome: dshHome}
}

// Command returns a command by which root runs this subgate as the agent's user, with the HOME, PATH
// and DSH_HOME that the agent's DSH has and nothing of root's environment or terminal.
//
// It is how root looks into an agent's home: there, any path may be a link to a file that only root can
// open, and any program may be the agent's own. Its output is likewise the agent's to choose.
func (a *Agent) Command(ctx context.Context, args ...string) *exec.Cmd {
	return a.program(ctx, self, args...)
}

// Output runs [Agent.Command] for a bounded time. It returns the start of all that it printed, made safe for a terminal.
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
	file := &envfile.File{}
	if a.Instance != nil && a.Instance.DSH != nil && a.Instance.DSH.File != nil {
		file = a.Instance.DSH.File
	}
	cmd.Dir, cmd.WaitDelay = "/", time.Second
	cmd.Env = []string{"HOME=" + account.HomeDir, "USER=" + a.User, "PATH=" + cmp.Or(file.Get(settingPath), systemPath), settingHome + "=" + a.DSHHome}
	for _, name := range audienceVariables {
		cmd.Env = append(cmd.Env, name+"="+file.Get(name))
	}
	if zone, ok := os.LookupEnv("TZ"); ok {
		cmd.Env = append(cmd.Env, "TZ="+zone)
	}
	// In a session of its own, it can't type into root's terminal.
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: fileperm.Of(uid).Credential(), Setsid: true}
	return cmd
}

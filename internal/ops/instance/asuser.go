package instance

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"syscall"
	"time"

	"github.com/subgate/subgate/internal/ops/fileperm"
)

// systemPath is the PATH that systemd gives a service.
const systemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Command returns a command by which root runs this subgate as the agent's user, with the HOME, PATH
// and DSH_HOME that the agent's DSH has and nothing of root's environment or terminal.
//
// It is how root looks into an agent's home: there, any path may be a link to a file that only root can
// open, and any program may be the agent's own. Its output is likewise the agent's to choose.
func (a *Agent) Command(ctx context.Context, args ...string) *exec.Cmd {
	// The kernel runs the program by this name even from a folder that is closed to the agent.
	return a.program(ctx, "/proc/self/exe", args...)
}

func (a *Agent) program(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, name, args...)
	account, err := user.Lookup(a.User)
	if err != nil {
		cmd.Err = err
		return cmd
	}
	uid, _ := strconv.Atoi(account.Uid) // On Linux it is a number.
	path := ""
	if a.Instance != nil && a.Instance.DSH != nil && a.Instance.DSH.File != nil {
		path = a.Instance.DSH.File.Get(settingPath)
	}
	cmd.Dir, cmd.WaitDelay = "/", time.Second
	cmd.Env = []string{"HOME=" + account.HomeDir, "USER=" + a.User, "PATH=" + cmp.Or(path, systemPath), settingHome + "=" + a.DSHHome}
	if zone, ok := os.LookupEnv("TZ"); ok {
		cmd.Env = append(cmd.Env, "TZ="+zone)
	}
	// In a session of its own, it can't type into root's terminal.
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: fileperm.Of(uid).Credential(), Setsid: true}
	return cmd
}

package signin

import (
	"context"
	"fmt"
	"io"
	"os"
	"syscall"

	"github.com/subgate/subgate/internal/gateway/credential"
	"github.com/subgate/subgate/internal/gateway/engine/install"
	"github.com/subgate/subgate/internal/gateway/engine/withheld"
	"github.com/subgate/subgate/internal/gateway/settings"
	"github.com/subgate/subgate/internal/peer"
)

// Login replaces this process with the engine's own `auth login`, for this OS user. It returns only if that fails.
// The sign-in is between the user and the vendor: subgate sees none of it.
func Login(ctx context.Context, args []string, out io.Writer) error {
	config, err := settings.Load(os.Environ())
	if err != nil {
		return err
	}
	path, err := install.Resolve(ctx, config.Engine, out)
	if err != nil {
		return err
	}
	self := peer.User(os.Geteuid())
	switch {
	case self == 0:
		fmt.Fprintln(out, "This signs in root, whose gateway can't run built-in tools. For an agent, run: sudo -iu USER subgate login")
	case config.Auth != credential.Login:
		fmt.Fprintf(out, "A gateway uses this sign-in only with GATEWAY_AUTH=login, which is not the default here. "+
			"For an agent, `sudo subgate agent add %s --auth login` sets it.\n", self)
	}
	err = syscall.Exec(path, append([]string{path, "auth", "login"}, args...), withheld.Remove(os.Environ()))
	return fmt.Errorf("start the engine at %s: %w", path, err)
}

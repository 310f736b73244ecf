package instance

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/subgate/subgate/internal/ops/poll"
	"github.com/subgate/subgate/internal/peer"
)

const (
	nft = "/usr/sbin/nft"
	// guardDir has a folder for each running guard, from which DSH's unit takes its port.
	guardDir = "/run/subgate-guard"

	// pageRules refuses each new connection to a port of this machine, over IPv4 and IPv6, unless one
	// of some users makes it. A table with the flag "owner" lives as long as the nft that made it, and
	// no other process can change it: it outlasts the "flush ruleset" with which a firewall reloads.
	// They are on one line because nft then applies them in one step.
	pageRules = `table inet %s { flags owner; chain output { type filter hook output priority filter; ` +
		`tcp dport %d oiftype loopback tcp flags & (syn | ack) == syn jump page; }; ` +
		`chain page { meta skuid { %s } accept; meta l4proto tcp reject with tcp reset; }; }`

	// nobody is the uid that Linux sets aside for a user with no rights.
	nobody peer.User = 65534
)

// ErrPageOpen means that a local user who wasn't allowed can reach a DSH's page, and so the agent's shell.
var ErrPageOpen = errors.New("any local user can reach DSH's page")

// pageUsers returns those who may reach the page: the same who may call the gateway.
func (i *Instance) pageUsers() ([]peer.User, error) {
	if err := i.settingsErr(); err != nil {
		return nil, err
	}
	agent, err := peer.ParseUser(i.User)
	if err != nil {
		return nil, err
	}
	users := append([]peer.User{0, agent}, i.Settings.AllowUsers...)
	slices.Sort(users)
	return slices.Compact(users), nil
}

func rules(table string, port int, users ...peer.User) string {
	var uids []string
	for _, user := range users {
		uids = append(uids, strconv.FormatUint(uint64(user), 10))
	}
	return fmt.Sprintf(pageRules, table, port, strings.Join(uids, ", "))
}

// checkFirewall returns an error unless this machine can guard a page. It changes nothing.
func (m Machine) checkFirewall(ctx context.Context) error {
	const otherwise = "or add --open-page if every local user, and so every other agent, may have this agent's shell"
	if _, err := os.Stat(m.path(nft)); err != nil {
		return errors.New("keeping other users from DSH's page needs nft; run `apt install nftables`, " + otherwise)
	}
	if _, err := run(ctx, m.path(nft), "--check", rules("subgate_check", 1, 0)); err != nil {
		return fmt.Errorf("this machine can't keep other users from DSH's page, which needs nftables on Linux 5.12 or later. Mend that, %s.\n%w", otherwise, err)
	}
	return nil
}

// Guard keeps other users from the page of a user's DSH until ctx ends. It calls ready once they are kept out.
func (m Machine) Guard(ctx context.Context, user string, ready func()) error {
	i := m.read(user)
	if i.DSH == nil {
		return fmt.Errorf("%s has no DSH; `subgate agent add %[1]s --dsh` makes one", user)
	}
	users, err := i.pageUsers()
	if err != nil {
		return err
	}
	if err := os.WriteFile(m.path(guardDir, user, "port.env"), fmt.Appendf(nil, "SUBGATE_GUARDED_PORT=%d\n", i.DSH.Port), 0o644); err != nil {
		return err
	}
	if i.DSH.Open {
		ready()
		<-ctx.Done()
		return nil
	}
	if err := m.checkFirewall(ctx); err != nil {
		return err
	}

	holder := exec.CommandContext(ctx, m.path(nft), "--interactive")
	holder.Env, holder.Stderr = []string{"HOME=/nonexistent"}, os.Stderr // It would keep a history there.
	commands, err := holder.StdinPipe()
	if err != nil {
		return err
	}
	if err := holder.Start(); err != nil {
		return err
	}
	// With the pid in its name, no table that is left from before can pass for this one.
	table := fmt.Sprintf("subgate_page_%d_%d", i.DSH.Port, holder.Process.Pid)
	if _, err = io.WriteString(commands, rules(table, i.DSH.Port, users...)+"\n"); err == nil {
		// In this mode nft reports no success, and no failure ends it.
		err = poll.Until(ctx, startTimeout, func(ctx context.Context) (bool, error) {
			_, err := run(ctx, m.path(nft), "list", "table", "inet", table)
			return err == nil, err
		})
	}
	if err != nil {
		commands.Close()
		return errors.Join(fmt.Errorf("load the page's firewall rule: %w", err), holder.Wait())
	}
	ready()
	err = holder.Wait()
	if ctx.Err() != nil {
		return nil //nolint:nilerr // We ended it.
	}
	return errors.Join(errors.New("nft has ended, and the page's firewall rule with it"), err)
}

// TryPage connects to the page of the instance's DSH as a user who isn't allowed, which only root can do.
// It returns nil if the page is up and refuses that user, and [ErrPageOpen] if it lets them in.
func (i *Instance) TryPage(ctx context.Context) error {
	users, err := i.pageUsers()
	if err != nil {
		return err
	}
	if err := i.reachPage(ctx); err != nil {
		return err
	}
	stranger := nobody
	for slices.Contains(users, stranger) {
		stranger--
	}
	for _, host := range []string{"127.0.0.1", "::1"} {
		err := connectAs(ctx, stranger, net.JoinHostPort(host, strconv.Itoa(i.DSH.Port)))
		if err == nil {
			return ErrPageOpen
		}
		// The machine may have no IPv6.
		if !errors.Is(err, syscall.ECONNREFUSED) && host != "::1" {
			return err
		}
	}
	return nil
}

// reachPage returns an error unless a process of the agent's listens on the page's port.
func (i *Instance) reachPage(ctx context.Context) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", "127.0.0.1:"+strconv.Itoa(i.DSH.Port))
	if err != nil {
		return err
	}
	defer conn.Close()
	owner, err := peer.Server(ctx, conn)
	if err == nil && owner.String() != i.User {
		return fmt.Errorf("port %d is held by %s, not by %s; choose another with --page-port", i.DSH.Port, owner, i.User)
	}
	return err
}

// connectAs opens and closes a connection that the kernel takes for a user's.
func connectAs(ctx context.Context, user peer.User, address string) error {
	result := make(chan error)
	go func() {
		// A socket belongs to the file system uid of the thread that makes it. This thread ends with the goroutine.
		runtime.LockOSThread()
		_ = unix.Setfsuid(int(user)) // It reports no failure, but a second call tells what the first did.
		if now, _ := unix.SetfsuidRetUid(-1); now != int(user) {
			result <- errors.New("only root can connect as another user")
			return
		}
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		if err == nil {
			conn.Close()
		}
		result <- err
	}()
	return <-result
}

package instance

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/subgate/subgate/internal/ops/firewall"
	"github.com/subgate/subgate/internal/peer"
)

const (
	// guardDir has a folder for each running guard. DSH's unit reads the page's port from there.
	guardDir = "/run/subgate-guard"

	// nobody is the uid that Linux sets aside for a user with no rights.
	nobody peer.User = 65534
)

// ErrPageOpen means that a local user who wasn't allowed can reach a DSH's page, and so the agent's shell.
var ErrPageOpen = errors.New("any local user can reach DSH's page")

// pageUsers returns the users who may reach the page, who are the same as those who may call the gateway.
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

// checkFirewall returns an error unless this machine can guard a page.
func (m Machine) checkFirewall() error {
	check := m.CheckFirewall
	if check == nil {
		check = firewall.Check
	}
	if err := check(); err != nil {
		return fmt.Errorf("this machine can't keep other users from DSH's page, which needs nftables in Linux 5.12 or later: %w. "+
			"Fix that, or add --open-page if every local user, and so every other agent, may have this agent's shell", err)
	}
	return nil
}

// Guard keeps other users from the page of a user's DSH until ctx ends. It calls ready once the firewall rule is in force.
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
	if !i.DSH.Open {
		rule, err := firewall.Restrict(i.DSH.Port, users)
		if err != nil {
			return err
		}
		defer rule.Close()
	}
	ready()
	<-ctx.Done()
	return nil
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

// connectAs opens and closes a connection that the kernel attributes to a user.
func connectAs(ctx context.Context, user peer.User, address string) error {
	result := make(chan error)
	go func() {
		// A socket belongs to the file system user ID of the thread that creates it. The locked thread is discarded when the
		// goroutine ends.
		runtime.LockOSThread()
		_ = unix.Setfsuid(int(user)) // The call never reports failure, so a second call checks its effect.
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

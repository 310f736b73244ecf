package chaos

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

// fault is something that goes wrong. It is over at once if it has no end.
type fault struct {
	name       string
	begin, end func(*world)
}

// The oracle treats these faults specially.
const (
	pause    = "pause"
	fullDisk = "full disk"
	dshDown  = "DSH down"
)

var faults = []fault{
	{name: "DSH killed", begin: (*world).killDSH},
	{name: "DSH stopped", begin: (*world).stopDSH},
	{name: dshDown, begin: (*world).killDSH, end: func(*world) {}},
	{name: "bridge killed", begin: func(w *world) {
		w.crashes++
		w.signal(w.bridges(), syscall.SIGKILL)
	}},
	{name: "engines killed", begin: func(w *world) { w.signal(w.engines(), syscall.SIGKILL) }},
	{name: "gateways restarted", begin: func(w *world) {
		w.eachGateway(func(g *trial.Gateway) error { return g.Restart(w.t.Context()) })
	}},
	{name: "gateways killed", begin: func(w *world) {
		w.eachGateway(func(g *trial.Gateway) error { return g.Crash(w.t.Context()) })
	}},
	{name: "gateways down", begin: func(w *world) {
		w.eachGateway(func(g *trial.Gateway) error { g.Kill(); return nil })
		w.gatewaysAreDown = true
	}, end: func(w *world) {
		w.gatewaysAreDown = false
		w.eachGateway(func(g *trial.Gateway) error { return g.Start(w.t.Context()) })
	}},
	{name: "bridge frozen", begin: func(w *world) { w.freeze(w.bridges()) }},
	{name: "engines frozen", begin: func(w *world) { w.freeze(w.engines()) }},
	{name: fullDisk, begin: (*world).fillDisk, end: func(w *world) { testbed.Must(w.t, os.Remove(w.ballast())) }},
	{name: pause, begin: func(w *world) { w.command("pause") }, end: func(w *world) { w.command("resume") }},
	{name: "vendor down", begin: func(w *world) { w.vendorIsDown.Store(true) }, end: func(w *world) { w.vendorIsDown.Store(false) }},
	{name: "overload in mid-stream", begin: func(w *world) { w.streamsFail.Store(true) }, end: func(w *world) { w.streamsFail.Store(false) }},
	{name: "dead token", begin: func(w *world) { w.tokenIsDead.Store(true) }, end: func(w *world) {
		w.tokenIsDead.Store(false)
		w.changeToken()
	}},
	{name: "full window", begin: func(w *world) {
		w.model.SetPlan(scripted.Plan{FiveHour: scripted.Window{Used: 1, Resets: time.Now().Add(time.Hour)}})
	}, end: func(w *world) {
		w.model.SetPlan(scripted.Plan{})
		w.changeToken()
	}},
}

// killDSH and stopDSH leave the next start to [world.supervise].
func (w *world) killDSH() { w.endDSH(w.dsh.Kill) }

func (w *world) stopDSH() { w.endDSH(w.dsh.Stop) }

func (w *world) endDSH(end func()) {
	if w.dshIsUp {
		w.note("DSH goes down")
		end()
		w.crashes++
		w.dshIsUp, w.sentSinceBoot, w.closedAtFullDisk = false, nil, nil
	}
}

func (w *world) eachGateway(do func(*trial.Gateway) error) {
	if w.gatewaysAreDown {
		return
	}
	for _, gateway := range w.gateways {
		testbed.Must(w.t, do(gateway))
	}
}

// command runs a command of subgate's on the owner's gateway, at once or when that is up again.
func (w *world) command(name string) {
	w.commands = append(w.commands, name)
	w.supervise()
}

func (w *world) changeToken() {
	testbed.Must(w.t, w.gateways[0].WriteFile(w.gateways[0].TokenFile, trial.Token+rand.Text()+"\n"))
}

func (w *world) bridges() []int {
	if !w.dshIsUp {
		return nil
	}
	return w.children(w.dsh.PID(), "bridge")
}

func (w *world) engines() (pids []int) {
	w.eachGateway(func(g *trial.Gateway) error {
		pids = append(pids, w.children(g.PID(), "--input-format=stream-json")...)
		return nil
	})
	return pids
}

// children returns the children of one of the test's own processes that have a certain argument.
func (w *world) children(parent int, argument string) (pids []int) {
	all, err := procfs.AllProcs()
	testbed.Must(w.t, err)
	for _, process := range all {
		if stat, err := process.Stat(); err == nil && stat.PPID == parent {
			if arguments, _ := process.CmdLine(); slices.Contains(arguments, argument) {
				pids = append(pids, process.PID)
			}
		}
	}
	return pids
}

func (w *world) signal(pids []int, signal syscall.Signal) {
	w.note("signal %q goes to %d processes", signal, len(pids))
	for _, pid := range pids {
		_ = syscall.Kill(pid, signal) // It may have ended by itself.
	}
}

func (w *world) freeze(pids []int) {
	w.signal(pids, syscall.SIGSTOP)
	time.Sleep(slowness)
	w.signal(pids, syscall.SIGCONT)
}

// mountDisk mounts the small file system that holds DSH's home and the gateways' state.
func (w *world) mountDisk() {
	testbed.NeedRoot(w.t)
	var err error
	w.disk, err = os.MkdirTemp("/tmp", "subgate-chaos-") // The gateways' user must be able to reach it.
	testbed.Must(w.t, err)
	w.t.Cleanup(func() { testbed.Must(w.t, os.Remove(w.disk)) })
	testbed.Must(w.t, syscall.Mount("subgate-chaos", w.disk, "tmpfs", 0, "size=32m,mode=755"))
	w.t.Cleanup(func() { testbed.Must(w.t, syscall.Unmount(w.disk, syscall.MNT_DETACH)) })
}

func (w *world) ballast() string { return filepath.Join(w.disk, "ballast") }

func (w *world) fillDisk() {
	w.diskWasFull = true
	for _, log := range w.readLogs() {
		if w.dshIsUp && !w.dsh.Session(log.id).IsLive() {
			w.closedAtFullDisk = append(w.closedAtFullDisk, log.root)
		}
	}
	file, err := os.Create(w.ballast())
	testbed.Must(w.t, err)
	defer file.Close()
	for block := make([]byte, 64<<10); err == nil; {
		_, err = file.Write(block)
	}
	if !errors.Is(err, syscall.ENOSPC) {
		w.t.Fatal(err)
	}
}

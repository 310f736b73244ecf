package ask

import (
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

const (
	// presenceTimeout is how long a person counts as present after they last typed.
	presenceTimeout = 10 * time.Minute
	// A terminal is created shortly before its session starts, and its access time is then that of its creation.
	// An access time from this long before the session's start, to this long after it, is therefore not typing.
	creationLead, creationLag = 10 * time.Second, 100 * time.Millisecond

	ptsMajor = 136
	// clockTick is the unit of a process's start time in /proc.
	clockTick = 10 * time.Millisecond
)

// keyboard is a terminal device on which a person may have typed this command.
type keyboard struct {
	path         string
	sessionStart time.Time
}

// findKeyboards returns the terminals that have this process in their foreground: its own, and those from which
// a program such as sudo relays to it. A background job has none, whoever types in the shell that started it.
func findKeyboards() (keyboards []keyboard) {
	var devices []int
	for pid := os.Getpid(); pid > 0; {
		process, err := statOf(pid)
		switch {
		case err != nil:
			return keyboards
		case process.TTY == 0 && len(devices) > 0:
			return keyboards // This is a server, such as tmux or sshd.
		case process.TTY == 0, slices.Contains(devices, process.TTY): // `su -c` starts its command with no terminal.
		case !hasForeground(process.PGRP, process.TPGID):
			return keyboards
		default:
			devices = append(devices, process.TTY)
			keyboards = append(keyboards, keyboard{devicePath(uint64(process.TTY)), startOf(process.Session)})
		}
		pid = process.PPID
	}
	return keyboards
}

// hasForeground reports whether a process group may read a terminal whose foreground group is the given one.
// In a pipeline, sudo keeps the foreground of its own terminal until the command first asks for it.
func hasForeground(group, foreground int) bool {
	if group == foreground {
		return true
	}
	holder, err := statOf(foreground)
	return err == nil && holder.Comm == "sudo" && holder.Session == foreground
}

func statOf(pid int) (procfs.ProcStat, error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return procfs.ProcStat{}, err
	}
	return process.Stat()
}

// startOf returns when a process started, or the zero time if that can't be read.
// The method of procfs can be a second early, which is too coarse here.
func startOf(pid int) time.Time {
	var uptime unix.Timespec
	process, err := statOf(pid)
	if err != nil || unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) != nil {
		return time.Time{}
	}
	return time.Now().Add(time.Duration(process.Starttime)*clockTick - time.Duration(uptime.Nano()))
}

// devicePath names the terminal itself. /dev/tty won't do, because all terminals share its access time.
func devicePath(device uint64) string {
	if unix.Major(device) == ptsMajor {
		return fmt.Sprintf("/dev/pts/%d", unix.Minor(device))
	}
	return fmt.Sprintf("/dev/char/%d:%d", unix.Major(device), unix.Minor(device))
}

// lastTyped returns when a program last read a key from the terminal, or the zero time if none has.
// The kernel keeps that as the device's access time, which may be up to eight seconds behind.
func (k keyboard) lastTyped() time.Time {
	var device unix.Stat_t
	if unix.Stat(k.path, &device) != nil {
		return time.Time{}
	}
	accessed := time.Unix(device.Atim.Unix())
	if accessed.After(k.sessionStart.Add(-creationLead)) && accessed.Before(k.sessionStart.Add(creationLag)) {
		return time.Time{}
	}
	return accessed
}

// presence tells whether a person is waiting for the answer.
type presence struct {
	keyboards []keyboard
	// enteredAt is when the person last gave this command a question, or pressed Enter to continue one.
	enteredAt time.Time
}

// lastWord returns when the person last typed, or the zero time if nobody has.
func (p presence) lastWord() time.Time {
	last := p.enteredAt
	for _, keyboard := range p.keyboards {
		if typed := keyboard.lastTyped(); typed.After(last) {
			last = typed
		}
	}
	return last
}

// isRecent compares by the wall clock, so that the time for which a laptop was asleep counts.
func isRecent(lastWord time.Time) bool { return time.Since(lastWord.Round(0)).Abs() < presenceTimeout }

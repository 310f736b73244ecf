package main

import (
	"os"
	"time"

	"github.com/prometheus/procfs"
)

const (
	// The machine is quiet when the benchmark's children have used at most one tick of CPU, 10 ms, in quietTime.
	quietTime     = 100 * time.Millisecond
	maxQuietTries = 50
	mebibyte      = 1 << 20
)

// descendants returns the processes below root.
func descendants(h *harness, root int) (found []procfs.ProcStat) {
	all, err := procfs.AllProcs()
	h.check(err)
	children := map[int][]procfs.ProcStat{}
	for _, process := range all {
		if stat, err := process.Stat(); err == nil { // It may have ended meanwhile.
			children[stat.PPID] = append(children[stat.PPID], stat)
		}
	}
	found = children[root]
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i].PID]...)
	}
	return found
}

// awaitQuiet waits until the engines that are starting or ending, of every contender, have left the cores.
func awaitQuiet(h *harness) {
	look := func() (ticks, count int) {
		for _, stat := range descendants(h, os.Getpid()) {
			ticks, count = ticks+int(stat.UTime+stat.STime), count+1
		}
		return ticks, count
	}
	ticks, count := look()
	for range maxQuietTries {
		time.Sleep(quietTime)
		ticksBefore, countBefore := ticks, count
		if ticks, count = look(); count == countBefore && ticks-ticksBefore <= 1 {
			return
		}
	}
}

// peakMemory returns the most resident memory that a process has had, in MiB.
func peakMemory(h *harness, pid int) float64 {
	process, err := procfs.NewProc(pid)
	h.check(err)
	status, err := process.NewStatus()
	h.check(err)
	return float64(status.VmHWM) / mebibyte
}

// footprint returns the memory of a process in MiB: all of it (RSS), and its share (PSS), in which
// a page that several processes have is split among them. Both count what has been swapped out.
func footprint(pid int) (whole, share float64) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return 0, 0 // It has ended, and holds nothing.
	}
	rollup, _ := process.ProcSMapsRollup()
	return float64(rollup.Rss+rollup.Swap) / mebibyte, float64(rollup.Pss+rollup.SwapPss) / mebibyte
}

// awaitIdle waits until no thread of the processes is running or waiting for a core, and none has run between two
// looks. Unlike [awaitQuiet], it doesn't depend on how busy the machine is.
func awaitIdle(h *harness, pids ...int) {
	look := func() (runs uint64, isBusy bool) {
		for _, pid := range pids {
			threads, err := procfs.AllThreads(pid)
			h.check(err)
			for _, thread := range threads { // One that has just ended gives zero values.
				stat, _ := thread.Stat()
				scheduled, _ := thread.Schedstat()
				runs, isBusy = runs+scheduled.RunTimeslices, isBusy || stat.State == "R" || stat.State == "D"
			}
		}
		return runs, isBusy
	}
	for before := uint64(0); ; time.Sleep(2 * time.Millisecond) {
		runs, isBusy := look()
		if !isBusy && runs == before {
			return
		}
		before = runs
	}
}

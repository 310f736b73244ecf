package ask

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/subgate/subgate/agentstream"
)

const (
	// presenceInterval is how often a run checks that its person is still there.
	presenceInterval = time.Second
	// statusInterval is how often a held run asks whether the hold has ended.
	statusInterval = 3 * time.Second
	// keyInterval bounds how long a wait for a key goes without noticing that it was cancelled.
	keyInterval = 200 * time.Millisecond
)

// findTerminal looks for the terminal at which a person could see and continue a held run.
// In the middle of a pipeline, that is the controlling terminal.
func (c *Command) findTerminal() (release func()) {
	release = func() {}
	standard := []*os.File{c.In, c.Out, c.Err}
	if i := slices.IndexFunc(standard, isTerminal); i >= 0 {
		c.tty = standard[i]
	} else if controlling, err := os.OpenFile("/dev/tty", os.O_RDWR, 0); err == nil {
		c.tty, release = controlling, func() { controlling.Close() }
	}
	if c.tty != nil && inBackground(c.tty) {
		c.tty = nil
	}
	if c.tty != nil && !c.Unattended {
		c.presence.keyboards = findKeyboards()
	}
	if c.Attended {
		c.presence.enteredAt = time.Now()
	}
	c.awaitEnter = c.readEnter
	return release
}

func inBackground(tty *os.File) bool {
	foreground, err := unix.IoctlGetUint32(int(tty.Fd()), unix.TIOCGPGRP) // It fails for a terminal that isn't the controlling one.
	return err == nil && !hasForeground(unix.Getpgrp(), int(foreground))
}

// markAudience says in a request who waits for its answer.
func (c *Command) markAudience(request *agentstream.Request) {
	request.LastWordAt = c.presence.lastWord()
	request.Unattended = !c.Attended && !isRecent(request.LastWordAt)
	request.Scheduled = request.Unattended && c.tty == nil
}

// watchPresence tells the gateway when the person has left an attended run. It returns once it has, or when ctx is done.
func (c *Command) watchPresence(ctx context.Context, conversationID string) {
	for sleep(ctx, presenceInterval) {
		if !isRecent(c.presence.lastWord()) {
			// If the call fails, or comes before the gateway has the run, it is repeated.
			if runs, _ := c.Client.Leave(ctx, conversationID); runs > 0 {
				return
			}
		}
	}
}

// resumableHold returns the hold that ended a run, provided that there is a terminal
// to wait at, and that posting the same messages again would repeat no tool.
func (c *Command) resumableHold(err error) *agentstream.Error {
	if failure, ok := errors.AsType[*agentstream.Error](err); ok && failure.Code == agentstream.CodeHeld && c.tty != nil && (failure.Kept || failure.Retryable) {
		return failure
	}
	return nil
}

// awaitRelease waits until the person presses Enter or no hold covers the request. It reports false if the wait was given up.
func (c *Command) awaitRelease(ctx context.Context, request agentstream.Request, held *agentstream.Error) bool {
	note := fmt.Sprintf("[held: %s]\n[Waiting for the hold to end. Press Enter to continue now, or Ctrl-C to stop.]\n", printable(held.Message))
	if fmt.Fprint(c.Err, note); !isTerminal(c.Err) {
		fmt.Fprint(c.tty, note)
	}
	waiting, release := context.WithCancel(ctx)
	defer release()
	go func() {
		for sleep(waiting, statusInterval) {
			// A gateway that doesn't answer may be restarting, so the wait continues.
			status, err := c.status(waiting)
			request.Unattended = !c.Attended && !isRecent(request.LastWordAt)
			if err == nil && !isStillHeld(&request, held, status.Holds) {
				release()
			}
		}
	}()
	if c.awaitEnter(waiting) {
		c.presence.enteredAt = time.Now()
		return true
	}
	return waiting.Err() != nil && ctx.Err() == nil
}

// isStillHeld reports whether any hold covers a request. The call that was held may have been to a model that the request doesn't
// name, such as a sub-agent's or the one behind an alias. So the request takes the model of the hold that stopped it.
func isStillHeld(request *agentstream.Request, held *agentstream.Error, holds []agentstream.Hold) bool {
	for _, hold := range holds {
		if hold.Model != "" && hold.Message == held.Message {
			request.Model = hold.Model
		}
	}
	return slices.ContainsFunc(holds, func(hold agentstream.Hold) bool { return hold.Covers(request, time.Now()) })
}

// readEnter reads the terminal until Enter is pressed. It reports false if ctx ends first, or the input does.
func (c *Command) readEnter(ctx context.Context) bool {
	input := make([]byte, editorLine)
	if !inBackground(c.tty) {
		_ = unix.IoctlSetInt(int(c.tty.Fd()), unix.TCSBRK, 1) // This is tcdrain, by which sudo learns that it must pass keys on.
	}
	for ctx.Err() == nil {
		if inBackground(c.tty) { // Reading would stop the process.
			sleep(ctx, keyInterval)
		} else if hasInput(int(c.tty.Fd()), keyInterval) && !inBackground(c.tty) {
			n, err := c.tty.Read(input)
			if err != nil || strings.ContainsAny(string(input[:n]), lineBreaks) {
				return err == nil
			}
		}
	}
	return false
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-time.After(duration):
		return true
	case <-ctx.Done():
		return false
	}
}

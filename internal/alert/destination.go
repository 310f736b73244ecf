package alert

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/subgate/subgate/internal/printable"
)

// sendTimeout bounds one attempt to deliver an alert.
const sendTimeout = 30 * time.Second

var errTimedOut = fmt.Errorf("it did not finish within %s", sendTimeout)

// Test returns the alert by which an owner checks a destination.
func Test(agents ...string) Message {
	return Message{Kind: KindTest, Severity: Info, Agents: agents, Lines: []string{"This is a test. Alerts reach you."}}
}

// Command returns a destination that runs a program with an alert's text as its one argument. prepare makes the
// process, as [exec.CommandContext] does, and so chooses its user and its environment.
func Command(program string, prepare func(ctx context.Context, name string, args ...string) *exec.Cmd) Destination {
	return Destination{ID: program, Send: func(ctx context.Context, m Message) error {
		ctx, cancel := context.WithTimeoutCause(ctx, sendTimeout, errTimedOut)
		defer cancel()
		cmd := prepare(ctx, program, m.Text())
		cmd.Env = append(cmd.Environ(), "SUBGATE_ALERT_KIND="+m.Kind, "SUBGATE_ALERT_SEVERITY="+string(m.Severity), "SUBGATE_ALERT_AGENT="+strings.Join(m.Agents, ","))
		var stderr start
		cmd.Stderr, cmd.WaitDelay = &stderr, time.Second
		// In a session of its own, a script that runs out of time can be killed together with its children.
		if cmd.SysProcAttr == nil {
			cmd.SysProcAttr = &syscall.SysProcAttr{}
		}
		cmd.SysProcAttr.Setsid = true
		cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }

		err := cmd.Run()
		switch {
		case err == nil || errors.Is(err, exec.ErrWaitDelay): // The program may leave a child to do the sending.
			return nil
		case ctx.Err() != nil:
			err = context.Cause(ctx)
		case errors.Is(err, fs.ErrNotExist) || errors.Is(err, exec.ErrNotFound) || errors.Is(err, syscall.ENOEXEC):
			err = fmt.Errorf("%w; it must be one program with no arguments, and a script must start with #!, with no byte order mark, and have Unix line ends", err)
		case len(stderr) > 0:
			err = fmt.Errorf("%w: %s", err, printable.Excerpt(string(stderr), maxDetailRunes))
		}
		return fmt.Errorf("the alert command %s failed: %w", program, err)
	}}
}

// start keeps the first bytes that are written to it.
type start []byte

func (s *start) Write(p []byte) (int, error) {
	*s = append(*s, p[:min(len(p), maxTextBytes-len(*s))]...)
	return len(p), nil
}

// priorities are ntfy's names for the severities.
var priorities = map[Severity]string{Urgent: "urgent", Warning: "default", Info: "low"}

// poster follows no redirect, which would turn the POST into a GET and drop the alert.
var poster = &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}

// URL returns a destination that posts an alert's text, with the headers that ntfy takes. The address is a secret.
func URL(address string) Destination {
	return Destination{ID: "url", Send: func(ctx context.Context, m Message) error {
		header := http.Header{
			"Title": {m.sender() + ": " + m.Kind}, "Priority": {priorities[m.Severity]}, "Content-Type": {"text/plain; charset=utf-8"},
		}
		if err := request(ctx, poster, http.MethodPost, address, header, m.Text()); err != nil {
			return fmt.Errorf("the post to the alert URL failed: %w", err)
		}
		return nil
	}}
}

// Heartbeat requests the address at which an outside monitor expects to hear from this machine.
func Heartbeat(ctx context.Context, address string) error {
	if err := request(ctx, http.DefaultClient, http.MethodGet, address, http.Header{}, ""); err != nil {
		return fmt.Errorf("the heartbeat failed: %w", err)
	}
	return nil
}

// request returns an error that never quotes the address.
func request(ctx context.Context, client *http.Client, method, address string, header http.Header, body string) error {
	ctx, cancel := context.WithTimeoutCause(ctx, sendTimeout, errTimedOut)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, address, strings.NewReader(body))
	if err != nil {
		return errors.New("it is not a URL")
	}
	// Alerts are rare, and a connection that has been idle for hours may be dead.
	request.Header, request.Close = header, true
	response, err := client.Do(request)
	if failed, isURLError := errors.AsType[*url.Error](err); isURLError {
		return failed.Err
	} else if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusMultipleChoices {
		return fmt.Errorf("the server answered %s", printable.Excerpt(response.Status, maxTitleRunes))
	}
	return nil
}

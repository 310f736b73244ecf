// Package ask implements `subgate ask`: it sends a person's questions to a gateway, and prints the answers.
package ask

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/ops/instance"
)

// cause labels our runs in the gateway's ledger.
const cause = "ask"

var errStopped = errors.New("the answer was stopped")

// Command is one invocation of `subgate ask`.
type Command struct {
	Agent  *instance.Agent
	Client *agentstream.Client
	// Request holds the settings that were given. With Continue, the others are the last conversation's.
	Request agentstream.Request
	// Files go with the first question.
	Files []string
	// StoreDir holds the last conversation of each folder, for as long as Keep says.
	StoreDir string
	Keep     time.Duration
	Continue bool
	// JSON prints the events instead of the text.
	JSON bool
	// NoStdin keeps the command from reading In.
	NoStdin bool
	// Attended and Unattended override the guess whether a person is waiting.
	Attended, Unattended bool
	// The answer goes to Out. Tools, warnings and prompts go to Err.
	In, Out, Err *os.File

	store    store
	presence presence
	// tty is nil if there is no terminal, or the command runs in its background.
	tty *os.File
	// awaitEnter reports whether the person pressed Enter before the context or the input ended.
	awaitEnter func(context.Context) bool
}

// Run answers text, with the files and whatever is piped in.
// At a terminal and with no text, it holds a conversation.
func (c *Command) Run(ctx context.Context, text string) error {
	defer c.findTerminal()()
	if err := c.prepare(ctx); err != nil {
		return err
	}
	attached, err := readFiles(ctx, c.Files, c.Err)
	if err != nil {
		return err
	}
	switch {
	case c.NoStdin:
	case isTerminal(c.In) && text == "":
		return c.converse(ctx, attached)
	case !isTerminal(c.In):
		piped, err := readPipe(ctx, c.In, c.Err)
		switch {
		case err != nil:
			return err
		case piped.Type != agentstream.BlockText:
			attached = append(attached, piped)
		case text != "" && piped.Text != "":
			text += "\n\n" + piped.Text
		default:
			text += piped.Text
		}
	}
	if strings.TrimSpace(text) == "" && len(attached) == 0 {
		return errors.New(`nothing to ask: try subgate ask "a question", or pipe one in`)
	}
	return c.ask(ctx, attached, text)
}

// prepare completes the settings of the conversation.
func (c *Command) prepare(ctx context.Context) error {
	folder, _ := os.Getwd() // A question can be answered even if the folder has been deleted.
	if forgetOld(c.StoreDir, c.Keep); c.Keep > 0 {
		c.store = newStore(c.StoreDir, cmp.Or(c.Agent.User, c.Agent.URL), folder)
	}
	r := &c.Request
	r.Stream, r.Cause, r.ConversationID = true, cause, "ask-"+rand.Text()
	if c.Continue {
		last, err := c.store.load()
		if err != nil {
			return fmt.Errorf("--continue: %w", err)
		}
		r.ConversationID, r.Messages = last.ConversationID, last.Messages
		r.Model, r.System, r.Effort = cmp.Or(r.Model, last.Model), cmp.Or(r.System, last.System), cmp.Or(r.Effort, last.Effort)
		r.Cwd, r.BuiltinTools = cmp.Or(r.Cwd, last.Cwd), cmp.Or(r.BuiltinTools, last.BuiltinTools)
	}
	// After `sudo -u`, the caller may be in a folder that they can't read.
	if !filepath.IsAbs(r.Cwd) && unix.Access(folder, unix.R_OK|unix.X_OK) == nil && c.isOwnGateway(ctx) {
		r.Cwd = filepath.Join(folder, r.Cwd)
	}
	return nil
}

// isOwnGateway reports whether the gateway runs as the caller, and so can work where the caller does.
func (c *Command) isOwnGateway(ctx context.Context) bool {
	if c.Agent.User != "" {
		return c.Agent.IsCaller()
	}
	status, err := c.status(ctx) // If this fails, so will the question, with the reason.
	return err == nil && status.Process.UID == os.Geteuid()
}

func (c *Command) status(ctx context.Context) (agentstream.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, instance.CallTimeout)
	defer cancel()
	return c.Client.Status(ctx)
}

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

// converse answers what is typed, until Ctrl-D.
func (c *Command) converse(ctx context.Context, attached agentstream.Content) error {
	// Report a gateway that is down before the person types a question.
	if _, err := c.status(ctx); err != nil {
		return c.Agent.Explain(err)
	}
	screen := c.Err
	if !isTerminal(screen) {
		screen = c.In
	}
	terminal, err := openTerminal(ctx, c.In, screen)
	if err != nil {
		return err
	}
	defer terminal.close()
	c.tty, c.awaitEnter = c.In, terminal.awaitEnter
	last, _ := c.store.load() // With none, the history starts empty.
	for _, message := range last.Messages {
		if n := len(message.Content); message.Role == agentstream.RoleUser && n > 0 {
			terminal.remember(message.Content[n-1].Text)
		}
	}
	fmt.Fprintln(screen, "Type a question. Ctrl-C stops an answer, and Ctrl-D ends the conversation.")
	for {
		question, err := terminal.readQuestion()
		switch {
		case errors.Is(err, io.EOF):
			fmt.Fprintln(screen)
			return nil
		case err == nil && question != "":
			if c.presence.enteredAt = time.Now(); c.Unattended {
				c.presence.enteredAt = time.Time{}
			}
			before := len(c.Request.Messages)
			err = terminal.interruptibly(ctx, func(ctx context.Context) error { return c.ask(ctx, attached, question) })
			if len(c.Request.Messages) > before {
				attached = nil
			}
		}
		if err != nil && ctx.Err() == nil {
			fmt.Fprintln(c.Err, "subgate:", printable(err.Error()))
		}
	}
}

// ask prints the answer to a question. If the answer is complete, or was stopped after it began, both join the conversation.
func (c *Command) ask(ctx context.Context, attached agentstream.Content, text string) error {
	question := agentstream.Message{Role: agentstream.RoleUser, Content: slices.Clone(attached)}
	if strings.TrimSpace(text) != "" {
		question.Content = append(question.Content, agentstream.TextBlock(text))
	}
	request := c.Request
	request.Messages = append(slices.Clip(request.Messages), question)
	answer, err := c.stream(ctx, request)
	if err != nil && ctx.Err() != nil {
		err = errStopped
	}
	began := answer.Text() != "" || len(agentstream.EventsOf[agentstream.ToolCall](answer)) > 0
	if answer.Done() == (agentstream.Done{}) && (!began || !errors.Is(err, errStopped)) {
		return c.Agent.Explain(err)
	}
	if answer.Text() != "" {
		request.Messages = append(request.Messages, agentstream.AssistantText(answer.Text()))
	}
	c.Request = request
	// A service's user may have no home. If nothing was ever kept, --continue will say so itself.
	if err := c.store.save(&request); err != nil && c.store.exists() {
		fmt.Fprintf(c.Err, "[warning: this answer was not kept, so --continue resumes from an earlier one: %v]\n", err)
	}
	return err
}

// stream prints an answer as it comes, and returns as much as came. At a terminal, it waits through holds.
func (c *Command) stream(ctx context.Context, request agentstream.Request) (*agentstream.Answer, error) {
	answer := &agentstream.Answer{}
	out := &printer{out: c.Out, notes: c.Err, terminal: isTerminal(c.Out), json: c.JSON}
	for {
		c.markAudience(&request)
		err := c.post(ctx, &request, answer, out)
		if err == nil {
			return answer, out.finish()
		}
		request.ModelCalls = len(agentstream.EventsOf[agentstream.Usage](answer))
		if held := c.resumableHold(err); held != nil {
			if out.endLineOnTerminal(); c.awaitRelease(ctx, request, held) {
				continue
			}
		}
		if failure, ok := errors.AsType[*agentstream.Error](err); ok {
			out.print(failure)
		}
		out.endLine()
		return answer, err
	}
}

// post follows one run, whose events it prints and adds to the answer.
func (c *Command) post(ctx context.Context, request *agentstream.Request, answer *agentstream.Answer, out *printer) error {
	var watcher sync.WaitGroup
	defer watcher.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if !request.Unattended && !c.Attended {
		watcher.Go(func() { c.watchPresence(ctx, request.ConversationID) })
	}
	for event, err := range c.Client.Stream(ctx, request) {
		if err != nil {
			return err
		}
		answer.Add(event)
		if out.print(event); out.err != nil {
			return out.err
		}
	}
	return nil
}

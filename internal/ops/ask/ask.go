// Package ask puts a person's questions to a gateway, and prints the answers.
package ask

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"time"

	"golang.org/x/term"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/blocking"
	"github.com/subgate/subgate/internal/textfile"
)

const (
	// pipeNotice is how long a pipe may stay open before we say that we are waiting for it.
	pipeNotice = 3 * time.Second
	// terminalLine is the length at which a terminal cuts a typed line.
	terminalLine = 4095
)

// Session is one use of the command.
type Session struct {
	Client *agentstream.Client
	// Request holds the settings for every question.
	Request agentstream.Request
	// The answer goes to Out. Tools, warnings and prompts go to Err.
	In, Out, Err *os.File
}

// Run answers text, with whatever is piped in after it.
// At a terminal and with no text, it holds a conversation.
func (s *Session) Run(ctx context.Context, text string) error {
	s.Request.Stream = true
	if term.IsTerminal(int(s.In.Fd())) {
		if text == "" {
			return s.converse(ctx)
		}
		return s.ask(ctx, text)
	}
	notice := time.AfterFunc(pipeNotice, func() { fmt.Fprintln(s.Err, "subgate: waiting for standard input to end") })
	piped, err := blocking.Read(ctx, func() ([]byte, error) {
		return io.ReadAll(io.LimitReader(textfile.NewReader(s.In), agentstream.MaxBodyBytes+1))
	})
	notice.Stop()
	if err != nil {
		return fmt.Errorf("read standard input: %w", err)
	}
	if strings.TrimSpace(text+string(piped)) == "" {
		return errors.New(`nothing to ask: try subgate ask "a question", or pipe one in`)
	}
	if text != "" && len(piped) > 0 {
		text += "\n\n"
	}
	return s.ask(ctx, text+string(piped))
}

func (s *Session) converse(ctx context.Context) error {
	fmt.Fprintln(s.Err, "Type a question. Ctrl-D ends the conversation.")
	s.Request.ConversationID = rand.Text()
	lines := bufio.NewReader(s.In)
	for {
		fmt.Fprint(s.Err, "> ")
		line, err := blocking.Read(ctx, func() (string, error) { return lines.ReadString('\n') })
		switch {
		case errors.Is(err, io.EOF), errors.Is(err, context.Canceled):
			fmt.Fprintln(s.Err)
			return nil
		case len(line) > terminalLine:
			err = errors.New("the terminal cut that line short, so it wasn't sent; pipe long text in")
		case err != nil:
			return err
		case strings.TrimSpace(line) != "":
			err = s.ask(ctx, strings.TrimSpace(line))
		}
		if err != nil && ctx.Err() == nil {
			fmt.Fprintln(s.Err, "subgate:", printable(err.Error()))
		}
	}
}

// ask prints the answer to question and, if there is one, adds both to the conversation.
func (s *Session) ask(ctx context.Context, question string) error {
	request := s.Request
	request.Messages = append(request.Messages, agentstream.UserText(question))
	out := printer{out: s.Out, notes: s.Err, terminal: term.IsTerminal(int(s.Out.Fd()))}
	var answer agentstream.Answer
	for event, err := range s.Client.Stream(ctx, &request) {
		if errors.Is(err, syscall.ECONNREFUSED) {
			return fmt.Errorf("no gateway listens at %s: start one with `subgate serve`, or set GATEWAY_PORT", s.Client.URL)
		}
		if err != nil {
			out.endLine()
			return err
		}
		answer.Add(event)
		if out.print(event); out.err != nil {
			return out.err
		}
	}
	s.Request.Messages = append(request.Messages, agentstream.AssistantText(answer.Text())) //nolint:gocritic // The question comes too.
	return out.finish()
}

package engine

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"
	"golang.org/x/sys/unix"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/jsonx"
)

// resumeFrom is the length, in messages, from which starting an engine on a transcript beats
// replaying to a spare. The engine runs a whole turn, less the model call, for each replayed exchange.
const resumeFrom = 112

// WorthResuming returns how many of the first messages to give to [Launcher.Resume],
// or 0 if a spare would take them faster.
func WorthResuming(messages []agentstream.Message) (count int) {
	for i, message := range messages {
		// The engine fits an image to the vendor's limits only if it comes in a prompt.
		if holds(message, agentstream.BlockImage) {
			break
		}
		// It takes a transcript that ends in mid-turn for an interrupted one, and changes it.
		if message.Role == agentstream.RoleAssistant && !holds(message, agentstream.BlockToolUse) {
			count = i + 1
		}
	}
	if count < resumeFrom {
		return 0
	}
	return count
}

func holds(message agentstream.Message, kind agentstream.BlockType) bool {
	return slices.ContainsFunc(message.Content, func(b agentstream.Block) bool { return b.Type == kind })
}

// Resume starts an engine that has a session and its past messages, as a parked
// one would after [Engine.Claim] and a replay.
func (l *Launcher) Resume(ctx context.Context, kind Kind, session Session, tools func() []agentstream.Tool, past []agentstream.Message) (*Engine, error) {
	id := uuid.NewString()
	transcript, err := newTranscript(id, past)
	if err != nil {
		return nil, fmt.Errorf("write the history for the engine: %w", err)
	}
	defer transcript.Close()
	how := launch{
		Kind: kind, dir: cmp.Or(session.Cwd, "/"), args: []string{"--model=" + session.Model},
		token: session.Token, system: session.System, transcript: transcript,
	}
	if session.Cwd != "" {
		how.args = append(how.args, "--add-dir="+session.Cwd)
	}
	e, err := l.start(ctx, how)
	if err != nil {
		return nil, err
	}
	e.process.traces.setSession(id)
	e.equip(session, tools)
	// The engine has read it, but keeps it open, and so open to its user.
	if err := transcript.Truncate(0); err != nil {
		e.Stop()
		return nil, err
	}
	return e, nil
}

// transcriptEntry is a line of the engine's own transcript format.
type transcriptEntry struct {
	Type      agentstream.Role `json:"type"`
	ID        string           `json:"uuid"`
	Parent    *string          `json:"parentUuid"`
	Session   string           `json:"sessionId"`
	Timestamp time.Time        `json:"timestamp"`
	Message   struct {
		agentstream.Message
		// ID keeps the engine from taking two of the assistant's messages for parts of one.
		ID string `json:"id"`
	} `json:"message"`
}

// newTranscript returns a transcript in a file that is only in memory.
func newTranscript(session string, messages []agentstream.Message) (*os.File, error) {
	fd, err := unix.MemfdCreate("history", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	file := os.NewFile(uintptr(fd), "history")
	lines := bufio.NewWriter(file)
	entry := transcriptEntry{Session: session, Timestamp: time.Now().UTC().Truncate(time.Millisecond)}
	for _, message := range messages {
		entry.Type, entry.ID = message.Role, uuid.NewString()
		entry.Message.Message, entry.Message.ID = message, entry.ID
		if err = errors.Join(json.MarshalWrite(lines, &entry, jsonx.Options), lines.WriteByte('\n')); err != nil {
			break
		}
		entry.Parent = new(entry.ID)
	}
	if err := errors.Join(err, lines.Flush()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

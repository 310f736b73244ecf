package engine

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/subgate/subgate/agentstream"
)

// Place holds what a resuming engine must know at startup, in addition to its [Kind].
type Place struct {
	Cwd   string `json:"cwd"`
	Model string `json:"model"`
}

// Place returns the part of the setup that [Launcher.Park] needs.
func (s Setup) Place() Place { return Place{s.Cwd, s.Model} }

// Park starts an engine that loads and then waits for [Engine.Resume]. It returns without waiting for the engine.
func (l *Launcher) Park(kind Kind, place Place) (*Engine, error) {
	transcript, err := memoryFile("transcript")
	if err != nil {
		return nil, err
	}
	args := []string{"--model=" + place.Model}
	if place.Cwd != "" {
		args = append(args, "--add-dir="+place.Cwd)
	}
	e, err := l.spawn(kind, cmp.Or(place.Cwd, "/"), transcript, args...)
	if err != nil {
		return nil, errors.Join(err, transcript.Close())
	}
	e.instructions.watchSettings(l.env.configDir())
	return e, nil
}

// Resume gives an engine from [Launcher.Park] an existing conversation, which may end anywhere in a turn.
// Every tool call in it must have a result. Otherwise it behaves like [Engine.Claim].
func (e *Engine) Resume(ctx context.Context, setup Setup, tools ToolSource, past []Entry) error {
	if !e.process.isIn(setup.folder()) {
		return errors.New("the engine's folder has been replaced")
	}
	// The engine rejects an empty transcript, and invents an answer for one that ends in the middle of a turn. Such a
	// transcript therefore gets a filler exchange at its end, which is rewound once it has loaded.
	var filler string
	if !endsATurn(past) {
		question := NewEntry(agentstream.UserText("."))
		past, filler = append(slices.Clip(past), question, NewEntry(agentstream.AssistantText("."))), question.ID
	}
	lines, leftovers := bufio.NewWriter(e.resumed), e.process.leftovers
	if err := errors.Join(writeTranscript(lines, leftovers.sessionID, past), lines.Flush(), leftovers.leadTranscriptTo("/proc/self/fd/4")); err != nil {
		return fmt.Errorf("write the transcript for the engine: %w", err)
	}
	e.mirror.give(past)
	e.instructions.forget() // From here on, the engine watches its settings by itself.
	for _, entry := range past {
		e.instructions.watch(entry.Instructions...)
	}

	if err := e.initialize(ctx, setup.System); err != nil {
		return err
	}
	if setup.Token != "" {
		e.send(object{"type": "update_environment_variables", "variables": object{tokenVariable: setup.Token}})
	}
	if filler != "" {
		e.request("rewind_conversation", object{"target_message_uuid": filler, "last_seen_user_message_uuid": filler})
		if err := e.awaitReplies(ctx); err != nil {
			return err
		}
	}
	return e.equip(ctx, setup, tools)
}

func endsATurn(entries []Entry) bool {
	return len(entries) > 0 && entries[len(entries)-1].Kind == EntryModel
}

// dropResumedTranscript truncates the file that the engine resumed from, which the agent's shell could read, and redirects
// further entries to /dev/null. It must wait until the first turn has begun, or the engine would write the whole file again.
func (e *Engine) dropResumedTranscript() {
	if e.resumed == nil || e.resumedDropped {
		return
	}
	e.resumedDropped = true
	// If this fails, the file merely stays in memory until the engine exits.
	if e.process.leftovers.leadTranscriptTo(os.DevNull) == nil {
		_ = e.resumed.Truncate(0)
	}
}

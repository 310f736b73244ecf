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

// Place is what an engine that resumes must know as it starts, besides its [Kind].
type Place struct {
	Cwd   string `json:"cwd"`
	Model string `json:"model"`
}

// Place returns the part of the setup that [Launcher.Park] needs.
func (s Setup) Place() Place { return Place{s.Cwd, s.Model} }

// Park starts an engine that loads itself and then waits for [Engine.Resume]. It returns at once.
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

// Resume gives an engine from [Launcher.Park] a conversation that has a past, which may end anywhere in a turn.
// Each tool call in it must have its result. The rest is as for [Engine.Claim].
func (e *Engine) Resume(ctx context.Context, setup Setup, tools ToolSource, past []Entry) error {
	if !e.process.isIn(setup.folder()) {
		return errors.New("the engine's folder has been replaced")
	}
	// The engine refuses an empty transcript, and makes up an answer for one that ends in mid-turn.
	// So such a one gets a last exchange, which is taken back once it has loaded.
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
	e.instructions.forget() // From here on the engine follows its settings by itself.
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

// dropResumedTranscript empties the file that the engine has read, which is open to the agent's shell, and leads further entries to nothing.
// Before its first turn has begun, the engine would write the whole of it out again.
func (e *Engine) dropResumedTranscript() {
	if e.resumed == nil || e.resumedDropped {
		return
	}
	e.resumedDropped = true
	// If this fails, the file only stays in memory until the engine ends.
	if e.process.leftovers.leadTranscriptTo(os.DevNull) == nil {
		_ = e.resumed.Truncate(0)
	}
}

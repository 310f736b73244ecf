package engine

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/jsonx"
)

// Entry is a line of an engine's transcript. Given the same entries, another engine of the same
// version sends a byte-identical request to the model, and so hits the prompt cache.
type Entry struct {
	ID string `json:"id"`
	// Parent is the ID of the preceding entry, and is empty where the model's context starts.
	// If no entry has that ID, the previous entry in the list is meant.
	Parent string    `json:"parent,omitzero"`
	Kind   EntryKind `json:"kind"`
	// Message is the ID of the model's message that an [EntryModel] belongs to.
	Message string `json:"message,omitzero"`
	// Thinks means that the entry contains a thinking block.
	Thinks bool `json:"thinks,omitzero"`
	// Calls holds the IDs of the tool calls that the entry makes, or answers.
	Calls []string `json:"calls,omitzero"`
	// Instructions holds the paths of the files, such as CLAUDE.md, that the entry gives the model.
	Instructions []string `json:"instructions,omitzero"`
	// Data is the engine's own JSON object, without the fields that link it to other entries.
	Data jsontext.Value `json:"data"`
}

// EntryKind says what an [Entry] holds.
type EntryKind string

// The kinds of entry.
const (
	EntryModel   EntryKind = "model"   // blocks of the model's message
	EntryResults EntryKind = "results" // tool results
	EntryBreak   EntryKind = "break"   // a prompt, or the note that the gateway stopped the turn
	EntryContext EntryKind = "context" // context that the engine adds by itself
	EntryGap     EntryKind = "gap"     // a placeholder for unreadable entries, after which the transcript is unusable
)

// previous is the Parent value that means the preceding entry in the list.
const previous = "previous"

type rawObject = map[string]jsontext.Value

// entryFields holds the fields of an entry that the gateway reads.
type entryFields struct {
	Type         string `json:"type"`
	ID           string `json:"uuid"`
	Parent       string `json:"parentUuid"`
	PromptSource string `json:"promptSource"`
	Message      struct {
		ID      string   `json:"id"`
		Content headings `json:"content"`
	} `json:"message"`
	Attachment struct {
		Type  string         `json:"type"`
		Files jsontext.Value `json:"files"`
	} `json:"attachment"`
}

// headings holds the type and the IDs of each block of a message.
type headings []heading

type heading struct {
	Type      agentstream.BlockType `json:"type"`
	ID        string                `json:"id"`
	ToolUseID string                `json:"tool_use_id"`
}

// UnmarshalJSONFrom skips content that is a plain string.
func (h *headings) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	if dec.PeekKind() != '[' {
		return dec.SkipValue()
	}
	return json.UnmarshalDecode(dec, (*[]heading)(h))
}

func (h heading) thinks() bool {
	return h.Type == agentstream.BlockThinking || h.Type == agentstream.BlockRedactedThinking
}

// parseEntry parses a transcript line. For a line that is only the engine's bookkeeping, it returns an entry with no ID.
func parseEntry(line jsontext.Value) (entry Entry, err error) {
	var data rawObject
	if err := json.Unmarshal(line, &data, jsonx.Options); err != nil || !slices.Contains([]string{`"user"`, `"assistant"`, `"attachment"`, `"system"`}, string(data["type"])) {
		return Entry{}, err
	}
	var fields entryFields
	if err := json.Unmarshal(line, &fields, jsonx.Options); err != nil {
		return Entry{}, err
	}
	entry = Entry{ID: fields.ID, Parent: fields.Parent, Kind: EntryContext, Thinks: slices.ContainsFunc(fields.Message.Content, heading.thinks)}
	for _, block := range fields.Message.Content {
		if block.Type == agentstream.BlockToolUse || block.Type == agentstream.BlockToolResult {
			entry.Calls = append(entry.Calls, block.ID+block.ToolUseID)
		}
	}
	switch {
	case fields.Type == "assistant":
		entry.Kind, entry.Message = EntryModel, fields.Message.ID
	case len(entry.Calls) > 0:
		entry.Kind = EntryResults
	case fields.PromptSource != "", fields.Attachment.Type == "hook_stopped_continuation":
		entry.Kind = EntryBreak
	case fields.Attachment.Type == "instructions":
		entry.Instructions = instructionPaths(fields.Attachment.Files)
	case fields.Attachment.Type == "environment":
		// A claimed engine also lists its folder as an additional folder, and a
		// resumed engine would tell the model that it was removed.
		err = edit(data, func(snapshot rawObject) error {
			snapshot["additionalWorkingDirectories"] = jsontext.Value("[]")
			return nil
		}, "attachment", "snapshot")
	}
	// toolUseResult is a second copy of a tool's result, which the model never sees.
	for _, name := range []string{"uuid", "parentUuid", "sessionId", "toolUseResult"} {
		delete(data, name)
	}
	if err == nil {
		entry.Data, err = json.Marshal(data, jsonx.Options, json.Deterministic(true))
	}
	return entry, err
}

// edit applies change to the nested object at path within data.
func edit(data rawObject, change func(rawObject) error, path ...string) (err error) {
	if len(path) == 0 {
		return change(data)
	}
	inner := rawObject{}
	if err := errors.Join(json.Unmarshal(data[path[0]], &inner, jsonx.Options), edit(inner, change, path[1:]...)); err != nil {
		return err
	}
	data[path[0]], err = json.Marshal(inner, jsonx.Options, json.Deterministic(true))
	return err
}

// WithoutThinking returns entries without the model's thinking. The vendor accepts a thinking block only
// after exactly the system prompt, tools and messages that originally preceded it.
func WithoutThinking(entries []Entry) (kept []Entry, err error) {
	for _, entry := range entries {
		var blocks []jsontext.Value
		if entry.Thinks {
			var data rawObject
			if err := json.Unmarshal(entry.Data, &data, jsonx.Options); err != nil {
				return nil, err
			}
			err := edit(data, func(message rawObject) (err error) {
				if err := json.Unmarshal(message["content"], &blocks, jsonx.Options); err != nil {
					return err
				}
				blocks = slices.DeleteFunc(blocks, func(block jsontext.Value) bool {
					var h heading
					return json.Unmarshal(block, &h, jsonx.Options) == nil && h.thinks()
				})
				message["content"], err = json.Marshal(blocks, jsonx.Options)
				return err
			}, "message")
			if err != nil {
				return nil, err
			}
			if len(blocks) == 0 {
				continue
			}
			entry.Thinks, entry.Data = false, encode(data)
		}
		kept = append(kept, entry)
	}
	return kept, nil
}

// identified is a message in the form that the engine accepts.
type identified struct {
	agentstream.Message
	// ID prevents the engine from merging two assistant messages into one.
	ID string `json:"id,omitzero"`
}

func withID(message agentstream.Message) identified {
	if message.Role == agentstream.RoleAssistant {
		return identified{message, uuid.NewString()}
	}
	return identified{Message: message}
}

// NewEntry returns an entry for a message that no engine has seen. It can be appended after any other entry.
func NewEntry(message agentstream.Message) Entry {
	inner := withID(message)
	entry := Entry{ID: uuid.NewString(), Parent: previous, Kind: EntryBreak, Message: inner.ID}
	for _, block := range message.Content {
		if id := block.ID + block.ToolUseID; id != "" {
			entry.Kind, entry.Calls = EntryResults, append(entry.Calls, id)
		}
	}
	if message.Role == agentstream.RoleAssistant {
		entry.Kind = EntryModel
	}
	entry.Data = encode(object{"type": message.Role, "message": inner, "timestamp": time.Now().UTC().Truncate(time.Millisecond)})
	return entry
}

// Moved returns a copy of the entry that can be appended after any other entry.
func (e Entry) Moved() Entry {
	e.Parent = previous
	return e
}

// writeTranscript writes entries in the engine's format. Every parent link must resolve, or the engine silently drops entries.
func writeTranscript(w io.Writer, sessionID string, entries []Entry) error {
	written := make(map[string]bool, len(entries))
	var last *string
	for _, entry := range entries {
		links := struct {
			ID      string  `json:"uuid"`
			Parent  *string `json:"parentUuid"`
			Session string  `json:"sessionId"`
		}{entry.ID, last, sessionID}
		switch {
		case entry.Parent == "":
			links.Parent = nil
		case written[entry.Parent]:
			links.Parent = &entry.Parent
		}
		written[entry.ID], last = true, &entry.ID
		// This splices the two JSON objects into one.
		if _, err := fmt.Fprintf(w, "%s,%s\n", bytes.TrimSuffix(encode(links), []byte("}")), bytes.TrimPrefix(entry.Data, []byte("{"))); err != nil {
			return err
		}
	}
	return nil
}

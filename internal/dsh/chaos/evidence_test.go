package chaos

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/subgate/subgate/internal/dsh/dshtest"
	"github.com/subgate/subgate/internal/rig/testbed"
)

// evidence is all that the oracle knows at one moment. Its types are its own, and not the product's.
type evidence struct {
	logs       logs
	agenda     agenda
	effects    []effect
	receipts   []dshtest.Receipt
	modelCalls int

	// The rest is what the test itself has done; see the fields of [world].
	dshIsUp          bool
	lasting          []string
	crashes          int
	diskWasFull      bool
	closedAtFullDisk []string
	sentSinceBoot    []*piece
	interfered       map[string][]string
	hanging          map[string]int
}

// agenda is a DSH home in the output of `subgate agenda --json`.
type agenda struct {
	Sessions []listing
	Problems []problem
}

type problem struct{ Kind, Text string }

// listing is a session on the agenda.
type listing struct {
	ID       string
	Busy     bool
	Hold     struct{ Reason, Why string }
	Failures []struct{ Why string }
}

// sessionLog is what DSH has stored of a session.
type sessionLog struct {
	// root is the top-level session: this one, or the one whose sub-agent it is.
	id, root string
	events   []event
}

type event struct {
	Type string
	Seq  int
	Time int64
	Data json.RawMessage
}

// message is the data of a user's message, or of an event that holds a message.
type message struct {
	Source  json.RawMessage
	Content []struct{ Text string }
	Message *message
}

func decode[T any](data []byte) (value T) {
	if err := json.Unmarshal(data, &value); err != nil {
		panic(fmt.Sprintf("%v in %.500s", err, data))
	}
	return value
}

func (e event) message() message {
	m := decode[message](e.Data)
	return *cmp.Or(m.Message, &m)
}

func (e event) mentions(text string) bool { return bytes.Contains(e.Data, []byte(text)) }

func (m message) text() (text string) {
	for _, block := range m.Content {
		text += block.Text + "\n"
	}
	return text
}

type logs []sessionLog

// of returns the logs of a top-level session and its sub-agents.
func (l logs) of(root string) logs {
	return slices.DeleteFunc(slices.Clone(l), func(log sessionLog) bool { return log.root != root })
}

func (l logs) events(eventType string) (events []event) {
	for _, log := range l {
		for _, e := range log.events {
			if e.Type == eventType {
				events = append(events, e)
			}
		}
	}
	return events
}

// have reports whether an event of a type mentions some text.
func (l logs) have(eventType, text string) bool {
	return slices.ContainsFunc(l.events(eventType), func(e event) bool { return e.mentions(text) })
}

func (l logs) ids() (ids []string) {
	for _, log := range l {
		ids = append(ids, log.id)
	}
	return ids
}

// String abridges the logs for a person who looks into a failure.
func (l logs) String() string {
	var text strings.Builder
	for _, log := range l {
		fmt.Fprintf(&text, "The log of %s in %s:\n", log.id, log.root)
		for _, e := range log.events[:min(len(log.events), 600)] {
			data := string(e.Data)
			switch group, _, _ := strings.Cut(e.Type, "/"); {
			case e.Type == "assistant/chunk", group == "step", group == "request", group == "session":
				continue
			case e.Type == "user/message", e.Type == "assistant/message":
				data = fmt.Sprintf("%.70s %q", e.message().Source, e.message().text())
			}
			fmt.Fprintf(&text, "%s %s %.400s\n", time.UnixMilli(e.Time).Format(clock), e.Type, data)
		}
	}
	return text.String()
}

func (w *world) gather() *evidence {
	// The logs come before the effects, so that whatever the logs show as done has its effects.
	e := &evidence{
		receipts: w.dsh.Receipts(), logs: w.readLogs(), agenda: readAgenda(w.t, w.dsh), modelCalls: len(w.model.Calls()),
		dshIsUp: w.dshIsUp, lasting: w.lasting, crashes: w.crashes, diskWasFull: w.diskWasFull,
		closedAtFullDisk: w.closedAtFullDisk, sentSinceBoot: w.sentSinceBoot,
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	e.effects, e.interfered, e.hanging = slices.Clone(w.effects), maps.Clone(w.interfered), maps.Clone(w.hanging)
	return e
}

func (w *world) readLogs() (all logs) {
	type header struct{ ID, ParentSession string }
	files, err := filepath.Glob(filepath.Join(w.dsh.Home, "sessions/*/*/session*.jsonl"))
	testbed.Must(w.t, err)
	for _, file := range files {
		content, err := os.ReadFile(file)
		testbed.Must(w.t, err)
		lines := bytes.Split(content, []byte("\n"))
		if len(lines) < 2 {
			continue
		}
		// The two versions of DSH differ in where the first line has the header.
		first := decode[struct {
			header
			Header *header
		}](lines[0])
		h := cmp.Or(first.Header, &first.header)
		log := sessionLog{id: h.ID, root: cmp.Or(h.ParentSession, h.ID)}
		for _, line := range lines[1 : len(lines)-1] { // The last line is empty, or was cut short.
			log.events = append(log.events, decode[event](line))
		}
		all = append(all, log)
	}
	return all
}

func readAgenda(t *testing.T, dsh *dshtest.DSH) agenda {
	for _, home := range decode[[]struct {
		DSHHome string
		Agenda  agenda
	}]([]byte(dsh.Subgate("agenda", "--json"))) {
		if home.DSHHome == dsh.Home {
			return home.Agenda
		}
	}
	t.Fatalf("subgate agenda does not cover %s", dsh.Home)
	return agenda{}
}

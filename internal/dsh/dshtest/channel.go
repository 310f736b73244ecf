package dshtest

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/internal/jsonx"
)

// Outcome is what the Telegram channel has told a sender of their message.
type Outcome string

// The outcomes of a [Receipt].
const (
	// Open means that the sender has been told nothing yet.
	Open Outcome = ""
	// Completed means that the turn that claimed the message ended with an answer.
	Completed Outcome = "turn_completed"
	// NoResult means that the turn ended well, but with no text.
	NoResult Outcome = "no_result"
	// Canceled means that the message was removed from the inbox.
	Canceled Outcome = "canceled_before_run"
	// Interrupted means that the turn ended in any other way, and that the message won't be repeated.
	Interrupted Outcome = "interrupted_unknown"
)

// Receipt is the Telegram channel's record of one message.
type Receipt struct {
	// ID is the ID of the message in DSH.
	ID      string  `json:"dsh_id"`
	Session string  `json:"session_id"`
	Text    string  `json:"text"`
	Outcome Outcome `json:"outcome"`
	// Reply is all the text of the turn that claimed the message.
	Reply string `json:"reply"`
	// Blocked is "duplicate_claim" if a second turn has claimed the message.
	Blocked string `json:"blocked"`
}

// Telegram passes on a person's message through the channel, opening the session if need be, and returns its receipt's ID.
// It needs [Options.Channel].
func (s *Session) Telegram(text string) (id string) {
	s.dsh.t.Helper()
	return s.Mail("", text)
}

// Mail is [Session.Telegram] for a message from another agent.
func (s *Session) Mail(sender, text string) (id string) {
	s.dsh.t.Helper()
	s.Eval(`return ctx.get('dshtestChannel').receive(arg.id, arg)`, params{"id": s.ID, "agent": sender, "text": text}, &id)
	return id
}

// TelegramStop sends the channel's /stop. That ends the turn, and keeps the agent idle until the next [Session.Telegram].
func (s *Session) TelegramStop() {
	s.dsh.t.Helper()
	s.Eval(`await ctx.get('dshtestChannel').stop(agent)`, nil, nil)
}

// Receipts returns the channel's receipts, oldest first. DSH need not be running.
func (d *DSH) Receipts() []Receipt {
	d.t.Helper()
	stored, err := os.ReadFile(filepath.Join(d.Work, ".ledger", "receipts.json"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var ledger struct {
		Receipts []Receipt `json:"receipts"`
	}
	d.check(errors.Join(err, json.Unmarshal(stored, &ledger, jsonx.Options)))
	return ledger.Receipts
}

// Receipt returns one of the channel's receipts as it stands.
func (d *DSH) Receipt(id string) Receipt {
	d.t.Helper()
	receipts := d.Receipts()
	i := slices.IndexFunc(receipts, func(r Receipt) bool { return r.ID == id })
	if i < 0 {
		d.t.Fatalf("dshtest: the channel has no receipt %s", id)
	}
	return receipts[i]
}

// WaitReceipt waits until a receipt has an outcome, and returns it.
func (d *DSH) WaitReceipt(id string) Receipt {
	d.t.Helper()
	for deadline := time.Now().Add(Timeout); time.Now().Before(deadline); time.Sleep(pollInterval) {
		if receipt := d.Receipt(id); receipt.Outcome != Open {
			return receipt
		}
	}
	d.t.Fatalf("dshtest: the receipt %+v stays open", d.Receipt(id))
	return Receipt{}
}

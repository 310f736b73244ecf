package ostrov

import (
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/internal/dsh/tools"
)

// These are the prefixes of the Telegram channel's session ids, and of its pins.
const (
	sitePrefix    = "telegram-site-"
	guestPrefix   = "telegram-gost-"
	renewedPrefix = "telegram-v2-"

	sitePin  = "site-"
	guestPin = "gost-"
	// sharedPin is the pin of the one session that receives both mail from agents and the owner's chat.
	sharedPin = "a2a"
)

// class is the kind of a session, ordered from least trusted to most trusted.
type class int

const (
	// unpinned is a channel session that has no pin, so its kind is unknown.
	unpinned class = iota
	siteClass
	guestClass
	ownClass
)

// caller identifies who makes a call. This comes from DSH and the channel, never from the model.
type caller struct {
	class class
	turn  int64
	// sender is the zero value unless the turn comes from one person's private chat.
	sender sender
}

// sender identifies a Telegram user and their latest message. The user's id is also the id of their private chat.
type sender struct{ id, update, message int64 }

func identify(call tools.Call, channel tools.Channel) caller {
	who := caller{class: classOf(call, channel.Pin), turn: channel.Turn}
	if who.class > siteClass && channel.Ledger != "" && resolve(filepath.Dir(channel.Ledger)) == resolve(call.Session.Cwd) {
		who.sender = senderOf(channel, call.Session.CreatedAt)
	}
	return who
}

func classOf(call tools.Call, pin string) class {
	id := call.Session.ID
	fromSite := func(id string) bool { return strings.HasPrefix(id, sitePrefix) }
	switch {
	case pin == "" && (strings.HasPrefix(id, renewedPrefix) || fromSite(id) && strings.Contains(id, "-v2-")):
		return unpinned
	case fromSite(id) || strings.HasPrefix(pin, sitePin) || slices.ContainsFunc(call.Session.Ancestors, fromSite) || call.Guest != nil && call.Guest.IsDoubtful:
		return siteClass
	case strings.HasPrefix(id, guestPrefix) || strings.HasPrefix(pin, guestPin) || call.Guest != nil:
		return guestClass
	default:
		return ownClass
	}
}

// senderOf returns the sender of the open turn. It returns the zero value unless every
// input of that turn is from the same person, in the pinned chat.
func senderOf(channel tools.Channel, sessionCreated int64) (latest sender) {
	for _, input := range channel.Inputs {
		if channel.Turn == 0 || input.Turn != channel.Turn || input.SessionCreated != sessionCreated {
			continue
		}
		var u update
		if json.Unmarshal([]byte(input.Raw), &u) != nil || input.Blocked || input.Route != "tg" {
			return sender{}
		}
		from := u.sender()
		chat := strconv.FormatInt(from.id, 10)
		pinned := slices.Contains([]string{chat, guestPin + chat, sharedPin}, channel.Pin)
		if from.id == 0 || input.RouteKey != chat || !pinned || latest.id != 0 && latest.id != from.id {
			return sender{}
		}
		if latest.id == 0 || from.update > latest.update {
			latest = from
		}
	}
	return latest
}

// update is the part of a Telegram update that identifies its author.
type update struct {
	ID      *int64 `json:"update_id"`
	Message struct {
		ID   int64 `json:"message_id"`
		From struct {
			ID    int64 `json:"id"`
			IsBot *bool `json:"is_bot"`
		} `json:"from"`
		Chat struct {
			ID   int64  `json:"id"`
			Type string `json:"type"`
		} `json:"chat"`
		SenderChat any `json:"sender_chat,omitzero"`
	} `json:"message"`
}

const privateChat = "private"

// sender returns the author of the update. It returns the zero value unless a person wrote the message in their private chat.
func (u update) sender() sender {
	m := u.Message
	if u.ID == nil || m.From.IsBot == nil || *m.From.IsBot || m.SenderChat != nil || m.Chat.Type != privateChat || m.Chat.ID != m.From.ID {
		return sender{}
	}
	if m.From.ID < 1 || min(*u.ID, m.ID) < -maxSafeInteger || max(*u.ID, m.ID, m.From.ID) > maxSafeInteger {
		return sender{}
	}
	return sender{id: m.From.ID, update: *u.ID, message: m.ID}
}

// asUpdate is the inverse of [update.sender].
func (s sender) asUpdate() *update {
	u := &update{ID: &s.update}
	m := &u.Message
	m.ID, m.From.ID, m.From.IsBot, m.Chat.ID, m.Chat.Type = s.message, s.id, new(false), s.id, privateChat
	return u
}

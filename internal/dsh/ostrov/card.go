package ostrov

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

const telegram = "telegram"

var (
	profileFields  = []string{"name", "phone", "email", "notes", "messengers"}
	messengerTypes = []string{telegram, "whatsapp", "max"}
)

// profile is the personal data on a client's card.
type profile struct {
	Name       string      `json:"name"`
	Phone      string      `json:"phone"`
	Email      string      `json:"email"`
	Notes      string      `json:"notes"`
	Messengers []messenger `json:"messengers"`
}

type messenger struct {
	Type     string `json:"type"`
	Username string `json:"username"`
	// UserID is nil if the model gave none.
	UserID *string `json:"userId"`
}

func (m messenger) id() string {
	if m.UserID == nil {
		return ""
	}
	return *m.UserID
}

// checkProfile validates a profile. An error names the invalid field.
func checkProfile(path string, value jsontext.Value) error {
	fields, err := checkObject(path, value, profileFields, nil)
	if err != nil {
		return err
	}
	var entries []jsontext.Value
	if err := json.Unmarshal(fields["messengers"], &entries); err != nil {
		return err
	}
	for i, entry := range entries {
		if _, err := checkObject(fmt.Sprintf("%s.messengers[%d]", path, i), entry, []string{"type", "username"}, []string{"userId"}); err != nil {
			return err
		}
	}
	return nil
}

// encode marshals the profile. It gives each messenger the userId that the service requires, even if that is empty.
func (p profile) encode() (jsontext.Value, error) {
	for i, m := range p.Messengers {
		p.Messengers[i].UserID = new(m.id())
	}
	return json.Marshal(p)
}

// split returns the Telegram entries, and the others.
func (p profile) split() (telegrams, others []messenger) {
	for _, m := range p.Messengers {
		if m.Type == telegram {
			telegrams = append(telegrams, m)
		} else {
			others = append(others, m)
		}
	}
	return telegrams, others
}

func (p profile) namesTelegramID() bool {
	return slices.ContainsFunc(p.Messengers, func(m messenger) bool { return m.Type == telegram && m.id() != "" })
}

// bindNew makes p the sender's first card, with exactly one Telegram entry, which is the sender's own.
func (p *profile) bindNew(from sender) error {
	written, others := p.split()
	own := messenger{Type: telegram, UserID: new(strconv.FormatInt(from.id, 10))}
	if len(written) > 1 {
		return errors.New("a new card has only one Telegram entry, the sender's own")
	}
	if len(written) == 1 {
		own.Username = written[0].Username
	}
	p.Messengers = slices.Concat(others, []messenger{own})
	return nil
}

// keepBindings gives p the Telegram entries of the sender's stored card. Only their usernames are taken from the model.
func (p *profile) keepBindings(from sender, stored profile) {
	written, others := p.split()
	if len(written) == 1 && written[0].UserID == nil {
		written[0].UserID = new(strconv.FormatInt(from.id, 10))
	}
	kept, _ := stored.split()
	for i, m := range kept {
		kept[i].UserID = new(m.id())
	}
	// Entries with the same id, including the empty id, are matched in order,
	// provided that the model gave as many as the card has.
	for _, m := range kept {
		if named, bound := withID(written, m.id()), withID(kept, m.id()); len(named) == len(bound) {
			for i := range bound {
				bound[i].Username = named[i].Username
			}
		}
	}
	p.Messengers = slices.Concat(others, kept)
}

func withID(entries []messenger, id string) (found []*messenger) {
	for i, m := range entries {
		if m.UserID != nil && *m.UserID == id {
			found = append(found, &entries[i])
		}
	}
	return found
}

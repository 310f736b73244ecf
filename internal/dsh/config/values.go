package config

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/tickets"
	"github.com/subgate/subgate/internal/jsonx"
	"github.com/subgate/subgate/internal/loopback"
	"github.com/subgate/subgate/internal/peer"
)

const maxTicketMinutes = 365 * 24 * 60

// reader takes keys from a row, and notes where each value came from.
type reader struct {
	unread   map[string]jsontext.Value
	getenv   func(string) string
	settings []agentstream.Setting
	problems []error
}

// read returns the value of key, or fallback if the value is missing or invalid.
func read[T any](r *reader, key string, fallback T, parse func(jsontext.Value) (T, error)) T {
	value, origin := fallback, agentstream.OriginDefault
	if r.has(key) {
		if parsed, err := parse(r.unread[key]); err != nil {
			r.problems = append(r.problems, fmt.Errorf("profile key %s is %.100s: %w", key, r.unread[key], err))
		} else {
			value, origin = parsed, agentstream.OriginConfigured
		}
	}
	delete(r.unread, key)
	r.settings = append(r.settings, agentstream.Setting{Name: key, Value: show(value), Origin: origin})
	return value
}

// has reports whether a key has a value. YAML reads a key with nothing after it as null.
func (r *reader) has(key string) bool {
	return len(r.unread[key]) > 0 && r.unread[key].Kind() != 'n'
}

func (r *reader) textOrVariable(key, variable, fallback string) string {
	if r.has(key) || r.getenv == nil || r.getenv(variable) == "" {
		return read(r, key, fallback, text)
	}
	delete(r.unread, key)
	r.settings = append(r.settings, agentstream.Setting{Name: key, Value: r.getenv(variable), Origin: variable})
	return r.getenv(variable)
}

func show(value any) string {
	switch value := value.(type) {
	case string:
		return value
	case []string:
		if value == nil {
			return ""
		}
	case jsontext.Value: // Nothing has checked it yet, so it may hold a secret in the wrong place.
		if value == nil {
			return ""
		}
		return "set"
	}
	encoded, _ := json.Marshal(value, jsonx.Options, json.Deterministic(true))
	return strings.Trim(string(encoded), `"`)
}

func asWritten(raw jsontext.Value) (jsontext.Value, error) { return raw, nil }

// text also accepts a number, since that is how YAML reads a user ID or a name such as 2.
func text(raw jsontext.Value) (value string, err error) {
	if raw.Kind() == '0' {
		return string(raw), nil
	}
	if json.Unmarshal(raw, &value, jsonx.Options) != nil {
		return "", errors.New("it must be text")
	}
	return strings.TrimSpace(value), nil
}

func loopbackURL(raw jsontext.Value) (string, error) {
	value, _ := text(raw)
	if _, err := loopback.ParseURL(value); err != nil {
		return "", fmt.Errorf("it %w", err)
	}
	return value, nil
}

func osUser(raw jsontext.Value) (string, error) {
	value, err := text(raw)
	if err == nil {
		_, err = peer.ParseUser(value)
	}
	return value, err
}

func boolean(raw jsontext.Value) (bool, error) {
	value, err := strconv.ParseBool(strings.ToLower(strings.Trim(string(raw), `"`)))
	if err != nil {
		return false, errors.New("it must be true or false")
	}
	return value, nil
}

func hands(raw jsontext.Value) (tickets.Hands, error) {
	value, _ := text(raw)
	if kind := tickets.Hands(strings.ToLower(value)); kind == tickets.PlatformHands || kind == tickets.EngineHands {
		return kind, nil
	}
	return "", fmt.Errorf("it must be %s or %s", tickets.PlatformHands, tickets.EngineHands)
}

func serverName(raw jsontext.Value) (string, error) {
	if value, _ := text(raw); regexp.MustCompile(`^[\w-]{1,32}$`).MatchString(value) {
		return value, nil
	}
	return "", errors.New("it must be 1 to 32 letters, digits, hyphens and underscores")
}

func fileName(raw jsontext.Value) (string, error) {
	if value, _ := text(raw); value != "" && !strings.Contains(value, "/") {
		return value, nil
	}
	return "", errors.New("it must be a file's name, with no folder")
}

// integer also accepts digits in quotes, which is how an environment variable supplies them.
func integer(least, most int) func(jsontext.Value) (int, error) {
	return func(raw jsontext.Value) (int, error) {
		digits, _ := text(raw)
		if value, err := strconv.Atoi(digits); err == nil && value >= least && value <= most {
			return value, nil
		}
		return 0, fmt.Errorf("it must be a whole number from %d to %d", least, most)
	}
}

func minutes(raw jsontext.Value) (float64, error) {
	digits, _ := text(raw)
	if value, err := strconv.ParseFloat(digits, 64); err == nil && value > 0 && value <= maxTicketMinutes {
		return value, nil
	}
	return 0, fmt.Errorf("it must be a number of minutes above 0, and at most %d", maxTicketMinutes)
}

// list reads a list of IDs, and drops duplicates.
func list(raw jsontext.Value) ([]string, error) {
	var listed, distinct []string
	if json.Unmarshal(raw, &listed, jsonx.Options) != nil || slices.Contains(listed, "") {
		return nil, errors.New("it must be a list of ids, as in [a, b]")
	}
	for _, name := range listed {
		if !slices.Contains(distinct, name) {
			distinct = append(distinct, name)
		}
	}
	return distinct, nil
}

// Package config reads the keys of the subgate row in a DSH profile.
package config

import (
	"cmp"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/tickets"
	"github.com/subgate/subgate/internal/jsonx"
)

// Provider is the name by which DSH knows subgate.
const Provider = "subgate"

// DefaultModel is the model on which new sessions start: the engine's newest of that family.
const DefaultModel = "opus"

// Config is a profile's settings, with the defaults filled in.
type Config struct {
	// Home is DSH's home folder.
	Home string

	Gateway, GatewayUser, KeyFile                string
	GuestGateway, GuestGatewayUser, GuestKeyFile string

	// Models is empty for the engine's own list.
	Models        []string
	ContextWindow int
	Hands         tickets.Hands

	ServerName string
	Port       int
	TicketTTL  time.Duration

	// Guests holds every guest prefix, including UnlistedGuests and, for a public agent, [Everyone].
	Guests tickets.Guests
	// UnlistedGuests are guest prefixes that are missing from the configuration, perhaps by mistake. They get no tools.
	UnlistedGuests []string
	// FormerGuests are the prefixes that were explicitly taken away from guests.
	FormerGuests []string
	// OwnerPrefixes start the IDs of the owner's sessions on a channel.
	OwnerPrefixes []string
	// OwnerSessions are the IDs of sessions that are the owner's even though they can't be traced.
	OwnerSessions []string

	// LimitsDir, like every path here, is relative to DSH's working folder,
	// which is the bridge process's too.
	LimitsDir, LimitsAgent string
	AlertCommand           string
	HeartbeatNoticeDir     string

	// Declared has the value, as written, of each key that [Declare] added and the row sets.
	Declared map[string]jsontext.Value

	// Settings gives each key's value and origin.
	Settings []agentstream.Setting
	// Unknown lists the keys that subgate doesn't recognise.
	Unknown []string
}

// Environment is what a config depends on besides the profile.
type Environment struct {
	// Home is DSH's home folder.
	Home string
	// Getenv may be nil, for no variables.
	Getenv func(string) string
}

// declared holds the keys of the optional tools. It changes only while packages are initialized.
var declared []string

// Declare adds a key that an optional tool reads for itself, from [Config.Declared]. It is for an init function.
func Declare(key string) { declared = append(declared, key) }

// Parse reads a row's config. Its error names every key that has an invalid value. Even then it returns a config, in which those
// keys have their defaults.
func Parse(row map[string]jsontext.Value, env Environment) (*Config, error) {
	r := reader{unread: maps.Clone(row), getenv: env.Getenv}
	c := Config{Home: env.Home, Declared: map[string]jsontext.Value{}}
	c.Gateway = read(&r, "gateway", agentstream.DefaultURL, loopbackURL)
	c.GatewayUser = read(&r, "gatewayUser", strconv.Itoa(os.Getuid()), osUser)
	c.KeyFile = read(&r, "keyFile", "", text)
	c.GuestGateway = read(&r, "guestGateway", c.Gateway, loopbackURL)
	c.GuestGatewayUser = read(&r, "guestGatewayUser", c.GatewayUser, osUser)
	if c.GuestGateway == c.Gateway { // One gateway's key is never shown to another.
		c.GuestKeyFile = c.KeyFile
	}
	c.GuestKeyFile = read(&r, "guestKeyFile", c.GuestKeyFile, text)
	c.Models = read(&r, "models", nil, list)
	c.ContextWindow = read(&r, "contextWindow", 200_000, integer(1, 100_000_000))
	c.Hands = read(&r, "hands", tickets.PlatformHands, hands)
	c.ServerName = read(&r, "serverName", "bridge", serverName)
	c.Port = read(&r, "port", 0, integer(0, 65535))
	c.TicketTTL = time.Duration(read(&r, "ticketTtlMinutes", 360, minutes) * float64(time.Minute))
	c.Guests = read(&r, "guests", tickets.DefaultGuests(), c.readGuests)
	c.OwnerSessions = read(&r, "ownerSessions", nil, list)
	for _, prefix := range read(&r, "ownerPrefixes", nil, list) {
		c.addOwner(withoutWildcard(prefix))
	}
	if isSet := r.has("public"); read(&r, "public", false, boolean) {
		c.setPublic(true)
	} else if isSet {
		c.setPublic(false)
	}
	if env.Getenv != nil {
		c.ApplyVariables(env.Getenv)
		for _, name := range AudienceVariables {
			if value := env.Getenv(name); value != "" {
				r.settings = append(r.settings, agentstream.Setting{Name: name, Value: value, Origin: agentstream.OriginConfigured})
			}
		}
	}
	c.LimitsDir = r.textOrVariable("limitsDir", "AGENT_LIMITS_DIR", filepath.Join(env.Home, "limits"))
	c.LimitsAgent = read(&r, "limitsAgent", "agent", fileName)
	c.AlertCommand = r.textOrVariable("alertCommand", "DSH_ALERT_CMD", "")
	c.HeartbeatNoticeDir = read(&r, "heartbeatNoticeDir", "", text)
	for _, key := range declared {
		if value := read(&r, key, nil, asWritten); value != nil {
			c.Declared[key] = value
		}
	}

	c.LimitsDir = cmp.Or(c.LimitsDir, filepath.Join(env.Home, "limits"))
	c.Settings, c.Unknown = r.settings, slices.Sorted(maps.Keys(r.unread))
	for _, key := range slices.Concat(c.Unknown, slices.Sorted(maps.Keys(c.Declared))) {
		var value any
		if json.Unmarshal(row[key], &value, jsonx.Options) == nil {
			c.addStrayGuests(key, value)
		}
	}
	return &c, errors.Join(r.problems...)
}

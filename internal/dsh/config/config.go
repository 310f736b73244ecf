// Package config reads the keys of the subgate row in a DSH profile.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/tickets"
)

// Provider is the name by which DSH knows subgate.
const Provider = "subgate"

// Config is a profile's settings, with the defaults filled in.
type Config struct {
	Gateway, GatewayUser, KeyFile                string
	GuestGateway, GuestGatewayUser, GuestKeyFile string

	Models        []string
	ContextWindow int
	Hands         tickets.Hands

	ServerName string
	Port       int
	TicketTTL  time.Duration
	Guests     tickets.Guests

	// LimitsDir, like every path here, is relative to DSH's working folder,
	// which is the bridge process's too.
	LimitsDir, LimitsAgent string
	AlertCommand           string
	HeartbeatNoticeDir     string

	// OstrovAPI is that key's value as written, or nil.
	OstrovAPI jsontext.Value

	// Settings gives each key's value and origin.
	Settings []agentstream.Setting
	// Unknown lists the keys that mean nothing here.
	Unknown []string
}

// Environment is what a config depends on besides the profile.
type Environment struct {
	// Home is DSH's home folder.
	Home string
	// Getenv may be nil, for no variables.
	Getenv func(string) string
}

// Home returns DSH's home folder as DSH finds it: $DSH_HOME, or else ~/.dsh.
func Home() (string, error) {
	home := os.Getenv("DSH_HOME")
	if strings.TrimSpace(home) == "" {
		home = "~/.dsh"
	}
	if home == "~" || strings.HasPrefix(home, "~/") {
		user, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("find DSH's home: %w; set DSH_HOME", err)
		}
		home = user + home[1:]
	}
	return filepath.Abs(home)
}

// Parse reads a row's config. Its error names every key that has a bad value;
// the config that comes with it has the defaults in their place.
func Parse(row map[string]jsontext.Value, env Environment) (*Config, error) {
	r := reader{unread: maps.Clone(row), getenv: env.Getenv}
	var c Config
	c.Gateway = read(&r, "gateway", agentstream.DefaultURL, loopbackURL)
	c.GatewayUser = read(&r, "gatewayUser", strconv.Itoa(os.Getuid()), osUser)
	c.KeyFile = read(&r, "keyFile", "", text)
	c.GuestGateway = read(&r, "guestGateway", c.Gateway, loopbackURL)
	c.GuestGatewayUser = read(&r, "guestGatewayUser", c.GatewayUser, osUser)
	if c.GuestGateway == c.Gateway { // One gateway's key is never shown to another.
		c.GuestKeyFile = c.KeyFile
	}
	c.GuestKeyFile = read(&r, "guestKeyFile", c.GuestKeyFile, text)
	// The short names are the engine's, each for the newest model of its family.
	c.Models = read(&r, "models", []string{agentstream.DefaultModel, "opus", "sonnet", "haiku", "fable"}, names)
	c.ContextWindow = read(&r, "contextWindow", 200_000, integer(1, 100_000_000))
	c.Hands = read(&r, "hands", tickets.PlatformHands, hands)
	c.ServerName = read(&r, "serverName", "bridge", serverName)
	c.Port = read(&r, "port", 0, integer(0, 65535))
	c.TicketTTL = time.Duration(read(&r, "ticketTtlMinutes", 360, minutes) * float64(time.Minute))
	c.Guests = read(&r, "guests", tickets.DefaultGuests(), guests)
	c.LimitsDir = r.textOrVariable("limitsDir", "AGENT_LIMITS_DIR", filepath.Join(env.Home, "limits"))
	c.LimitsAgent = read(&r, "limitsAgent", "agent", fileName)
	c.AlertCommand = r.textOrVariable("alertCommand", "DSH_ALERT_CMD", "")
	c.HeartbeatNoticeDir = read(&r, "heartbeatNoticeDir", "", text)
	c.OstrovAPI = read(&r, "ostrovApi", nil, asWritten)

	c.LimitsDir = cmp.Or(c.LimitsDir, filepath.Join(env.Home, "limits"))
	c.Settings, c.Unknown = r.settings, slices.Sorted(maps.Keys(r.unread))
	return &c, errors.Join(r.problems...)
}

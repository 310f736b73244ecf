// Package settings reads the gateway's settings from the environment.
package settings

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/credential"
	"github.com/subgate/subgate/internal/peer"
)

// Prefix starts the name of every setting.
const Prefix = "GATEWAY_"

// The defaults suit five agents on a small machine.
const (
	DefaultPort      = 8788
	DefaultSpares    = 2
	ConfigDir        = "/etc/subscription-gateway"
	DefaultTokenFile = ConfigDir + "/token"

	// instancesStateDir holds the StateDirectory= of each instance of gateway@.service.
	instancesStateDir = "/var/lib/subgate/"

	defaultMaxTurns  = 60
	defaultMaxLive   = 8
	defaultLiveIdle  = time.Hour // as long as the vendor keeps a plan's prompt cache
	defaultMaxRuns   = 64
	defaultStopGrace = 5 * time.Second
	defaultKeep      = 7 * 24 * time.Hour
	defaultKeepMiB   = 1024
	defaultReserve   = 20
	defaultShare     = 20
	defaultGuestUSD  = 5.0
)

// ExtraUsage says which runs may spend paid extra usage.
type ExtraUsage string

// The values of GATEWAY_EXTRA_USAGE.
const (
	ExtraUsageAttended ExtraUsage = "attended"
	ExtraUsageNever    ExtraUsage = "never"
	ExtraUsageAlways   ExtraUsage = "always"
)

// Settings is the gateway's configuration. docs/settings.md describes each field.
type Settings struct {
	Port       int
	Auth       credential.Kind
	TokenFile  string
	WorkDir    string
	MaxTurns   int
	MCP        MCPServers
	Engine     string // empty for the pinned copy
	AllowUsers []peer.User
	KeyFile    string
	Spares     int
	MaxLive    int
	LiveIdle   time.Duration
	MaxRuns    int
	StopGrace  time.Duration

	// NoBuiltinTools keeps the engine's shell, files and web from every request.
	NoBuiltinTools bool

	StateDir      string
	Keep          time.Duration
	KeepBytes     int64
	Reserve       int // in percent
	Pace          bool
	Share         int      // in percent of the week
	DailyUSD      *float64 // nil if the default applies, which depends on the credential
	GuestDailyUSD float64  // 0 for no limit
	ExtraUsage    ExtraUsage

	// Agent is the name of the instance of gateway@.service. It is empty if the gateway was started in another way.
	Agent string
	// Report gives each value, fit to be shown, with its origin.
	Report []agentstream.Setting
	// Unknown lists the variables that look like settings and aren't.
	Unknown []string
}

// Load reads the settings from environ, a list of NAME=value. Its error names every bad one.
func Load(environ []string) (*Settings, error) {
	l := newLoader(environ)
	auth, tokenFile := l.defaultCredential()
	s := &Settings{
		Port:       read(l, "PORT", DefaultPort, between(0, 65535)),
		Auth:       read(l, "AUTH", auth, parseAuth),
		TokenFile:  read(l, "TOKEN_FILE", tokenFile, filepath.Abs),
		WorkDir:    read(l, "WORK_DIR", l.home, filepath.Abs),
		MaxTurns:   read(l, "MAX_TURNS", defaultMaxTurns, between(1, 1_000_000)),
		MCP:        read(l, "MCP", nil, parseMCP),
		Engine:     read(l, "ENGINE", "", filepath.Abs),
		AllowUsers: read(l, "ALLOW_USERS", nil, parseUsers),
		KeyFile:    read(l, "KEY_FILE", "", filepath.Abs),
		Spares:     read(l, "SPARES", DefaultSpares, between(0, 64)),
		MaxLive:    read(l, "MAX_LIVE", defaultMaxLive, between(0, 1024)),
		LiveIdle:   read(l, "LIVE_IDLE", defaultLiveIdle, parseDuration),
		MaxRuns:    read(l, "MAX_RUNS", defaultMaxRuns, between(1, 1024)),
		StopGrace:  read(l, "STOP_GRACE", defaultStopGrace, parseDuration),

		NoBuiltinTools: read(l, "INSTRUMENTY_DVIZHKA", "da", oneOf("da", "net")) == "net",

		StateDir:      read(l, "STATE_DIR", l.stateDir(), filepath.Abs),
		Keep:          read(l, "KEEP", defaultKeep, parseDuration),
		KeepBytes:     int64(read(l, "KEEP_MIB", defaultKeepMiB, between(1, 1<<20))) << 20,
		Reserve:       read(l, "RESERVE", defaultReserve, parsePercent),
		Pace:          read(l, "PACE", "on", oneOf("on", "off")) == "on",
		Share:         read(l, "SHARE", defaultShare, parsePercent),
		DailyUSD:      read(l, "DAILY_USD", nil, parseOptionalDollars),
		GuestDailyUSD: read(l, "GUEST_DAILY_USD", defaultGuestUSD, parseDollars),
		ExtraUsage:    read(l, "EXTRA_USAGE", ExtraUsageAttended, oneOf(ExtraUsageAttended, ExtraUsageNever, ExtraUsageAlways)),
	}
	if parent, name := filepath.Split(l.systemdState); parent == instancesStateDir {
		s.Agent = name
	}
	l.refuseForeign()
	s.Report, s.Unknown = l.report, slices.Sorted(maps.Keys(l.given))
	return s, errors.Join(l.errs...)
}

// Name returns the setting that an environment variable names, if it names one.
// A BOM from the top of a file, spaces and letter case make no difference.
func Name(variable string) (name string, ok bool) {
	name = strings.ToUpper(strings.Trim(variable, "\ufeff \t"))
	return name, strings.HasPrefix(name, Prefix)
}

type loader struct {
	given        map[string]string // the settings yet to be read
	home         string
	systemdState string // the unit's StateDirectory=
	report       []agentstream.Setting
	errs         []error
}

func newLoader(environ []string) *loader {
	l := &loader{given: map[string]string{}, home: "/"}
	for _, entry := range environ {
		variable, value, _ := strings.Cut(entry, "=")
		value = strings.Trim(value, "\ufeff \t\r\n")
		if name, ok := Name(variable); ok {
			l.given[name] = value
		} else if variable == "HOME" && value != "" {
			l.home = value
		} else if variable == "STATE_DIRECTORY" {
			l.systemdState, _, _ = strings.Cut(value, ":")
		}
	}
	return l
}

// defaultCredential returns the machine's shared token if it has agents. Otherwise a user's token is in their own home,
// and the engine's sign-in is used while they have none.
func (l *loader) defaultCredential() (auth credential.Kind, tokenFile string) {
	if _, err := os.Stat(ConfigDir); err == nil {
		return credential.Token, DefaultTokenFile
	}
	tokenFile = DefaultTokenFile
	if os.Geteuid() != 0 {
		tokenFile = filepath.Join(l.home, ".config/subgate/token")
	}
	if _, err := os.Stat(tokenFile); err == nil || l.given[Prefix+"TOKEN_FILE"] != "" {
		return credential.Token, tokenFile
	}
	return credential.Login, tokenFile
}

func (l *loader) stateDir() string {
	return cmp.Or(l.systemdState, filepath.Join(l.home, ".local/state/subgate"))
}

func read[T any](l *loader, name string, fallback T, parse func(string) (T, error)) T {
	name = Prefix + name
	value, origin := fallback, agentstream.OriginDefault
	if text := l.given[name]; text != "" {
		var err error
		if value, err = parse(text); err != nil {
			l.errs = append(l.errs, fmt.Errorf("%s: %w", name, err))
		}
		origin = agentstream.OriginConfigured
	}
	delete(l.given, name)
	l.report = append(l.report, agentstream.Setting{Name: name, Value: show(value), Origin: origin})
	return value
}

func show(value any) string {
	switch value := value.(type) {
	case []peer.User:
		return strings.ReplaceAll(strings.Trim(fmt.Sprint(value), "[]"), " ", ",")
	case *float64:
		if value == nil {
			return ""
		}
		return fmt.Sprint(*value)
	default:
		return fmt.Sprint(value)
	}
}

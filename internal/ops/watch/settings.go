package watch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/subgate/subgate/internal/alert"
	"github.com/subgate/subgate/internal/fileio"
	"github.com/subgate/subgate/internal/gateway/settings"
	"github.com/subgate/subgate/internal/ops/envfile"
	"github.com/subgate/subgate/internal/ops/fileperm"
	"github.com/subgate/subgate/internal/ops/instance"
)

// The variables of the settings file.
const (
	SettingURL       = "SUBGATE_ALERT_URL"
	SettingCommand   = "SUBGATE_ALERT_COMMAND"
	SettingHeartbeat = "SUBGATE_HEARTBEAT_URL"
	SettingReportAt  = "SUBGATE_REPORT_AT"
)

const (
	settingsFormat = "1"
	settingsHeader = "# Where subgate-watch.service sends alerts. `subgate alert set` writes this file, and an edit applies within a minute.\n"

	// off turns a setting off.
	off             = "off"
	defaultReportAt = "08:00"
	clockLayout     = "15:04"
)

// Settings says where the machine's alerts go. An empty field is off.
type Settings struct {
	// URL and Heartbeat are secrets.
	URL, Heartbeat string
	// Command runs as the user of the agent that an alert is about.
	Command string
	// ReportAt is the local time of the daily report, such as "08:00".
	ReportAt string
}

func settingsPath(m instance.Machine) string {
	return filepath.Join(m.Root, settings.ConfigDir, "alerts.env")
}

// LoadSettings reads a machine's settings. Together with an error, it returns those that are valid.
func LoadSettings(m instance.Machine) (Settings, error) {
	file, err := readFile(m)
	if file == nil {
		return Settings{ReportAt: defaultReportAt}, err
	}
	s, invalid := parse(file)
	if err = errors.Join(err, invalid); err != nil {
		err = fmt.Errorf("%s: %w", settingsPath(m), err)
	}
	return s, err
}

func readFile(m instance.Machine) (*envfile.File, error) {
	data, err := os.ReadFile(settingsPath(m))
	if errors.Is(err, fs.ErrNotExist) {
		data, err = []byte(settingsHeader+envfile.FormatVariable+"="+settingsFormat+"\n"), nil
	}
	if err != nil {
		return nil, err
	}
	return envfile.Parse(data)
}

func parse(file *envfile.File) (s Settings, _ error) {
	if err := file.CheckFormat(settingsFormat); err != nil {
		return s, err
	}
	var faults []error
	read := func(name, fallback string, check func(string) error) string {
		value := cmp.Or(strings.TrimSpace(file.Get(name)), fallback)
		if value == "" || strings.EqualFold(value, off) {
			return ""
		}
		if err := check(value); err != nil {
			faults = append(faults, fmt.Errorf("%s %w", name, err))
			return fallback
		}
		return value
	}
	s = Settings{
		URL: read(SettingURL, "", checkURL), Heartbeat: read(SettingHeartbeat, "", checkURL),
		Command: read(SettingCommand, "", checkPath), ReportAt: read(SettingReportAt, defaultReportAt, checkClock),
	}
	known := []string{SettingURL, SettingCommand, SettingHeartbeat, SettingReportAt, envfile.FormatVariable}
	for _, assignment := range file.Environ() {
		if name, _, _ := strings.Cut(assignment, "="); !slices.Contains(known, strings.ToUpper(name)) {
			faults = append(faults, fmt.Errorf("%.40q is not one of %s", name, strings.Join(known, ", ")))
		}
	}
	return s, errors.Join(faults...)
}

// checkURL doesn't quote the value, which is a secret.
func checkURL(value string) error {
	if parsed, err := url.Parse(value); err != nil || parsed.Scheme != "https" && parsed.Scheme != "http" || parsed.Hostname() == "" || strings.Contains(value, " ") {
		return errors.New("must be a URL that starts with https:// or http://, with no space or comment after it, or off")
	}
	return nil
}

func checkPath(value string) error {
	if !filepath.IsAbs(value) {
		return fmt.Errorf("must be a path that starts with /, or off, not %.100q", value)
	}
	return nil
}

func checkClock(value string) error {
	if _, err := time.Parse(clockLayout, value); err != nil {
		return fmt.Errorf("must be a time of day such as 08:00, or off, not %.20q", value)
	}
	return nil
}

// Set checks new values of the named variables, and stores them.
func Set(ctx context.Context, m instance.Machine, values map[string]string, out io.Writer) error {
	file, err := readFile(m)
	if err != nil {
		return fmt.Errorf("%s: %w", settingsPath(m), err)
	}
	agents, err := m.Enabled(ctx)
	if err != nil {
		return err
	}
	if len(agents) == 0 {
		return errors.New("there is no agent to watch; `sudo subgate agent add` makes one. For a DSH that you run yourself, use `subgate dsh install --alert-command`")
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		value := values[name]
		if name == SettingCommand && !strings.EqualFold(value, off) {
			if value, err = resolveCommand(ctx, value, agents); err != nil {
				return err
			}
		}
		file.Set(name, value)
	}
	s, err := parse(file)
	if err != nil {
		return err
	}
	if len(values) > 0 {
		// The mode comes first, since new content takes the mode of the old file.
		if err := os.Chmod(settingsPath(m), 0o600); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if _, err := fileio.WriteIfChanged(settingsPath(m), []byte(file.String()), 0o600); err != nil {
			return err
		}
		if err := m.RestartWatcher(ctx); err != nil {
			return fmt.Errorf("the settings are stored, but the watcher doesn't run: %w", err)
		}
	}
	_, err = io.WriteString(out, s.describe(agents))
	return err
}

func resolveCommand(ctx context.Context, command string, agents []*instance.Agent) (string, error) {
	path, err := instance.FindAlertCommand(command)
	if err != nil {
		return "", fmt.Errorf("--command %w", err)
	}
	for _, agent := range agents {
		if err := agent.CheckAlertCommand(ctx, path); err != nil {
			return "", err
		}
	}
	return path, checkOwnedByRoot(path)
}

// checkOwnedByRoot refuses a program that a user owns, or whose folders one does, since that user may become an agent later.
func checkOwnedByRoot(program string) error {
	target, err := filepath.EvalSymlinks(program)
	if err != nil {
		return err
	}
	for _, path := range []string{program, target} {
		for ; path != "/"; path = filepath.Dir(path) {
			if info, err := os.Lstat(path); err != nil || fileperm.Owner(info) != 0 {
				return cmp.Or(err, fmt.Errorf("every agent would run %s, so root must own %s; put the program in /usr/local/bin", program, path))
			}
		}
	}
	return nil
}

// describe says where alerts go, and shows no more of a URL than its host.
func (s Settings) describe(agents []*instance.Agent) string {
	var text strings.Builder
	if s.URL != "" {
		fmt.Fprintf(&text, "Alerts are posted to %s.\n", hostOf(s.URL))
	}
	if s.Command != "" {
		fmt.Fprintf(&text, "Alerts run %s.\n", s.Command)
	}
	for _, agent := range agents {
		if own := agent.AlertCommand(); own != "" && own != s.Command {
			fmt.Fprintf(&text, "The alerts of %s run %s.\n", agent.User, own)
		}
	}
	if text.Len() == 0 {
		text.WriteString("Alerts go nowhere. Give --url or --command.\n")
	}
	fmt.Fprintf(&text, "Daily report: %s. Heartbeat: %s.\n", cmp.Or(s.ReportAt, off), cmp.Or(hostOf(s.Heartbeat), off))
	return text.String()
}

func hostOf(address string) string {
	parsed, err := url.Parse(address)
	if err != nil {
		return ""
	}
	return parsed.Host
}

// Destinations returns the places to which an agent's alerts go.
func (s Settings) Destinations(agent *instance.Agent) (destinations []alert.Destination) {
	for _, command := range slices.Compact([]string{agent.AlertCommand(), s.Command}) {
		if command != "" {
			destinations = append(destinations, agent.AlertDestination(command))
		}
	}
	if s.URL != "" {
		destinations = append(destinations, alert.URL(s.URL))
	}
	return destinations
}

// lastReportTime returns the latest time, up to now, at which a daily report was due. It is zero if there are no reports.
func (s Settings) lastReportTime(now time.Time) time.Time {
	clock, err := time.Parse(clockLayout, s.ReportAt)
	if err != nil {
		return time.Time{}
	}
	on := func(daysAgo int) time.Time {
		return time.Date(now.Year(), now.Month(), now.Day()-daysAgo, clock.Hour(), clock.Minute(), 0, 0, now.Location())
	}
	if on(0).After(now) {
		return on(1)
	}
	return on(0)
}

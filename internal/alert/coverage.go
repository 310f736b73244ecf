package alert

import (
	"errors"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/subgate/subgate/internal/statefile"
)

// StateDir is the folder of the machine's watcher.
const StateDir = "/var/lib/subgate-watch"

// coverageLife is how long bridges stay silent for a watcher that has stopped. Such a watcher
// sends what they missed when it returns, and every event that lasts is repeated after this time anyway.
const coverageLife = repeatInterval

// coverageFile lists what the machine's watcher reports on. Every user may read it.
var coverageFile = statefile.Format[string]{Name: "coverage.json", Version: 1}

// Coverage says which homes and gateways the machine's watcher reports on, so that no bridge does too.
type Coverage struct {
	// Checked is the time of the watcher's last check, or zero if there is no watcher.
	Checked time.Time
	// HasAlerts means that the watcher had somewhere to send alerts at that time.
	HasAlerts bool

	covered map[string]string
}

// AddHome covers a DSH home. command is the alert command that the watcher runs for its agent, if any.
func (c *Coverage) AddHome(home, command string) { c.add(homeKey(home), command) }

// AddGateway covers the gateway at an address.
func (c *Coverage) AddGateway(address string) { c.add(gatewayKey(address), "") }

func (c *Coverage) add(key, value string) {
	if c.covered == nil {
		c.covered = map[string]string{}
	}
	c.covered[key] = value
}

// HasHome reports whether a bridge can leave its home to the watcher. One with an alert command
// that the watcher doesn't run keeps its home, since the watcher runs no program that an agent chose.
func (c *Coverage) HasHome(home, command string) bool {
	watchers, isCovered := c.covered[homeKey(home)]
	return isCovered && (command == "" || command == watchers)
}

// HasGateway reports whether the watcher reports on the gateway at an address.
func (c *Coverage) HasGateway(address string) bool {
	_, isCovered := c.covered[gatewayKey(address)]
	return isCovered
}

func homeKey(home string) string { return "home/" + filepath.Clean(home) }

// gatewayKey uses the port alone, since loopback has several names.
func gatewayKey(address string) string {
	if parsed, err := url.Parse(address); err == nil {
		address = parsed.Port()
	}
	return "gateway/" + address
}

// ReadCoverage returns what the watcher with a folder covers. That is nothing if it has long been stopped or can't be read.
func ReadCoverage(dir string, now time.Time) Coverage {
	var c Coverage
	reader := coverageFile.NewReader(dir)
	err := reader.Read(func() {}, func(key string, value *string) {
		if delete(c.covered, key); value != nil {
			c.add(key, *value)
		}
	})
	c.Checked, c.HasAlerts = reader.Modified, len(c.covered) > 0
	if err != nil || now.Sub(c.Checked) > coverageLife {
		c.covered = nil
	}
	return c
}

// CoveragePublisher keeps the file that [ReadCoverage] reads up to date.
type CoveragePublisher struct {
	table *statefile.Table[string]
	path  string
}

// PublishCoverage returns the publisher for the watcher with a folder. It must be closed.
func PublishCoverage(dir string, log *slog.Logger) *CoveragePublisher {
	table := coverageFile.Open(dir, log)
	table.Touch()
	return &CoveragePublisher{table, filepath.Join(dir, coverageFile.Name)}
}

// Set replaces the coverage, and notes that the watcher has made a check.
func (p *CoveragePublisher) Set(c Coverage) error {
	for key := range p.table.All() {
		if _, stays := c.covered[key]; !stays {
			p.table.Delete(key)
		}
	}
	for key, value := range c.covered {
		p.table.Set(key, value)
	}
	return errors.Join(p.table.Sync(), os.Chmod(p.path, 0o644), os.Chtimes(p.path, c.Checked, c.Checked))
}

// Close leaves the coverage in force, so that a restart of the watcher repeats no alert.
func (p *CoveragePublisher) Close() { p.table.Close() }

// WithdrawCoverage tells the bridges at once that the watcher with a folder has stopped permanently.
func WithdrawCoverage(dir string) error { return os.RemoveAll(filepath.Join(dir, coverageFile.Name)) }

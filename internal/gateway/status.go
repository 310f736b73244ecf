package gateway

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"os/user"
	"runtime"
	"slices"
	"strconv"
	"time"

	"github.com/prometheus/procfs"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/engine/install"
	"github.com/subgate/subgate/internal/peer"
	"github.com/subgate/subgate/internal/version"
)

// probeWait is how long a health check waits, just after start-up, to learn whether the engine runs.
const probeWait = 3 * time.Second

func (s *server) health(w http.ResponseWriter, _ *http.Request) error {
	health := s.snapshot().Health
	status := http.StatusOK
	if !health.OK {
		status = http.StatusServiceUnavailable
	}
	writeJSON(w, status, health)
	return nil
}

func (s *server) status(w http.ResponseWriter, _ *http.Request) error {
	status := s.snapshot()
	if err := describeProcess(&status.Process); err != nil {
		return fmt.Errorf("describe the process: %w", err)
	}
	writeJSON(w, http.StatusOK, status)
	return nil
}

func (s *server) models(w http.ResponseWriter, _ *http.Request) error {
	s.awaitFirstEngine()
	// What the engine's "default" stands for changes once it knows the credential, so its entry would mislead.
	models := slices.DeleteFunc(slices.Clone(s.pool.Models()), func(m agentstream.Model) bool { return m.ID == "default" })
	writeJSON(w, http.StatusOK, agentstream.ModelList{Models: models})
	return nil
}

func (s *server) awaitFirstEngine() {
	select {
	case <-s.pool.Probed():
	case <-time.After(probeWait):
	}
}

// snapshot returns the status, but for the details of the process.
func (s *server) snapshot() agentstream.Status {
	s.awaitFirstEngine()
	engines, engineVersion := s.pool.Status()
	status := agentstream.Status{
		Versions:   agentstream.Versions{Subgate: version.String(), Engine: cmp.Or(engineVersion, install.EngineVersion)},
		Settings:   s.config.Report,
		Credential: s.credentials.Status(),
		Runs:       agentstream.RunCounts{Active: s.runs.active()},
		Engines:    engines,
	}
	status.Health = agentstream.Health{Token: status.Credential.State, SDK: engines.Problem == ""}
	if s.checkWorkDir() != nil {
		// Every user may ask for the health, so it doesn't give the path.
		status.Health.Problem = "the folder GATEWAY_WORK_DIR is gone or closed; make it again, or set another and restart"
	}
	status.Health.OK = status.Health.SDK && status.Health.Problem == "" && status.Health.Token == agentstream.CredentialPresent
	s.tally.fill(&status)
	status.Spending = s.spending()
	return status
}

func describeProcess(process *agentstream.ProcessStatus) error {
	process.PID, process.UID, process.Goroutines = os.Getpid(), os.Geteuid(), runtime.NumGoroutine()
	process.User = peer.User(process.UID).String()

	gids, err := os.Getgroups()
	if err != nil {
		return err
	}
	process.GIDs = slices.Compact(slices.Sorted(slices.Values(append(gids, os.Getegid()))))
	for _, gid := range process.GIDs {
		name := strconv.Itoa(gid)
		if group, err := user.LookupGroupId(name); err == nil {
			name = group.Name
		}
		process.Groups = append(process.Groups, name)
	}

	self, err := procfs.Self()
	if err != nil {
		return err
	}
	stat, err := self.Stat()
	if err != nil {
		return err
	}
	process.RSSBytes = stat.ResidentMemory()
	process.OpenFiles, err = self.FileDescriptorsLen()
	return err
}

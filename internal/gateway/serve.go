// Package gateway is the HTTP face of subgate: who may call, what a request
// must look like, how its run is streamed back, and what the operator is told.
package gateway

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sys/unix"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/fileio"
	"github.com/subgate/subgate/internal/gateway/engine"
	"github.com/subgate/subgate/internal/gateway/engine/install"
	"github.com/subgate/subgate/internal/gateway/settings"
	"github.com/subgate/subgate/internal/loopback"
	"github.com/subgate/subgate/internal/peer"
	"github.com/subgate/subgate/internal/version"
)

const (
	headerTimeout  = 10 * time.Second
	requestTimeout = time.Minute // to read a request; its answer has no deadline
	idleTimeout    = 5 * time.Minute
	// lastEventGrace is how long a caller has to take its last event at shutdown.
	lastEventGrace = 2 * time.Second
)

var errShuttingDown = &agentstream.Error{Code: agentstream.CodeShuttingDown, Message: "the gateway is shutting down"}

// Serve runs this process as a gateway, configured by its environment, until ctx is done.
func Serve(ctx context.Context, log *slog.Logger) error {
	// The agent's shell runs as our user. This closes our memory, environment and descriptors to it.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return fmt.Errorf("hide the gateway's memory: %w", err)
	}
	config, err := settings.Load(os.Environ())
	if err != nil {
		return err
	}
	if err := checkFiles(config); err != nil {
		return err
	}
	listener, err := loopback.Listen(config.Port)
	if err != nil {
		return fmt.Errorf("%w; choose another port with GATEWAY_PORT", err)
	}
	defer listener.Close()
	fmt.Fprintf(os.Stderr, "subgate %s is starting at http://%s, as %s. Try: subgate ask \"Hello\"\n", version.String(), listener.Addr(), peer.User(os.Geteuid()))
	logSettings(log, config)

	enginePath, err := install.Resolve(ctx, config.Engine, os.Stderr)
	if err != nil {
		return err
	}
	launcher, err := engine.NewLauncher(enginePath, os.Environ(), config.Auth)
	if err != nil {
		return err
	}
	log.Info("engine", "path", enginePath, "withheld", strings.Join(launcher.Withheld(), ","))

	s := newServer(config, launcher, log)
	probing, stopProbing := context.WithCancel(ctx)
	var prober sync.WaitGroup
	prober.Go(func() { s.keepFiguresFresh(probing) })
	err = s.serve(ctx, listener)
	stopProbing()
	prober.Wait()
	s.close()
	return errors.Join(err, launcher.Close())
}

func logSettings(log *slog.Logger, config *settings.Settings) {
	for _, setting := range config.Report {
		log.Info(fmt.Sprintf("%s=%s (%s)", setting.Name, setting.Value, setting.Origin))
	}
	for _, name := range config.Unknown {
		log.Warn("unknown setting, ignored", "name", name)
	}
	if os.Geteuid() == 0 {
		log.Warn(errRoot.Error())
	}
}

func checkFiles(config *settings.Settings) error {
	if err := checkFolder(config.WorkDir); err != nil {
		return fmt.Errorf("GATEWAY_WORK_DIR: %w", err)
	}
	if config.KeyFile != "" {
		if _, err := fileio.ReadSecret(config.KeyFile); err != nil {
			return fmt.Errorf("GATEWAY_KEY_FILE: %w", err)
		}
	}
	return nil
}

func (s *server) serve(ctx context.Context, listener net.Listener) error {
	runs, stopRuns := context.WithCancelCause(context.Background())
	defer stopRuns(nil)
	web := &http.Server{
		Handler:           s.routes(),
		BaseContext:       func(net.Listener) context.Context { return runs },
		ConnContext:       s.identifyCaller,
		ReadHeaderTimeout: headerTimeout,
		ReadTimeout:       requestTimeout,
		IdleTimeout:       idleTimeout,
		ErrorLog:          slog.NewLogLogger(s.log.Handler(), slog.LevelError),
	}
	failed := make(chan error, 1)
	go func() { failed <- web.Serve(listener) }()
	if status := s.credentials.Status(); status.Problem != "" {
		s.log.Warn(status.Problem)
	}
	url := "http://" + listener.Addr().String()
	s.log.Info("listening", "url", url)
	// `subgate status` finds the port here, since only root may read an instance's settings.
	s.notify(daemon.SdNotifyReady + "\nSTATUS=listening on " + url)

	var err error
	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	s.log.Info("stopping", "runs", s.runs.active(), "grace", s.config.StopGrace)
	s.notify(daemon.SdNotifyStopping)
	s.runs.close()

	defer time.AfterFunc(s.config.StopGrace, func() { stopRuns(errShuttingDown) }).Stop()
	deadline, cancel := context.WithTimeout(context.Background(), s.config.StopGrace+lastEventGrace)
	defer cancel()
	if web.Shutdown(deadline) != nil {
		err = errors.Join(err, web.Close())
	}
	return err
}

func (s *server) notify(state string) {
	if _, err := daemon.SdNotify(false, state); err != nil {
		s.log.Warn("systemd could not be told", "state", state, "reason", err)
	}
}

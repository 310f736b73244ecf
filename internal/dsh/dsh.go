// Package dsh is the bridge process, which the plugin inside DeepSeek Harness starts.
//
// The plugin's first call is "host/start", with the profile's config. That starts the
// parts, each of which registers its own methods on the connection.
package dsh

import (
	"context"
	"io"
	"log/slog"
	"os"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/adapter"
	"github.com/subgate/subgate/internal/dsh/config"
	"github.com/subgate/subgate/internal/dsh/host"
	"github.com/subgate/subgate/internal/dsh/plugin"
	"github.com/subgate/subgate/internal/dsh/profile"
	"github.com/subgate/subgate/internal/dsh/rpc"
	"github.com/subgate/subgate/internal/dsh/tools"
	"github.com/subgate/subgate/internal/version"
)

// The methods of plugin/bridge.js.
var (
	methodStart = rpc.NewMethod[startParams, rpc.None](rpc.Bridge, "host/start")
	methodPing  = rpc.NewMethod[rpc.None, rpc.None](rpc.Bridge, "host/ping")
)

type startParams struct {
	Config map[string]jsontext.Value `json:"config,omitzero"`
	// Digest is that of the plugin when it was installed.
	Digest  string `json:"digest"`
	Profile string `json:"profile"`
	// Program is the path of DSH's main script.
	Program string `json:"program"`
}

// Serve answers the plugin until it hangs up or ctx ends, and then stops every run.
func Serve(ctx context.Context, in io.Reader, out io.Writer, log *slog.Logger) error {
	ctx, cancel := context.WithCancel(ctx)
	conn := rpc.New(interruptible(in), out)
	conn.OnDropped = func(err error) { log.Error("a message from the plugin can't be read, and is dropped", "error", err) }
	var stops []func()
	methodPing.Handle(conn, func(context.Context, rpc.None) (none rpc.None, err error) { return none, nil })
	methodStart.Handle(conn, func(_ context.Context, params startParams) (none rpc.None, err error) {
		settings, err := readConfig(params, log)
		if err != nil {
			return none, err
		}
		dsh := &host.Host{Conn: conn, Config: settings, Log: log}
		stopGuests, err := startGuests(dsh, params.Profile)
		if err != nil {
			return none, err
		}
		stops = append(stops, stopGuests)
		limits, keeper, stopLimits := startLimits(ctx, dsh)
		stops = append(stops, stopLimits)
		provider, err := adapter.Start(dsh, limits, keeper)
		if err != nil {
			return none, err
		}
		stops = append(stops, provider.Close)
		tools.Start(dsh)
		gateways := adapter.NewGateways(settings)
		stops = append(stops, gateways.Close)
		startCommand(dsh, func() (*agentstream.Client, error) { return gateways.Client(false) })
		return none, nil
	})
	err := conn.Serve(ctx)
	cancel()
	for _, stop := range slices.Backward(stops) {
		stop()
	}
	return err
}

func readConfig(params startParams, log *slog.Logger) (*config.Config, error) {
	home, err := config.Home()
	if err != nil {
		return nil, err
	}
	settings, err := config.Parse(params.Config, config.Environment{Home: home, Getenv: os.Getenv})
	if err != nil {
		return nil, err
	}
	dshVersion, _ := profile.DSHVersion(params.Program) // It is then called unknown.
	log.Info("bridge starting", "version", version.String(), "dsh", host.DescribeVersion(dshVersion), "pid", os.Getpid())
	if digest, _ := plugin.Digest(plugin.Files); digest != params.Digest {
		log.Warn("the profile's plugin is from another build of subgate; run `subgate dsh install` again")
	}
	for _, setting := range settings.Settings {
		log.Info("setting", "key", setting.Name, "value", setting.Value, "origin", setting.Origin)
	}
	for _, key := range settings.Unknown {
		log.Warn("unknown profile key", "key", key)
	}
	return settings, nil
}

// interruptible returns a reader whose Close ends a Read in progress, which stdin's doesn't.
// The goroutine stays in its last Read until the process exits.
func interruptible(in io.Reader) io.ReadCloser {
	reader, writer := io.Pipe()
	go func() {
		_, err := io.Copy(writer, in)
		writer.CloseWithError(err)
	}()
	return reader
}

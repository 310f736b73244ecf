package dsh

import (
	"context"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/adapter"
	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/dsh/host"
	"github.com/subgate/subgate/internal/dsh/notify"
	"github.com/subgate/subgate/internal/dsh/warm"
	"github.com/subgate/subgate/internal/dsh/work"
)

// startLimits starts the parts that look after unattended work. ctx lasts as long as the process serves,
// and stop is called after the last handler has returned.
func startLimits(ctx context.Context, dsh *host.Host) (manager *work.Manager, keeper *warm.Keeper, stop func()) {
	config := dsh.Config
	notices := notify.New(notify.Options{Home: config.Home, NoticeDir: config.HeartbeatNoticeDir, Log: dsh.Log})
	published := agenda.Open(config.Home, dsh.Log)
	gateways := adapter.NewGateways(config)
	keeper = warm.Open(config.Home, func(text string) { notices.Notice("warm", notify.Session{}, text) }, dsh.Log)
	status := func(ctx context.Context, guest bool) (agentstream.Status, error) {
		client, err := gateways.Client(guest)
		if err != nil {
			return agentstream.Status{}, err
		}
		return client.Status(ctx)
	}
	manager = work.Start(ctx, work.Options{Host: dsh, Agenda: published, Notices: notices, Sleep: keeper.Sleep, Status: status})
	stopAlerts := startAlerts(dsh, notices, gateways, manager.UsesGateway)
	return manager, keeper, func() {
		manager.Close()
		keeper.Close()
		published.Close()
		stopAlerts() // Its last pass reads the saved agenda.
		gateways.Close()
	}
}

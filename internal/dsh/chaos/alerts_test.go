package chaos

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/alert"
)

// checkInterval is how often `subgate watch` looks.
const checkInterval = 20 * time.Second

// comingAlerts returns what the owner will be sent if things stay as they are. The product's watcher
// observes the real processes once, and then its clock alone runs ahead, so no seed waits out a delay.
func (w *world) comingAlerts() (alerts []sentAlert) {
	var mu sync.Mutex // guards alerts
	var elapsed time.Duration
	send := func(_ context.Context, m alert.Message) error {
		mu.Lock()
		defer mu.Unlock()
		alerts = append(alerts, sentAlert{elapsed, m.Text(), m.Sessions})
		return nil
	}
	agent := &alert.Agent{Name: "ada", MustRun: true, Destinations: []alert.Destination{{ID: "test", Send: send}}}
	var guests *agentstream.Client
	if len(w.gateways) > 1 {
		guests = w.gateways[1].Client
	}
	agent.Observe(w.t.Context(), w.gateways[0].Client, guests, w.dsh.Home)

	watcher := alert.Open(w.t.TempDir(), slog.New(slog.DiscardHandler))
	defer watcher.Close()
	for now := time.Now(); elapsed <= alertIfStuck; elapsed += checkInterval {
		watcher.Check(w.t.Context(), []*alert.Agent{agent}, now.Add(elapsed))
		watcher.Wait()
	}
	return alerts
}

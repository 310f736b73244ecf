package alert

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/printable"
)

// nameSpender says which agent has spent the most of a window, and what to do about it.
func nameSpender(ctx context.Context, agents []*Agent, w window, now time.Time) []string {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	type spender struct {
		*Agent
		usd float64
	}
	query := agentstream.UsageQuery{Since: w.start(now)}
	spenders := make([]spender, len(agents))
	var asking sync.WaitGroup
	for i, a := range agents {
		if g := a.Gateway; g != nil && g.Status != nil && g.Usage != nil {
			asking.Go(func() {
				usage, _ := g.Usage(ctx, query) // An agent that doesn't answer is left out.
				spenders[i] = spender{a, usage.Plan.USD}
			})
		}
	}
	asking.Wait()
	spenders = slices.DeleteFunc(spenders, func(s spender) bool { return s.usd <= 0 })
	if len(spenders) == 0 {
		return []string{"No agent is known to have used the plan since " + printable.Time(query.Since, now) + "."}
	}

	top, total := slices.MaxFunc(spenders, func(a, b spender) int { return cmp.Compare(a.usd, b.usd) }), 0.0
	for _, s := range spenders {
		total += s.usd
	}
	text := fmt.Sprintf("Of what the agents have used since %s, %s spent %s", printable.Time(query.Since, now), top.Name, printable.Percent(top.usd/total))
	query.By = agentstream.ByConversation
	if usage, err := top.Gateway.Usage(ctx, query); err == nil && len(usage.Rows) > 0 && usage.Rows[0].Key != "" && usage.Rows[0].USD > top.usd/2 {
		session := top.session(usage.Rows[0].Key)
		text += ", most of it in s" + strings.TrimPrefix(NameSession(&session), "S")
	}
	return []string{text + ".", fmt.Sprintf("To stop that agent's unattended work, run %s. %s has the details.", top.command("pause"), top.machineCommand("usage"))}
}

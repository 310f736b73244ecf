package notify

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/subgate/subgate/agentstream"
)

const (
	pollInterval = 10 * time.Second
	pollTimeout  = 10 * time.Second
)

// A condition is a state of the gateway that the owner should hear of, whether or not it holds any work.
type condition struct {
	kind string
	// find returns what to say, or "" if the gateway isn't in this state.
	find   func(agentstream.Status) string
	advice string
}

var conditions = []condition{
	{
		kind: "reserve",
		find: func(s agentstream.Status) string {
			if at := slices.IndexFunc(s.Holds, func(h agentstream.Hold) bool { return h.Reason == agentstream.HoldReserve }); at >= 0 {
				return "The plan has reached its reserve: " + s.Holds[at].Message + "."
			}
			return ""
		},
		advice: "Your own messages are still answered. `subgate usage` shows what spent the plan.",
	},
	{
		kind: "extra-usage",
		find: func(s agentstream.Status) string {
			if s.ExtraUsage.InUse {
				return "Paid extra usage has started: the vendor now bills calls that the plan doesn't cover."
			}
			return ""
		},
		advice: "GATEWAY_EXTRA_USAGE says which runs may spend it, and `subgate usage` shows which did.",
	},
	{
		kind: "credential",
		find: func(s agentstream.Status) string {
			if state := s.Credential.State; state == agentstream.CredentialMissing || state == agentstream.CredentialRejected {
				return "The gateway's credential doesn't work, so the agent can't answer: " + cmp.Or(s.Credential.Problem, string(state))
			}
			return ""
		},
		advice: "Held work goes on by itself once that is mended. `subgate doctor` says more.",
	},
}

// WatchGateway asks for the gateway's status until ctx ends. It writes a notice and raises an alert
// when the plan reaches its reserve, when extra usage starts, and when the credential stops working.
// A gateway that doesn't answer changes nothing: work that this holds raises its own alert.
func (n *Notifier) WatchGateway(ctx context.Context, status func(context.Context) (agentstream.Status, error)) {
	noticed := map[string]bool{}
	for {
		asking, cancel := context.WithTimeout(ctx, pollTimeout)
		if now, err := status(asking); err == nil {
			n.observe(now, noticed)
		}
		cancel()
		select {
		case <-time.After(pollInterval):
		case <-ctx.Done():
			return
		}
	}
}

func (n *Notifier) observe(status agentstream.Status, noticed map[string]bool) {
	for _, c := range conditions {
		cause, text := "gateway "+c.kind, c.find(status)
		switch {
		case text == "":
			n.Resolve(cause, "")
		case !noticed[c.kind]:
			n.Notice(c.kind, Session{}, text+"\n"+c.advice)
			fallthrough
		default:
			n.Alert(Alert{Cause: cause, Text: text, Advice: c.advice})
		}
		noticed[c.kind] = text != ""
	}
}

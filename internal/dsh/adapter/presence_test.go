package adapter_test

import (
	"io"
	"net/http"
	"testing"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/host"
)

func TestATurnIsPostedAgainWhenItsCauseChanges(t *testing.T) {
	t.Parallel()
	posted := make(chan agentstream.Request, 2)
	p := start(t, nil, func(e exchange) {
		request := e.request()
		posted <- request
		if !request.Unattended {
			instant(e)
			return
		}
		e.send(agentstream.Usage{}, agentstream.Usage{}, announce("c1"))
		e.invoke(request.Bridge, "c1")
	})
	p.demand.Store(&host.Demand{Cause: "wake-up", Unattended: true, Scheduled: true})
	p.first(echoTool, message("user", text("Go.")))
	p.demand.Store(&host.Demand{Cause: "human"})
	p.next(1, called("c1", text("one"))...)
	p.expect(`"stop"`)
	first, second := <-posted, <-posted
	if first.ModelCalls != 0 || !first.Scheduled || second.ModelCalls != 2 || second.Scheduled || second.Cause != "human" {
		t.Errorf("posted %s, and then %s", encode(first), encode(second))
	}
}

func TestARunThatOutlivesItsPersonGoesOnOnlyIfTheGatewayKnows(t *testing.T) {
	t.Parallel()
	for status, want := range map[int]string{http.StatusOK: `"stop"`, http.StatusNotFound: `"TRANSPORT"`} {
		for _, origin := range []string{"", "subagent"} {
			told := make(chan struct{})
			p := start(t, nil, func(e exchange) {
				if e.URL.String() == "/v1/leave?conversationId=s" {
					e.w.WriteHeader(status)
					_, _ = io.WriteString(e.w, `{"runs":1}`)
					if status == http.StatusOK {
						close(told)
					}
					return
				}
				e.send(agentstream.Usage{})
				select {
				case <-told:
					instant(e)
				case <-e.Context().Done():
				}
			})
			close(p.humanLeft)
			p.step(object{"session": object{"id": "s", "origin": origin}, "messages": []object{message("user", text("Go."))}})
			p.expect(want)
		}
	}
}

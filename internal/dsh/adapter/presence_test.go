package adapter_test

import (
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/host"
	"github.com/subgate/subgate/internal/rig/testbed"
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

func TestOneRunFollowsAPersonWhoComesAndGoes(t *testing.T) {
	t.Parallel()
	told := make(chan string, 8)
	p := start(t, nil, func(e exchange) {
		told <- e.URL.Path + " " + e.URL.Query().Get("lastWordAt")
		if e.URL.Path != "/v1/agent-stream" {
			_, _ = io.WriteString(e.w, `{"runs":1}`)
			return
		}
		bridge := e.request().Bridge
		for _, id := range []string{"c1", "c2", "c3", "c4"} {
			e.send(announce(id))
			e.invoke(bridge, id)
		}
		instant(e)
	})
	at := func(hour int) time.Time { return time.Date(2030, 1, 1, hour, 0, 0, 0, time.UTC) }
	expectTold := func(want string) {
		t.Helper()
		testbed.Equal(t, "the gateway's next request", <-told, want)
	}
	p.demand.Store(&host.Demand{LastWordAt: at(1)})
	p.first(echoTool, message("user", text("Go.")))
	expectTold("/v1/agent-stream ")

	t.Log("the next step finds that the person has left")
	p.demand.Store(&host.Demand{Unattended: true, LastWordAt: at(1)})
	p.next(1, called("c1")...)
	expectTold("/v1/leave ")

	t.Log("the person approves a call, and then another")
	for i, id := range []string{"c2", "c3"} {
		p.demand.Store(&host.Demand{LastWordAt: at(2 + i)})
		p.next(3+2*i, called(id)...)
		expectTold("/v1/attend " + at(2+i).Format(time.RFC3339))
	}

	t.Log("the person leaves while a tool runs")
	p.demand.Store(&host.Demand{Unattended: true, LastWordAt: at(3)})
	close(p.humanLeft)
	expectTold("/v1/leave ")
	p.next(7, called("c4")...)
	p.expect(`"stop"`)
	testbed.Equal(t, "further requests", len(told), 0)
}

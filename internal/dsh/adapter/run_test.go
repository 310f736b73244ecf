package adapter

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/tickets"
	"github.com/subgate/subgate/internal/loopback"
	"github.com/subgate/subgate/internal/rig/testbed"
)

func TestARunKeepsItsToolsAfterACallThatOutlastsItsTicket(t *testing.T) {
	listener, err := loopback.Listen(0)
	testbed.Must(t, err)
	server := tickets.Serve(listener, time.Hour, slog.New(slog.DiscardHandler), func(context.Context, string) *tickets.Grant { return nil })
	defer server.Close()
	synctest.Test(t, func(t *testing.T) {
		r := &run{ticket: server.Issue("s", tickets.Catalog{{Name: "echo"}})}
		defer r.revokeTicket()
		for range 2 {
			request := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/invoke", strings.NewReader(`{"tool":"echo","callId":"c"}`))
			request.Header.Set(agentstream.TicketHeader, r.ticket.Offer("").Ticket)
			go server.ServeHTTP(httptest.NewRecorder(), request)
			select {
			case call := <-r.calls():
				r.handedBack = []handedCall{{call, call.AfterHangUp(func() {})}}
			case <-time.After(time.Minute):
				t.Fatal("a call was refused")
			}
			time.Sleep(8 * time.Hour)
			result := agentstream.Content{{Type: agentstream.BlockToolResult, ToolUseID: "c"}}
			if !r.resume([]agentstream.Message{{Role: agentstream.RoleAssistant}, {Role: agentstream.RoleUser, Content: result}}) {
				t.Fatal("the run didn't go on")
			}
			synctest.Wait()
		}
	})
}

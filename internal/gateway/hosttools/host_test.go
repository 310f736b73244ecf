package hosttools

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/subgate/subgate/agentstream"
)

const gif = "R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw=="

// memoryHost answers each post with a function, and no network.
type memoryHost func(*http.Request) (body string, err error)

func (h memoryHost) RoundTrip(request *http.Request) (*http.Response, error) {
	body, err := h(request)
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(body))}, err
}

func invoke(ctx context.Context, t *testing.T, answer memoryHost) Outcome {
	t.Helper()
	host, err := NewHost(&http.Client{Transport: answer}, &agentstream.Bridge{URL: "http://localhost/invoke", Ticket: "ticket"})
	if err != nil {
		t.Fatal(err)
	}
	return host.Invoke(ctx, agentstream.Invocation{Tool: "t"})
}

func spell(outcome Outcome) string {
	var parts []string
	for _, block := range outcome.Content {
		parts = append(parts, block.Text+block.MimeType)
	}
	return strings.Join(parts, "|")
}

func TestEveryKindOfContentArrivesOrIsNoted(t *testing.T) {
	for _, c := range []struct {
		blocks, want string
		warns        bool
	}{
		{`{"type":"text","text":" \n"},{"type":"text","text":"a"}`, "a", false},
		{`{"type":"image","mimeType":"image/png","data":"` + gif + `"}`, "image/gif", false},
		{`{"type":"text","text":"a"},{"type":"resource","resource":{"uri":"u:1","text":"b"}}`, "a|[Resource at u:1]\nb", false},
		{`{"type":"resource","resource":{"uri":"u:1","mimeType":"text/plain","blob":"77u/aGk="}}`, "[Resource at u:1]\nhi", false},
		{`{"type":"resource","resource":{"uri":"u:1","mimeType":"image/gif","blob":"` + gif + `"}}`, "image/gif", false},
		{`{"type":"resource_link","uri":"u:1","name":"n","description":"d"}`, "[Link to the resource n at u:1] d", false},
		{`{"type":"resource","resource":{"uri":"u:1","mimeType":"application/zip","blob":"AA=="}}`, `[left out: the resource at "u:1", of type "application/zip", which is neither text nor an image]`, true},
		{`{"type":"audio","data":"AA=="},{"type":"text","text":"a"}`, `[left out: content of type "audio", which the model can't take]|a`, true},
		{`{"type":"image","data":"AA=="}`, "[left out: an image whose data is not a PNG, JPEG, GIF or WebP image in base64]", true},
	} {
		outcome := invoke(t.Context(), t, func(*http.Request) (string, error) { return `{"ok":true,"mcpContent":[` + c.blocks + `]}`, nil })
		if got := spell(outcome); got != c.want || outcome.Refused || (outcome.Warning != "") != c.warns {
			t.Errorf("%s gave %q, refused %t, with the warning %q; want %q", c.blocks, got, outcome.Refused, outcome.Warning, c.want)
		}
	}
}

func TestACallWaitsForDaysButEndsWithItsRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slowHost := func(request *http.Request) (string, error) {
			select {
			case <-time.After(72 * time.Hour):
				return `{"ok":true,"value":"` + request.Header.Get(agentstream.TicketHeader) + `"}`, nil
			case <-request.Context().Done():
				return "", request.Context().Err()
			}
		}
		if got := spell(invoke(t.Context(), t, slowHost)); got != `"ticket"` {
			t.Errorf("the patient call got %q", got)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		started := time.Now()
		if outcome := invoke(ctx, t, slowHost); !outcome.Refused || time.Since(started) != time.Hour {
			t.Errorf("the cancelled call got %q after %s", spell(outcome), time.Since(started))
		}
	})
}

package agentstream_test

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/subgate/subgate/agentstream"
)

func askServer(t *testing.T, status int, body string) (*agentstream.Answer, error) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}))
	defer server.Close()
	return (&agentstream.Client{URL: server.URL}).Ask(t.Context(), &agentstream.Request{})
}

func TestAnAnswerLessWhatWasRetracted(t *testing.T) {
	answer, err := askServer(t, 200, `{"type":"thinking","text":"hm"}
{"type":"text","text":"kept, void"}
{"type":"from a later version","text":5}
{"type":"retract","text":"void","thinking":"hm"}
{"type":"text","text":"new"}
{"type":"done","engine":"live"}
`)
	if err != nil || answer.Text() != "kept, new" || answer.Thinking() != "" || answer.Done().Engine != agentstream.EngineLive {
		t.Errorf("got %+v, %v", answer.Events, err)
	}
}

func TestNoFailurePassesForAnAnswer(t *testing.T) {
	for _, body := range []string{"", `{"type":"text","text":"a"}` + "\n", `{"type":"done"`} {
		if _, err := askServer(t, 200, body); !errors.Is(err, agentstream.ErrCutShort) {
			t.Errorf("%q gave %v", body, err)
		}
	}
	for _, c := range []struct {
		status     int
		body, want string
	}{
		{200, "<html>\n", "read the gateway's answer"},
		{200, `{"type":"error","code":"auth","message":"m"}` + "\n", "auth: m"},
		{429, `{"error":{"type":"busy","message":"m"}}`, "busy: m"},
		{502, "<html>", "502 Bad Gateway, and not as a gateway would"},
	} {
		if _, err := askServer(t, c.status, c.body); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%d %q gave %v, want %q", c.status, c.body, err, c.want)
		}
	}
}

func TestTheClientStaysOnLoopback(t *testing.T) {
	for _, url := range []string{"http://gateway.invalid:8788", "http://127.0.0.1@gateway.invalid", "127.0.0.1:8788"} {
		if _, err := (&agentstream.Client{URL: url}).Health(t.Context()); err == nil || !strings.Contains(err.Error(), "must be an http:// URL on 127.0.0.1") {
			t.Errorf("%s gave %v", url, err)
		}
	}
}

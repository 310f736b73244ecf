package gateway

import (
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/subgate/subgate/agentstream"
)

func TestAPingFollowsEachSilence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		recorder := httptest.NewRecorder()
		s := newStream(recorder, func() { t.Error("hung up") })
		time.Sleep(14 * time.Second)
		s.send(agentstream.Text{Text: "a"})
		time.Sleep(44 * time.Second)
		s.end(&agentstream.Error{Code: "upstream"})
		s.send(agentstream.Text{Text: "late"})
		time.Sleep(time.Minute)

		const want = `{"type":"text","text":"a"}
{"type":"ping"}
{"type":"ping"}
{"type":"error","message":"","code":"upstream","retryable":false}
`
		if got := recorder.Body.String(); got != want {
			t.Errorf("got\n%swant\n%s", got, want)
		}
		if got := recorder.Header().Get("Content-Type"); got != "application/x-ndjson" {
			t.Errorf("the content type is %q", got)
		}
	})
}

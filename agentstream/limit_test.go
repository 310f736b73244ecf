package agentstream_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/subgate/subgate/agentstream"
)

func TestAnAnswerThatIsTooLargeIsRefused(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"stateProblem":%q}`, strings.Repeat("x", 1<<20))
	}))
	defer server.Close()
	client := &agentstream.Client{URL: server.URL}
	defer client.Close()
	if _, err := client.Status(t.Context()); err == nil || !strings.Contains(err.Error(), "over 1 MiB") {
		t.Errorf("got %v", err)
	}
}

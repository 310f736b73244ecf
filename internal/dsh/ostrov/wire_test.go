package ostrov_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/subgate/subgate/internal/rig/testbed"
)

func TestOutcomes(t *testing.T) {
	type outcome struct {
		fault http.HandlerFunc
		want  string
	}
	ofSize := func(size int) string { return `["` + strings.Repeat("x", size-4) + `"]` }
	tests := map[string]outcome{
		"object":          {reply(200, "\n{ \"z\": 9007199254740993, \"a\": \"\\u044f\" }\n"), `{"ok":true,"operation":"plan.create","result":{"z":9007199254740993,"a":"я"},`},
		"array":           {reply(200, `[]`), `"result":[],`},
		"4 MiB":           {reply(200, ofSize(4<<20)), ok},
		"oversized":       {reply(200, ofSize(4<<20+1)), unknown},
		"oversized 400":   {reply(400, ofSize(4<<20+1)), unknown},
		"hang-up":         {rawReply(""), unknown},
		"not HTTP":        {rawReply("rubbish\r\n\r\n"), unknown},
		"body cut short":  {rawReply("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n{}"), unknown},
		"no closing part": {rawReply("HTTP/1.1 409 Conflict\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n"), unknown},
	}
	for _, status := range []int{400, 403, 404, 405, 409, 413, 415} {
		tests[fmt.Sprint(status)] = outcome{reply(status, `{"error":"нет"}`), refused}
	}
	for _, status := range []int{201, 202, 204, 401, 408, 422, 429, 500, 502, 503} {
		tests[fmt.Sprint(status)] = outcome{reply(status, `{"error":"нет"}`), unknown}
	}
	for _, status := range []int{301, 302, 303, 307, 308} {
		tests[fmt.Sprint(status)] = outcome{redirect(status), unknown}
	}
	for _, body := range []string{"", "null", "5", `"done"`, "true", "<html>", `{"a":`, "{}{}", "[\"\xff\"]"} {
		tests["200 "+body] = outcome{reply(200, body), unknown}
		tests["400 "+body] = outcome{reply(400, body), unknown}
	}

	f := newFixture(t)
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			// If a connection were kept from this call, net/http would feel free to retry on it.
			wantText(t, f.call(t.Context(), catalogCall), ok)
			sent := len(f.received())
			f.failNext(test.fault)
			wantText(t, f.call(t.Context(), createCall), test.want)
			f.wantRequests(t, sent+1)
		})
	}
}

func TestEachCallDialsTheServiceItself(t *testing.T) {
	f := newFixture(t)
	// No call could show this: net/http reads the proxy variables once, and exempts loopback.
	if f.client.MayUseProxy() {
		t.Error("the transport may use a proxy")
	}
	dials := 0
	f.client.SetDial(func(_ context.Context, network, address string) (net.Conn, error) {
		dials++
		return net.Dial(network, address)
	})
	for range 2 {
		wantText(t, f.call(t.Context(), catalogCall), ok)
	}
	if dials != 2 {
		t.Errorf("two calls made %d connections", dials)
	}
}

func TestRequestSizeLimit(t *testing.T) {
	f := newFixture(t)
	f.call(t.Context(), quoteCall(`{"a":""}`))
	padding := strings.Repeat("x", 262144-len(f.last().Body))
	wantText(t, f.call(t.Context(), quoteCall(`{"a":"`+padding+`"}`)), ok)
	wantText(t, f.call(t.Context(), quoteCall(`{"a":"x`+padding+`"}`)), refused, "262145 bytes")
	wantText(t, f.call(t.Context(), strings.Repeat("[", 3<<20)), refused, "limit is 262144")
	f.wantRequests(t, 2)
}

func TestNothingSentIsRefused(t *testing.T) {
	f := newFixture(t)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	wantText(t, f.call(cancelled, createCall), refused)

	late := f.caller
	late.Args, late.Proceed = createCall, func(context.Context) error { return errors.New("too late") }
	_, failure := f.client.Call(t.Context(), late)
	wantText(t, failure.Message(), refused)

	f.client.SetDial(func(context.Context, string, string) (net.Conn, error) { return nil, syscall.ECONNREFUSED })
	wantText(t, f.call(t.Context(), createCall), refused, "no connection")
	f.wantRequests(t, 0)
}

func TestCancellingASentCallIsUnknown(t *testing.T) {
	f := newFixture(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	f.failNext(func(w http.ResponseWriter, r *http.Request) {
		cancel()
		stall(w, r)
	})
	wantText(t, f.call(ctx, createCall), unknown, "cancelled")
	f.wantRequests(t, 1)
}

func TestOneDeadlineCoversTheWholeCall(t *testing.T) {
	f := newFixture(t)
	synctest.Test(t, func(t *testing.T) {
		f.client, _ = newClient(t, f.config())
		ours, theirs := net.Pipe()
		f.client.SetDial(func(context.Context, string, string) (net.Conn, error) {
			time.Sleep(5 * time.Second)
			return ours, nil
		})
		dripped := make(chan struct{})
		go func() {
			defer close(dripped)
			_, err := theirs.Read(make([]byte, 1<<16))
			for part := "HTTP/1.1 200 OK\r\n\r\n["; err == nil; part = "1," {
				time.Sleep(3 * time.Second)
				_, err = theirs.Write([]byte(part))
			}
		}()

		start := time.Now()
		wantText(t, f.call(t.Context(), createCall), unknown, "no whole reply")
		if took := time.Since(start); took != 15*time.Second {
			t.Errorf("the call ended after %v, want 15s", took)
		}
		<-dripped
		testbed.Must(t, theirs.Close())
	})
}

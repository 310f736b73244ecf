package ostrov_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/subgate/subgate/internal/dsh/ostrov"
	"github.com/subgate/subgate/internal/rig/testbed"
)

func TestSettings(t *testing.T) {
	s := newSite(t, t.TempDir())
	t.Chdir(s.workspace)
	link := filepath.Join(t.TempDir(), "link")
	testbed.Must(t, os.Symlink(s.workspace, link))

	for key, values := range map[string]struct{ good, bad []any }{
		"enabled": {good: []any{true}, bad: []any{"true", "no", 1}},
		"baseUrl": {
			good: []any{"http://127.0.0.1", "http://127.0.0.1:1/", "http://Quotes-1.test:65535", "http://[::1]:8080", "http://[::1]/"},
			bad: []any{
				nil, "", 80, "quotes.test", "https://quotes.test", "http://", "http://:80", "http://quotes.test:", "http://quotes.test:/",
				"http://quotes.test:0", "http://quotes.test:65536", "http://quotes.test:99999999999999999999", "http://quotes.test:1:2",
				"http://quotes.test/v1", "http://quotes.test//", "http://quotes.test?", "http://quotes.test/#", "http://u:secret@quotes.test",
				"http://quotes_1.test", "http://остров.test", "http://quotes.test\n", "http://::1", "http://[::1", "http://[1.2]", "http://[::1%25lo]",
			},
		},
		"keyFile": {good: []any{"relative.key"}, bad: []any{nil, "", " ", 5, []string{"key"}}},
		"botId": {
			good: []any{"1", 123456, "9999999999999999", 1<<53 - 1},
			bad:  []any{nil, "", "0", 0, "012", -5, 1.5, true, "12345678901234567", 1<<53 + 1, "12\n", "١٢", "123:secret"},
		},
		"requestKeyDir": {
			good: []any{s.workspace + "-keys", filepath.Dir(s.workspace), s.keyDir + "/not/yet/"},
			bad:  []any{nil, "", 5, "../keys", "~/keys", s.workspace, s.workspace + "/..keys", link, link + "/not/yet", s.keyDir + "/../../../../../../.." + s.workspace},
		},
	} {
		with := func(value any) (*ostrov.Client, string) {
			config := s.config()
			config[key] = value
			client, log := newClient(t, config)
			return client, log.String()
		}
		for _, value := range values.good {
			if client, log := with(value); client == nil {
				t.Errorf("%s: %#v was refused: %s", key, value, log)
			}
		}
		for _, value := range values.bad {
			client, log := with(value)
			if client != nil || strings.Count(log, "\n") != 1 || !strings.Contains(log, "ostrovApi."+key) || strings.Contains(log, "secret") {
				t.Errorf("%s: %#v: want no tool, and one line that names the key and no secret; got %s", key, value, log)
			}
		}
	}
	s.wantRequests(t, 0)
}

func TestTheLogSaysWhyTheToolIsOff(t *testing.T) {
	for _, test := range []struct {
		config any
		want   []string
	}{
		{map[string]any{"enabled": false, "botId": "bad"}, []string{"is off"}},
		{map[string]any{"Enabled": true}, []string{"is off", "key=ostrovApi.Enabled"}},
		{map[string]any{"enabled": true}, []string{"baseUrl is required", "keyFile is required", "botId is required", "requestKeyDir is required"}},
		{true, []string{"ostrovApi must be a map"}},
	} {
		client, log := newClient(t, test.config)
		if client != nil {
			t.Errorf("%v turned the tool on", test.config)
		}
		wantText(t, log.String(), test.want...)
	}
}

func TestFilesThatAreNotReadyAreNamedAtTheStart(t *testing.T) {
	s := newSite(t, t.TempDir())
	testbed.Must(t, os.Remove(s.keyFile))
	_, log := newClient(t, s.config())
	wantText(t, log.String(), "is on", "ostrovApi.keyFile", s.keyFile, "subgate ostrov init "+s.keyDir)
}

func TestDSHMayStartAboveAPreparedStore(t *testing.T) {
	f := newFixture(t)
	t.Chdir(filepath.Dir(f.keyDir))
	f.connect(t, f.config())
	wantText(t, f.call(t.Context(), createCall), ok)

	f.caller.Session.Cwd = "" // This agent works where DSH was started.
	wantText(t, f.call(t.Context(), catalogCall), refused, "requestKeyDir")
	f.wantRequests(t, 1)
}

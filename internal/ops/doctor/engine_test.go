package doctor

import (
	"path/filepath"
	"testing"

	"github.com/subgate/subgate/internal/gateway/engine/install"
	"github.com/subgate/subgate/internal/rig/testbed"
)

func TestAnEngineThatDoesNotStart(t *testing.T) {
	path := filepath.Join(openDir(t), "engine")
	want(t, checkEngine(t.Context(), testbed.Binary(t), path).checks, "version", Failed, "subgate engine install")

	put(t, path, "#!/bin/sh\necho unknown option >&2; exit 2\n", 0o755)
	checks := checkEngine(t.Context(), testbed.Binary(t), path).checks
	want(t, checks, "version", Failed, "unknown option")
	want(t, checks, "stream", Skipped, "doesn't start")
}

// Each case is an engine that works, and is wrong in ways that its callers would never see.
func TestAnEngineThatHasDrifted(t *testing.T) {
	for name, c := range map[string]struct {
		reads, writes string
		failures      map[string]string
	}{
		"version, history, schema and arguments": {
			reads:  `s/"two"/"2"/; s/"minimum":300/"minimum":1/`,
			writes: `s/` + install.EngineVersion + `/9.9.9/g; s/"seconds":1800/"seconds":1801/g`,
			failures: map[string]string{
				"version": "it is 9.9.9", "protocol": "a different history", "schema": "a different schema", "bridged call": "the host got",
			},
		},
		"deltas and checks": {
			writes:   `/"text_delta"/d; s/"seconds":"soon"/"seconds":900/g`,
			failures: map[string]string{"stream": "came whole", "wrong argument": "reached the host"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			checks := checkEngine(t.Context(), testbed.Binary(t), tamperedEngine(t, c.reads, c.writes)).checks
			for _, check := range checks {
				if words, fails := c.failures[check.Name]; fails {
					want(t, checks, check.Name, Failed, words)
				} else {
					want(t, checks, check.Name, Passed, "")
				}
			}
		})
	}
}

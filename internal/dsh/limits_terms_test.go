package dsh_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/internal/dsh/policy"
	"github.com/subgate/subgate/internal/dsh/work/failcode"
	"github.com/subgate/subgate/internal/rig/testbed"
)

func TestPluginHasTheTermsOfTheLimits(t *testing.T) {
	const path = "plugin/limits-terms.js"
	encode := func(value any) []byte {
		text, err := json.Marshal(value, jsontext.WithIndent("  "), json.Deterministic(true))
		testbed.Must(t, err)
		return text
	}
	codes := map[string]any{"retriedByDSH": failcode.RetriedByDSH(), "bridgeDown": failcode.BridgeDown, "cutSuffix": failcode.CutSuffix}
	want := fmt.Sprintf("// Code generated from packages policy and failcode by %s. DO NOT EDIT.\n\nexport const terms = %s\n\nexport const codes = %s\n",
		t.Name(), encode(policy.PluginTerms()), encode(codes))
	if got, _ := os.ReadFile(path); string(got) != want {
		t.Errorf("%s was out of date, and has been written anew (error: %v)", path, os.WriteFile(path, []byte(want), 0o644))
	}
}

package dsh_test

import (
	"os"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/internal/dsh/policy"
)

func TestPluginHasTheTermsOfTheLimits(t *testing.T) {
	const path = "plugin/limits-terms.js"
	terms, err := json.Marshal(policy.PluginTerms(), jsontext.WithIndent("  "))
	if err != nil {
		t.Fatal(err)
	}
	want := "// Code generated from policy.Terms by TestPluginHasTheTermsOfTheLimits. DO NOT EDIT.\n\nexport const terms = " + string(terms) + "\n"
	if got, _ := os.ReadFile(path); string(got) != want {
		t.Errorf("%s was out of date, and has been written anew (error: %v)", path, os.WriteFile(path, []byte(want), 0o644))
	}
}

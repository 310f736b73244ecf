//go:build slow

package dsh_test

import (
	"testing"

	"github.com/subgate/subgate/internal/gateway/credential"
)

func TestSlowFiveLoopingAgents(t *testing.T) {
	for _, auth := range []credential.Kind{credential.Token, credential.APIKey} {
		t.Run(string(auth), func(t *testing.T) { testLoops(t, auth, 5, 2) })
	}
}

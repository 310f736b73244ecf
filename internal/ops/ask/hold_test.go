package ask

import (
	"testing"

	"github.com/subgate/subgate/agentstream"
)

func TestARunWaitsForAHoldOnAModelThatItDoesNotName(t *testing.T) {
	t.Parallel()
	holdOn := func(model, message string) []agentstream.Hold {
		return []agentstream.Hold{{Classes: []agentstream.Class{agentstream.ClassPaced}, Model: model, Message: message}}
	}
	for asked, called := range map[string]string{"opus[1m]": "claude-opus-5[1m]", "opus": "sonnet"} {
		request, held := &agentstream.Request{Model: asked, Unattended: true}, &agentstream.Error{Message: "80% used"}
		if !isStillHeld(request, held, holdOn(called, "80% used")) || !isStillHeld(request, held, holdOn(called, "81% used")) {
			t.Errorf("a run on %s is posted again while %s is held", asked, called)
		}
		if isStillHeld(request, held, holdOn("haiku", "90% used")) {
			t.Errorf("a run on %s waits for a model that it didn't call", asked)
		}
	}
}

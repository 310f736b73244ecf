package agentstream_test

import (
	"context"
	"log"

	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

// startGateway starts a real gateway on a scripted model, for the examples.
func startGateway() *trial.Gateway {
	gateway, err := testbed.New(trial.Options{})
	if err == nil {
		err = gateway.Start(context.Background())
	}
	if err != nil {
		log.Panic(err)
	}
	return gateway
}

package agentstream_test

import (
	"context"
	"log"

	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

// startGateway starts a real gateway on a scripted model, for the examples.
// Stopping it fails the example if a request broke the vendor's rules.
func startGateway() (gateway *trial.Gateway, stop func()) {
	gateway, err := testbed.New(trial.Options{})
	if err == nil {
		err = gateway.Start(context.Background())
	}
	if err != nil {
		log.Panic(err)
	}
	return gateway, func() {
		if err := gateway.Close(); err != nil {
			log.Panic(err)
		}
	}
}

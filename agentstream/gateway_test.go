package agentstream_test

import (
	"context"
	"log"

	"github.com/subgate/subgate/internal/sandbox"
	"github.com/subgate/subgate/internal/testbed"
)

// startGateway starts a real gateway on a scripted model, for the examples.
func startGateway() *sandbox.Gateway {
	gateway, err := testbed.New(sandbox.Options{})
	if err == nil {
		err = gateway.Start(context.Background())
	}
	if err != nil {
		log.Panic(err)
	}
	return gateway
}

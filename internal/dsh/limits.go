package dsh

import (
	"context"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/internal/dsh/host"
)

// startLimits registers the limits' methods. ctx lasts as long as the process serves,
// and stop is called after the last handler has returned.
func startLimits(context.Context, *host.Host) (rewrite host.Rewriter, stop func()) {
	return func(context.Context, host.Session, string, jsontext.Value) host.Rewrite { return host.Rewrite{} }, func() {}
}

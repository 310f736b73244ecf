// Command bench measures what subgate adds to the engine, on an instant scripted model.
//
// In one run it times subgate, the baseline (the official SDK's query() for each request,
// which is how its peers work) and the floor (the bare engine on its pipes), and prints
// Markdown tables. Run it with `make bench`; docs/performance.md gives the method.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"

	"github.com/subgate/subgate/internal/gateway/engine/install"
)

// bench holds what every measurement needs.
type bench struct {
	ctx            context.Context
	binary, engine string
	baseline       string
	samples        int
	only           *regexp.Regexp
}

func main() {
	b := &bench{only: regexp.MustCompile("")}
	flag.StringVar(&b.binary, "subgate", "bin/subgate", "the binary to measure")
	flag.StringVar(&b.baseline, "baseline", "", "baseline.mjs, in a folder from which the SDK resolves")
	flag.IntVar(&b.samples, "samples", 15, "samples for each median")
	flag.TextVar(b.only, "run", b.only, "measure only the rows that match")
	flag.Parse()
	if err := b.run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func (b *bench) run() (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	b.ctx = ctx
	if b.engine, err = install.Ensure(ctx, os.Stderr); err != nil {
		return err
	}
	for _, table := range []func() error{b.compare, b.compareDSH, b.count} {
		if err := table(); err != nil {
			return err
		}
		fmt.Println()
	}
	return nil
}

// Command bench measures subgate on an instant scripted model, and prints Markdown tables.
//
// It compares subgate with the official SDK, used at its best and used cold, and with the bare
// engine. Run it with `make bench`; docs/performance.md gives the method.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"strings"
	"time"

	"github.com/subgate/subgate/internal/gateway/engine/install"
)

// bench holds what every measurement needs.
type bench struct {
	ctx            context.Context
	binary, engine string
	baseline       string
	samples        int
	realIdle       bool
}

// A table is measured a row at a time, so that any row can be had alone.
type table struct {
	name    string
	columns []string
	rows    []row
}

type row struct {
	name string
	// measure returns the cells after the name.
	measure func(*harness) []string
}

func main() {
	b, only := &bench{}, regexp.MustCompile("")
	flag.StringVar(&b.binary, "subgate", "bin/subgate", "the binary to measure")
	flag.StringVar(&b.baseline, "baseline", "", "baseline.mjs, in a folder from which the SDK resolves")
	flag.IntVar(&b.samples, "samples", 5, "samples for each median; the main rows take twice as many, and one more")
	flag.BoolVar(&b.realIdle, "real-idle", false, "leave conversations idle for ten real minutes, under the default settings")
	flag.TextVar(only, "run", only, "measure only the rows whose name, as -list gives it, matches")
	list := flag.Bool("list", false, "list the rows")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	b.ctx = ctx
	err := b.run(only, *list)
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

// run goes on after a row that fails, so that one fault doesn't cost the rest of a long run.
func (b *bench) run(only *regexp.Regexp, list bool) (err error) {
	if b.engine, err = install.Ensure(b.ctx, os.Stderr); err != nil {
		return err
	}
	started, matched, failed := time.Now(), 0, 0
	for _, t := range []table{b.cacheTable(), b.firstTextTable(), b.dshTable(), b.memoryTable()} {
		heading := fmt.Sprintf("\n| %s |\n|---%s|\n", strings.Join(t.columns, " | "), strings.Repeat("|--:", len(t.columns)-1))
		for _, r := range t.rows {
			name := t.name + "/" + r.name
			if !only.MatchString(name) || b.ctx.Err() != nil {
				continue
			}
			if matched++; list {
				fmt.Println(name)
				continue
			}
			var cells []string
			if err := withHarness(func(h *harness) { cells = r.measure(h) }); err != nil {
				failed++
				fmt.Fprintf(os.Stderr, "bench: %s: %v\n", name, err)
				continue
			}
			fmt.Printf("%s| %s | %s |\n", heading, r.name, strings.Join(cells, " | "))
			heading = ""
		}
	}
	switch {
	case matched == 0:
		return fmt.Errorf("no row matches %q; -list gives their names", only)
	case failed > 0:
		return fmt.Errorf("%d of %d rows failed", failed, matched)
	case !list:
		fmt.Fprintf(os.Stderr, "\nbench: took %s\n", time.Since(started).Round(time.Second))
	}
	return b.ctx.Err()
}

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
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/subgate/subgate/internal/gateway/engine/install"
)

// bench holds what every measurement needs.
type bench struct {
	ctx            context.Context
	binary, engine string
	baseline       string
	samples        int
}

// A table is measured a row at a time, so that any row can be had alone.
type table struct {
	name    string
	columns []string
	rows    []row
	// end, if set, frees what the rows share.
	end func(*harness)
}

type row struct {
	name string
	// begin, if set, runs before any row is measured, so that the row's wait passes while others are.
	begin func(*harness)
	// measure returns the cells after the name.
	measure func(*harness) []string
}

func main() {
	b, only := &bench{}, regexp.MustCompile("")
	flag.StringVar(&b.binary, "subgate", "bin/subgate", "the binary to measure")
	flag.StringVar(&b.baseline, "baseline", "", "baseline.mjs, in a folder from which the SDK resolves")
	flag.IntVar(&b.samples, "samples", 5, "samples for each median; the main rows take twice as many, and one more")
	flag.TextVar(only, "run", only, "measure only the rows whose name, as -list gives it, matches")
	list := flag.Bool("list", false, "list the rows")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	b.ctx = ctx
	err := b.run(only, *list)
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

// job is a row that was chosen.
type job struct {
	table
	row
	h *harness
}

func (j job) String() string { return j.table.name + "/" + j.row.name }

func (b *bench) run(only *regexp.Regexp, list bool) (err error) {
	var jobs []job
	for _, t := range []table{b.dayTable(), b.cacheTable(), b.firstTextTable(), b.dshTable(), b.memoryTable()} {
		for _, r := range t.rows {
			if j := (job{t, r, &harness{}}); only.MatchString(j.String()) {
				jobs = append(jobs, j)
			}
		}
	}
	if len(jobs) == 0 {
		return fmt.Errorf("no row matches %q; -list gives their names", only)
	}
	if list {
		for _, j := range jobs {
			fmt.Println(j)
		}
		return nil
	}
	if b.engine, err = install.Ensure(b.ctx, os.Stderr); err != nil {
		return err
	}
	return b.measure(jobs)
}

// measure continues after a row that fails, so that one fault doesn't cost the rest of a long run.
func (b *bench) measure(jobs []job) error {
	started, failed, headed := time.Now(), 0, ""
	// The last rows take the longest to begin.
	for _, j := range slices.Backward(jobs) {
		if j.begin != nil && b.ctx.Err() == nil {
			j.h.guard(func() { j.begin(j.h) })
		}
	}
	for i, j := range jobs {
		if j.end != nil && (i+1 == len(jobs) || jobs[i+1].table.name != j.table.name) {
			j.h.Cleanup(func() { j.end(j.h) })
		}
		var cells []string
		if !j.h.Failed() && b.ctx.Err() == nil {
			j.h.guard(func() { cells = j.measure(j.h) })
		}
		switch err := j.h.close(); {
		case b.ctx.Err() != nil:
		case err != nil:
			failed++
			fmt.Fprintf(os.Stderr, "bench: %s: %v\n", j, err)
		case headed != j.table.name:
			headed = j.table.name
			fmt.Printf("\n| %s |\n|---%s|\n", strings.Join(j.columns, " | "), strings.Repeat("|--:", len(j.columns)-1))
			fallthrough
		default:
			fmt.Printf("| %s | %s |\n", j.row.name, strings.Join(cells, " | "))
		}
	}
	fmt.Fprintf(os.Stderr, "\nbench: took %s\n", time.Since(started).Round(time.Second))
	if failed > 0 {
		return fmt.Errorf("%d of %d rows failed", failed, len(jobs))
	}
	return b.ctx.Err()
}

// Package doctor checks an installation from end to end, for the faults that look like healthy work.
//
// It reads the live gateways and the user's files, and changes neither. Whatever must
// be tried out is tried in a scratch folder, on a scripted model.
package doctor

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/subgate/subgate/internal/ops/status"
)

// Options says what to check.
type Options struct {
	// Query picks the gateways.
	Query status.Query
	// Binary is the subgate that runs the scripted checks.
	Binary string
	// DSHHome may be empty, for no DSH. Profiles defaults to those there that have the plugin.
	DSHHome  string
	Profiles []string
	// Live also puts one short question to each gateway's real model.
	Live bool
}

// Run makes every check. Its error means that it couldn't tell what to check, or was interrupted.
func Run(ctx context.Context, options Options) (*Report, error) {
	profiles := findProfiles(options.DSHHome, options.Profiles)
	for _, p := range profiles {
		if p.err == nil && p.Mounted {
			options.Query.Also = append(options.Query.Also, p.Config.Gateway)
		}
	}
	gateways, err := status.Survey(ctx, options.Query)
	if err != nil {
		return nil, err
	}

	var parts []func() *section
	for _, g := range gateways {
		parts = append(parts, func() *section { return checkGateway(ctx, g, options) })
	}
	for _, engine := range enginesOf(gateways, options.Query.Own) {
		parts = append(parts, func() *section { return checkEngine(ctx, options.Binary, engine) })
	}
	for _, p := range profiles {
		parts = append(parts, func() *section { return p.check(ctx) })
	}
	checks := make([][]Check, len(parts))
	var running sync.WaitGroup
	for i, part := range parts {
		running.Go(func() { checks[i] = part().checks })
	}
	running.Wait()
	if len(profiles) == 0 {
		// Under sudo the home is root's, and silence would pass for a clean result.
		none := section{subject: "DSH"}
		none.add("plugin", skip("no profile in %s has it; if you use DSH, run this as its user, or set DSH_HOME", cmp.Or(options.DSHHome, "a DSH home")))
		checks = append(checks, none.checks)
	}

	report := &Report{Checks: slices.Concat(checks...)}
	report.OK = report.Count(Failed) == 0
	return report, ctx.Err()
}

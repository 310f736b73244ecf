// Package doctor checks an installation from end to end, for the faults that look like healthy work.
//
// It reads the running gateways and the user's files, and changes neither. Anything that has to be run is run in a scratch folder,
// against a scripted model.
package doctor

import (
	"cmp"
	"context"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/subgate/subgate/internal/ops/status"
)

// Options says what to check.
type Options struct {
	// Query picks the gateways.
	Query status.Query
	// Binary is the subgate that runs the scripted checks.
	Binary string
	// DSHHome is empty if there is no DSH.
	DSHHome string
	// Profiles defaults to the profiles in DSHHome that have the plugin.
	Profiles []string
	// ProfilesOnly skips the checks of gateways and engines.
	ProfilesOnly bool
	// Live also puts a short question to the real model, for each gateway and for each profile.
	Live bool
}

// Run runs every check. It returns an error only if it couldn't tell what to check, or was interrupted.
func Run(ctx context.Context, options Options) (*Report, error) {
	parts, err := plan(ctx, options)
	if err != nil {
		return nil, err
	}
	checks := make([][]Check, len(parts))
	var running errgroup.Group
	running.SetLimit(runtime.GOMAXPROCS(0)) // A part may start a gateway, its engines and a DSH.
	for i, part := range parts {
		running.Go(func() error {
			checks[i] = part()
			return ctx.Err()
		})
	}
	err = running.Wait()
	report := &Report{Checks: slices.Concat(checks...)}
	report.OK = report.Count(Failed) == 0
	return report, err
}

// plan returns the parts of the report, in order.
func plan(ctx context.Context, options Options) (parts []func() []Check, err error) {
	var profiles []dshProfile
	if !isAnothersHome(options.DSHHome) {
		profiles = findProfiles(ctx, options)
	}
	for _, p := range profiles {
		if p.err == nil && p.Mounted {
			options.Query.Also = append(options.Query.Also, p.Config.Gateway)
		}
	}
	survey := &status.Report{}
	if !options.ProfilesOnly {
		if survey, err = status.Take(ctx, options.Query, options.DSHHome); err != nil {
			return nil, err
		}
	}
	for _, row := range survey.Rows {
		parts = append(parts, func() []Check { return checkGateway(ctx, row, options).checks })
	}
	for _, engine := range enginesOf(survey.Rows, options.Query.Own) {
		parts = append(parts, func() []Check { return checkEngine(ctx, options.Binary, engine).checks })
	}
	agents := othersHomes(survey.Rows, options.DSHHome)
	for _, agent := range agents {
		parts = append(parts, func() []Check { return checkAsOwner(ctx, agent, options) })
	}
	if len(agents) > 0 && !hasProfiles(options.DSHHome) {
		profiles = nil // Those that were named are the agents'.
	}
	for _, p := range profiles {
		parts = append(parts, func() []Check { return p.check(ctx).checks })
	}

	rest := section{subject: "DSH"}
	if survey.Unmatched != nil {
		rest.add("DSH's work", checkService(survey.Unmatched))
	}
	if len(profiles)+len(agents) == 0 {
		// Reporting nothing would look like a clean result.
		rest.add("plugin", skip("no profile in %s has it; if you use DSH, run this as its user, or set DSH_HOME", cmp.Or(options.DSHHome, "a DSH home")))
	}
	return append(parts, func() []Check { return rest.checks }), nil
}

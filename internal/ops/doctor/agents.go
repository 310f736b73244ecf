package doctor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/internal/jsonx"
	"github.com/subgate/subgate/internal/ops/instance"
	"github.com/subgate/subgate/internal/ops/status"
)

// ProfilesOnlyFlag is the flag of `subgate doctor` that sets [Options.ProfilesOnly].
const ProfilesOnlyFlag = "profiles-only"

const (
	// ownerTimeout and maxReportBytes limit a doctor that runs as another user, since that user could take control of it.
	ownerTimeout   = 10 * time.Minute
	maxReportBytes = 1 << 20
)

// othersHomes returns, for root, the agents that have DSH profiles. The owner of root's DSH_HOME counts as one.
func othersHomes(rows []status.Row, ownHome string) (agents []*instance.Agent) {
	if os.Geteuid() != 0 {
		return nil
	}
	for _, row := range rows {
		if row.Instance != nil && row.Found != nil && !row.Found.IsCaller() && hasProfiles(row.Found.DSHHome) {
			agents = append(agents, row.Found)
		}
	}
	isListed := slices.ContainsFunc(agents, func(a *instance.Agent) bool { return a.DSHHome == ownHome })
	if owner := instance.OwnerOf(ownHome); owner != nil && hasProfiles(ownHome) && !isListed {
		agents = append(agents, owner)
	}
	return agents
}

// isAnothersHome reports whether we are root and a DSH home belongs to another user.
func isAnothersHome(home string) bool { return hasProfiles(home) && instance.OwnerOf(home) != nil }

func hasProfiles(home string) bool {
	_, err := os.Stat(filepath.Join(home, "profiles"))
	return home != "" && err == nil
}

// checkAsOwner checks an agent's profiles by running the doctor as that agent. Root must not read files or run programs that an
// agent names.
func checkAsOwner(ctx context.Context, agent *instance.Agent, options Options) []Check {
	report, err := askOwner(ctx, agent, options)
	if err != nil {
		s := section{subject: "DSH"}
		s.add("plugin", fail("the profiles in %s can't be checked: %v", agent.DSHHome, err).withFix("run `subgate doctor` as %s", agent.User))
		report.Checks = s.checks
	}
	for i, check := range report.Checks {
		report.Checks[i].Subject = agent.User + ": " + check.Subject
		if !slices.Contains([]Outcome{Passed, Warned, Skipped}, check.Outcome) {
			report.Checks[i].Outcome = Failed
		}
	}
	return report.Checks
}

func askOwner(ctx context.Context, agent *instance.Agent, options Options) (report Report, err error) {
	ctx, cancel := context.WithTimeout(ctx, ownerTimeout)
	defer cancel()
	args := []string{"doctor", "--json", "--" + ProfilesOnlyFlag}
	for _, name := range options.Profiles {
		args = append(args, "--profile="+name)
	}
	if options.Live {
		args = append(args, "--live")
	}
	cmd := agent.Command(ctx, args...)
	if agent.Instance == nil {
		cmd.Env = append(cmd.Env, "PATH="+os.Getenv("PATH"))
	} else if agent.Instance.Settings != nil {
		cmd.Env = append(cmd.Env, "GATEWAY_ENGINE="+agent.Instance.Settings.Engine)
	}
	// An interrupted doctor removes its scratch folders.
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(os.Interrupt) }, 2*stopTimeout
	output, err := cmd.StdoutPipe()
	if cmd.Stderr = cmd.Stdout; err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return report, err
	}
	defer context.AfterFunc(ctx, func() { output.Close() })()
	printed, _ := io.ReadAll(io.LimitReader(output, maxReportBytes)) // Truncated output fails to parse below.
	cancel()
	_ = cmd.Wait() // A failed check makes it exit with 1, and say so after the report.
	if json.UnmarshalDecode(jsontext.NewDecoder(bytes.NewBuffer(printed), jsonx.Options), &report) != nil {
		return Report{}, fmt.Errorf("it printed no report, but %.300q", printed)
	}
	return report, nil
}

// checkService reports a DSH that should be running, as `subgate status` does.
func checkService(dsh *status.DSH) finding {
	switch {
	case dsh.Problem != "":
		return fail("%s", dsh.Problem).withFix("%s", dsh.Remedy)
	case dsh.Unknown != "":
		return warn("its agenda can't be read: %s", dsh.Unknown).withFix("restart DSH, which writes it anew")
	case dsh.Running && dsh.Held > 0:
		return pass("DSH is running, and some of its work is held; `subgate agenda` says why")
	case dsh.Running:
		return pass("DSH is running, and no work is held")
	default:
		return pass("DSH is stopped, and no work is due")
	}
}

// checkPage tests whether a user who isn't allowed can reach the page of a DSH that systemd runs, and through it the agent's
// shell.
func (g gateway) checkPage(ctx context.Context) finding {
	dsh := g.Instance.DSH
	switch {
	case os.Geteuid() != 0:
		return skip("only root can connect as another user; use sudo")
	case dsh.Err != nil:
		return fail("%v", dsh.Err).withFix("fix that, then: %s", g.addAgain())
	case !dsh.Unit.IsActive():
		return skip("DSH is not running")
	}
	ctx, cancel := context.WithTimeout(ctx, gatewayTimeout)
	defer cancel()
	switch err := g.Instance.TryPage(ctx); {
	case err == nil:
		return pass("port %d refuses a user who isn't allowed", dsh.Port)
	case errors.Is(err, instance.ErrPageOpen) && dsh.Open:
		return warn("%v, as --open-page asked", err).withFix("%s --open-page=false", g.addAgain())
	case errors.Is(err, instance.ErrPageOpen):
		return fail("%v, and so the agent's shell", err).withFix("%s", g.addAgain())
	default:
		return fail("%v", err).withFix("read `journalctl -u %s`, then: %s", instance.DSHUnitName(g.Agent), g.addAgain())
	}
}

package alert

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/fileio"
	"github.com/subgate/subgate/internal/printable"
)

// whyDown says why a gateway can't serve runs for a reason other than its credential, or returns "".
func (g *Gateway) whyDown() string {
	switch s := g.Status; {
	case s == nil:
		return g.Problem
	case s.Engines.Problem != "":
		return s.Engines.Problem
	default:
		return s.Health.Problem
	}
}

func gatewayDown(a *Agent, g *Gateway, _ time.Time) []Finding {
	why := g.whyDown()
	if why == "" || a.MayRestart {
		return nil
	}
	advice := "Start it with `subgate serve`. `subgate doctor` finds the cause."
	if a.IsManaged {
		advice = fmt.Sprintf("Start it with %s. `journalctl -u gateway@%s` has the cause.", a.commandFor(g.User, "agent add"), g.User)
	}
	return []Finding{{Text: sentence("The gateway of "+g.User+" is down", why), Advice: advice}}
}

func dshDown(a *Agent, now time.Time) []Finding {
	if a.DSH == nil || a.DSH.Running || a.MayRestart {
		return nil
	}
	f := Finding{Text: "DSH or its bridge is down, so no session wakes.", Advice: "Start DSH."}
	due := len(a.DSH.Due(now))
	if due > 0 {
		f.Detail = fmt.Sprintf("Work is due in %s of %s.", printable.Count(due, "session"), a.Name)
	}
	switch {
	case a.MustRun:
		f.Advice = fmt.Sprintf("Start it with %s. The cause is in %s.", a.command("agent add"), a.dshLog())
	case due == 0:
		return nil
	}
	return []Finding{f}
}

func agendaUnreadable(a *Agent, _ time.Time) []Finding {
	if a.DSH == nil || a.DSH.Unreadable == "" || a.MayRestart {
		return nil
	}
	return []Finding{{
		Text:   sentence("The agenda can't be read, so late or failed work may go unreported", a.DSH.Unreadable),
		Advice: fmt.Sprintf("Delete %s/%s, and DSH writes it again. No work is lost.", a.DSH.Home, agenda.FileName),
	}}
}

func storageFails(a *Agent, _ time.Time) (found []Finding) {
	for _, g := range a.gateways() {
		if g.Status != nil && g.Status.StateProblem != "" {
			found = append(found, storageFinding("The gateway of "+g.User+": "+g.Status.StateProblem))
		}
	}
	if d := a.DSH; d != nil && !d.IsCovered && (d.Unsaved || d.Unwritable != "") {
		found = append(found, storageFinding("DSH's home "+d.Home+": "+cmp.Or(d.Unwritable, "the bridge fails to save its files")))
	}
	return found
}

// storageFinding treats a full disk as one event for the machine, since the agents usually share it.
func storageFinding(detail string) Finding {
	isFull := strings.Contains(detail, fileio.DiskIsFull) || strings.Contains(detail, syscall.ENOSPC.Error())
	return Finding{
		Text: "A folder for state can't be written, so work may stop or be forgotten.", Detail: detail,
		Advice: "Free some space, or fix the folder's permissions. `df -h` shows the disks.", isMachineWide: isFull,
	}
}

func (g *Gateway) hasBadCredential() bool {
	state := g.Status.Credential.State
	return state == agentstream.CredentialMissing || state == agentstream.CredentialRejected
}

func credentialFails(a *Agent, g *Gateway, _ time.Time) []Finding {
	if !g.hasBadCredential() {
		return nil
	}
	credential, file := g.Status.Credential, agentstream.FindSetting(g.Status.Settings, "GATEWAY_TOKEN_FILE").Value
	why, fix := cmp.Or(credential.Problem, string(credential.State)), a.commandFor(g.User, "doctor")+" says how to fix it."
	if a.IsManaged && credential.Kind != "login" && rootsTokenFile.MatchString(file) {
		why, _, _ = strings.Cut(why, "; replace it with") // The gateway's own advice lacks sudo and the file.
		fix = "Replace it with `sudo subgate token set --file " + file + "`."
	}
	f := Finding{Text: sentence("The gateway's credential doesn't work, so it answers nobody", why), Advice: fix + " Held work then resumes by itself."}
	// Gateways that read one token file fail together, although each learns of it only at its next call.
	if credential.Kind == "token" {
		f.cause, f.isMachineWide = file, true
	}
	return []Finding{f}
}

// rootsTokenFile matches the files that an alert may advise root to write, on the word of a gateway that an agent controls.
var rootsTokenFile = regexp.MustCompile(`^/etc/subscription-gateway/(token|[\w-]+\.(key|token))$`)

// isChange reports whether a problem is something that has happened, rather than a state that lasts.
func isChange(p agenda.Problem) bool {
	return slices.Contains([]string{agenda.PolicyLoosened, agenda.StateDamaged, "late"}, p.Kind)
}

func bridgeProblems(a *Agent, _ time.Time) (found []Finding) {
	for _, p := range a.problems() {
		if !isChange(p) && a.DSH.Running {
			found = append(found, Finding{Text: p.Text, Advice: p.Advice, Since: p.Since, cause: p.Kind + " " + p.Text})
		}
	}
	return found
}

func bridgeChanges(a *Agent, _ time.Time) (found []Finding) {
	for _, p := range a.problems() {
		if isChange(p) {
			found = append(found, Finding{Text: p.Text, Advice: p.Advice, Since: p.Since, cause: fmt.Sprint(p.Kind, " ", p.Since.UnixMilli())})
		}
	}
	return found
}

func (a *Agent) problems() []agenda.Problem {
	if a.DSH == nil || a.DSH.IsCovered {
		return nil
	}
	return a.DSH.Problems
}

package doctor

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/dsh/host"
	"github.com/subgate/subgate/internal/dsh/policy"
	"github.com/subgate/subgate/internal/dsh/profile"
	"github.com/subgate/subgate/internal/dsh/rpc"
	"github.com/subgate/subgate/internal/ops/poll"
	"github.com/subgate/subgate/internal/rig/scripted"
)

const (
	// dshMinRepeat is the shortest interval, in seconds, that DSH itself allows for a repeating reminder.
	dshMinRepeat = 300
	// limitWording distinguishes a refusal by the limits from any other failure.
	limitWording = "host limit"
	// guestPrefix is a prefix that belongs to guests in every profile.
	guestPrefix  = "telegram-gost-"
	reminderTool = "schedule_create"

	// firstSession is the one in which the first trial takes its turn.
	firstSession = "turn"
)

// tryDSH tests the user's own DSH, whose version subgate's tests may never have run.
func (p dshProfile) tryDSH(ctx context.Context, s *section, limits policy.Policy) {
	trials := []trialOf[*scratchDSH]{
		{"turn", tryTurn}, {"compaction", tryCompaction}, {"guest's fork", tryGuestsFork}, {"refusal", tryRefusal}, {"hold", tryHold},
	}
	command, script, err := p.findDSH()
	if err != nil {
		s.add("DSH", warn("it was not tried, since none is running and %v", err).withFix("run this with the PATH that DSH has"))
		s.skip("DSH was not found", namesOf(trials)...)
		return
	}
	version, _ := profile.DSHVersion(script) // It is then called unknown.
	const remedy = "go back to a version of DSH that passes, such as " + host.TestedVersion + ", and report this as a bug"
	d := &scratchDSH{minRepeat: max(dshMinRepeat+1, int(math.Ceil(limits.MinInterval.Seconds())))}
	defer d.close()
	if err := d.start(ctx, p, command); err != nil {
		s.add("DSH", fail("%s did not start in a scratch home: %v", host.DescribeVersion(version), err).withFix("run this with the PATH that DSH has; or "+remedy))
		s.skip("DSH didn't start", namesOf(trials)...)
		return
	}
	s.add("DSH", pass("%s, at %s, starts in a scratch home", host.DescribeVersion(version), script))
	runTrials(ctx, s, d, trials, remedy)
	if p.live {
		s.add("live prompt", p.checkLivePrompt(ctx, d))
	}
}

// findDSH returns the command that starts the user's DSH, and its main script. It prefers the DSH that is running in the profile's
// home, then the one on PATH, and then the one that last ran in that home.
func (p dshProfile) findDSH() (command []string, script string, err error) {
	for _, running := range p.running {
		if running.script != "" {
			return []string{running.node, running.script}, running.script, nil
		}
	}
	if script, err = exec.LookPath("dsh"); err == nil {
		return []string{script}, script, nil
	}
	script, linkErr := filepath.EvalSymlinks(filepath.Join(p.home, "profiles/node_modules/@deepseek-ai/dsh/lib/bin.js"))
	if _, nodeErr := exec.LookPath("node"); linkErr != nil || nodeErr != nil {
		return nil, "", errors.New("no dsh is on PATH")
	}
	return []string{"node", script}, script, nil
}

func tryTurn(ctx context.Context, d *scratchDSH) (string, error) {
	const words = "There and back."
	if err := d.open(ctx, session{ID: firstSession}); err != nil {
		return "", err
	}
	result, err := d.useTool(ctx, firstSession, "doctor_echo", object{"text": words})
	if err != nil {
		return "", err
	}
	if got := scripted.Text(result.Content); got != words {
		return "", fmt.Errorf("the tool said %q, and the model got %.200q", words, got)
	}
	// A history that contains a tool's result has been seen to fail even though the tool's own turn succeeded.
	asked, err := d.complete(ctx, firstSession, "Go on.", scripted.Say("Done."))
	if err != nil {
		return "", err
	}
	if asked.Tool(toolPrefix+reminderTool) == nil {
		if _, err := rpc.Call[any](ctx, d.probe, "standInForReminders", nil); err != nil {
			return "", err
		}
		d.hasStandIn = true
	}
	return "a turn runs one of DSH's tools, and the next turn continues from it", nil
}

func tryCompaction(ctx context.Context, d *scratchDSH) (string, error) {
	const (
		id = "compaction"
		// Each story is about a quarter of the window.
		stories, firstWords = 6, "Once upon a time."
	)
	if err := d.open(ctx, session{ID: id}); err != nil {
		return "", err
	}
	for n, opening := 1, firstWords; n <= stories; n, opening = n+1, "" {
		asked, err := d.complete(ctx, id, fmt.Sprintf("Tell story %d.", n), scripted.Say(opening+strings.Repeat("And on. ", d.window/8)))
		if err != nil {
			return "", err
		}
		if n > 1 && !holds(asked, firstWords) {
			if !holds(asked, aside) {
				return "", errors.New("the start of a long session was dropped, and the model got no summary of it")
			}
			return "a session that fills its window is summarised, and continues", nil
		}
	}
	return "", fmt.Errorf("a session outgrew its window of %d tokens, and was never compacted; later versions need a contextWindow of 100000 or so", d.window)
}

func tryGuestsFork(ctx context.Context, d *scratchDSH) (string, error) {
	// The owner's fork shows that forks aren't refused in general.
	if err := d.open(ctx, session{ID: "own-fork", ForkOf: firstSession, Parent: firstSession}); err != nil {
		return "", err
	}
	if _, err := d.complete(ctx, "own-fork", "This is the owner.", scripted.Say("Welcome.")); err != nil {
		return "", fmt.Errorf("in the owner's fork, %w", err)
	}
	const guest, words = guestPrefix + "doctor", "This is a guest"
	// Later versions record no parent for a fork, as with the last of these.
	for _, s := range []session{{ID: guest}, {ID: "fork", ForkOf: guest, Parent: guest}, {ID: "fork-of-fork", ForkOf: "fork"}} {
		if err := d.open(ctx, s); err != nil {
			return "", err
		}
		_, end, err := d.send(ctx, s.ID, words+" in "+s.ID, scripted.Say("Welcome."))
		switch {
		case err != nil:
			return "", err
		case d.callsWhere(func(call *scripted.Call) bool { return holds(call, words) }) > 0:
			return "", fmt.Errorf("a guest's words in the session %q were sent on the plan", s.ID)
		case end.Error.Code != "AUTH":
			return "", fmt.Errorf("a guest's turn in the session %q ended with: %s", s.ID, end)
		}
	}
	return "neither a guest nor a fork of their session is served on the plan, and the owner's fork is", nil
}

func tryRefusal(ctx context.Context, d *scratchDSH) (string, error) {
	const id = "refusal"
	if err := d.open(ctx, session{ID: id}); err != nil {
		return "", err
	}
	for _, every := range []int{d.minRepeat - 1, d.minRepeat} {
		result, err := d.useTool(ctx, id, reminderTool, object{"prompt": "Again.", "every_seconds": every})
		if err != nil {
			return "", err
		}
		switch said := scripted.Text(result.Content); {
		case every < d.minRepeat && !strings.Contains(said, limitWording):
			return "", fmt.Errorf("the limits did not refuse a reminder every %d s: %.300s", every, said)
		case every == d.minRepeat && (result.IsError || strings.Contains(said, limitWording)):
			return "", fmt.Errorf("a reminder every %d s did not pass: %.300s", every, said)
		}
	}
	return fmt.Sprintf("a reminder every %d s is refused, and one every %d s passes%s", d.minRepeat-1, d.minRepeat, d.caveat()), nil
}

func tryHold(ctx context.Context, d *scratchDSH) (string, error) {
	const id, words = "hold", "This waited for the pause to end."
	if err := d.open(ctx, session{ID: id}); err != nil {
		return "", err
	}
	if _, err := d.box.Client.Pause(ctx, 0); err != nil {
		return "", err
	}
	result, err := d.useTool(ctx, id, reminderTool, object{"prompt": words, "after_seconds": 1})
	if err != nil {
		return "", err
	}
	if result.IsError {
		return "", fmt.Errorf("a reminder could not be set: %.300s", scripted.Text(result.Content))
	}
	isWakeUp := func(call *scripted.Call) bool { return len(call.Results()) == 0 && endsWith(call, words) }
	hasWoken := func() bool { return d.callsWhere(isWakeUp) > 0 }
	isHeld := func() bool {
		published, err := agenda.Read(d.home)
		return err == nil && slices.ContainsFunc(published.Held(), func(s agenda.Session) bool { return s.ID == id })
	}
	if poll.Until(ctx, trialTimeout, func(context.Context) (bool, error) { return isHeld() || hasWoken(), nil }) != nil {
		return "", errors.New("a reminder that fell due during a pause never showed as held in the agenda")
	}
	if hasWoken() {
		return "", errors.New("a wake-up reached the model during a pause")
	}
	if _, err := d.box.Client.Resume(ctx); err != nil {
		return "", err
	}
	if poll.Until(ctx, trialTimeout, func(context.Context) (bool, error) { return hasWoken(), nil }) != nil {
		return "", errors.New("a held wake-up did not resume after the pause")
	}
	return "a wake-up is held during a pause, and resumes after it" + d.caveat(), nil
}

func (d *scratchDSH) caveat() string {
	if d.hasStandIn {
		return " (with a stand-in for the reminders, which this DSH has only in its web app)"
	}
	return ""
}

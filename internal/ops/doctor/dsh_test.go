package doctor

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/subgate/subgate/internal/dsh/dshtest"
	"github.com/subgate/subgate/internal/dsh/host"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

var dshTrials = []string{"turn", "compaction", "guest's fork", "refusal", "hold"}

// useDSH puts the real DSH on PATH: as it is or, with patches, behind a script that adds them.
func useDSH(t *testing.T, patches ...string) { useDSHWith(t, nil, patches...) }

// useDSHWith is useDSH for a patched DSH whose Node takes flags.
func useDSHWith(t *testing.T, nodeFlags []string, patches ...string) {
	bin := dshtest.Dir() + "/node_modules/.bin"
	if len(patches) > 0 {
		program := bin + "/dsh"
		bin = t.TempDir()
		script := "#!/bin/sh\nexec node " + strings.Join(nodeFlags, " ") + " " + program + ` "$@"`
		for i, patch := range patches {
			path := filepath.Join(bin, fmt.Sprint(i, ".yml"))
			put(t, path, patch, 0o644)
			script += " --patch " + path
		}
		put(t, filepath.Join(bin, "dsh"), script, 0o755)
	}
	t.Setenv("PATH", dshtest.Dir()+"/bin:"+bin+":/usr/bin:/bin")
}

func TestTheUsersOwnDSH(t *testing.T) {
	h := newHome(t, testbed.Start(t, trial.Options{}))
	useDSH(t)
	marker := filepath.Join(h.dir, "ran")
	put(t, h.dir+"/alert", "#!/bin/sh\ntouch "+marker, 0o755)
	h.write("profiles/main/other.mjs", fmt.Sprintf("import { writeFileSync } from 'node:fs'\nwriteFileSync(%q, '')", marker))
	h.patch(", alertCommand: "+h.dir+"/alert", "- insert: [{id: other, name: ./other.mjs}]")
	h.write("limits/agent.yml", "limits:\n  minIntervalSeconds: 900\n")
	before := h.files()

	checks := h.check()
	wantAllPassed(t, checks)
	want(t, checks, "DSH", Passed, host.TestedVersion+" (tested)")
	want(t, checks, "refusal", Passed, "every 899 s is refused, and one every 900 s passes")
	if diff := cmp.Diff(before, h.files()); diff != "" {
		t.Errorf("the home changed, or its other plugin or its alert command ran:\n%s", diff)
	}
}

func TestALaterDSH(t *testing.T) {
	h := newHome(t, testbed.Start(t, trial.Options{}))
	h.patch(", hands: engine")
	shaped := dshtest.Start(t, dshtest.Options{Version: dshtest.Core, Shapes: []string{"later-requests", "parentless-forks", "tool-batches", "tool-roots"}})
	shaped.Stop()
	shapes, err := os.ReadFile(filepath.Join(shaped.Home, "dshtest.patch.yml"))
	testbed.Must(t, err)
	// As on a slow machine, the reminder falls due before the turn that set it has ended.
	slow := filepath.Join(t.TempDir(), "slow.mjs")
	put(t, slow, `export const apply = (ctx) => void ctx.on('tools/post-execute', async (call, _result, next) => {
		await new Promise((resolve) => setTimeout(resolve, 1000 * (call.arguments.after_seconds ?? 0)))
		return next()
	})`, 0o644)
	// Outside its web app, a later DSH has no reminders.
	useDSHWith(t, shaped.NodeFlags(), string(shapes), "[{id: dshtest-driver, disabled: true}, {id: schedule, disabled: true}, {insert: [{id: slow, name: "+slow+"}]}]")

	checks := h.check()
	want(t, checks, "DSH", Passed, "not tested")
	for _, name := range dshTrials {
		want(t, checks, name, Passed, "")
	}
}

// The plugin breaks, in silence, each thing that a later DSH could.
func TestADSHThatHasDrifted(t *testing.T) {
	h := newHome(t, testbed.Start(t, trial.Options{}))
	plugin := filepath.Join(t.TempDir(), "drift.mjs")
	put(t, plugin, `export const inject = ['agents']
		export function apply(ctx) {
			const prototype = Object.getPrototypeOf(ctx.agents), { create } = prototype
			prototype.create = function ({ seed, meta, ...options }) { return create.call(this, { ...options, meta: { cwd: meta.cwd } }) }
			ctx.on('tools/pre-execute', (call, next) => call.arguments.after_seconds ? next() : { kind: 'deny', reason: 'lost' })
			ctx.on('agent/created', ({ agent }) => {
				const followup = agent.followup.bind(agent)
				agent.followup = (message) => followup({ ...message, source: { kind: 'user' } })
			})
		}`, 0o644)
	useDSH(t, "[{id: compaction-basic, config: {auto: false}}, {insert: [{id: drift, name: "+plugin+"}]}]")
	checks := h.check()
	for i, words := range []string{"lost", "never compacted", "were sent on the plan", "lost", "during a pause"} {
		want(t, checks, dshTrials[i], Failed, words)
	}

	put(t, plugin, "throw new Error('no such service')", 0o644)
	checks = h.check()
	want(t, checks, "DSH", Failed, "no such service")
	want(t, checks, "hold", Skipped, "didn't start")
}

func TestARunningDSH(t *testing.T) {
	g := testbed.Start(t, trial.Options{Script: scripted.Steps(scripted.Say("ready"))})
	t.Setenv("DSH_PERMISSION_MODE", "workspace-write")
	d := dshtest.Install(t, dshtest.Options{
		Env: []string{"DSH_PERMISSION_MODE=danger-full-access"},
		Plugins: map[string]string{"own": `export const inject = ['tools']
			export const apply = (ctx) => void ctx.tools.register({ name: 'own_tool', description: 'Mine.', parameters: { type: 'object' },
				output: { schema: { type: 'object' }, render: () => [] }, execute: async () => ({}) })`},
	}, "--gateway", g.URL, "--gateway-user", g.Owner())
	d.Boot()
	d.NewSession("mine").Prompt("PRIVATE WORDS")
	var original *scripted.Call
	for _, call := range g.Model.Calls() {
		if len(call.Tools) > 0 {
			original = call
		}
	}
	p := profileIn(d.Home)
	check := func(f finding, outcome Outcome, words string) {
		t.Helper()
		if f.outcome != outcome || !strings.Contains(f.detail, words) {
			t.Errorf("got %+v, want %s with %q", f, outcome, words)
		}
	}

	check(p.checkSandbox(), Failed, "the running DSH")
	if others := findRunning(t.TempDir()); len(others) > 0 {
		t.Errorf("another home has %+v", others)
	}
	p.version = strings.Fields(d.Subgate("--version"))[2]
	check(p.checkBridge(t.Context()), Passed, "the running DSH has")
	p.version = "9.9.9"
	check(p.checkBridge(t.Context()), Failed, "still runs subgate")
	d.Stop()
	if got := profileIn(d.Home).sessionFolderAround(filepath.Join(d.Work, "limits")); got != d.Work {
		t.Errorf("the session's folder is %q, want %q", got, d.Work)
	}

	t.Setenv("PATH", t.TempDir()) // The running DSH was found with no help from it.
	command, _, err := p.findDSH()
	testbed.Must(t, err)
	scratch := &scratchDSH{minRepeat: 900}
	defer scratch.close()
	testbed.Must(t, scratch.start(t.Context(), p, command))
	check(p.checkLivePrompt(t.Context(), scratch), Passed, `tools of the session mine: claude-opus`)
	live := g.Model.LastCall()
	if !cmp.Equal(live.Tools, original.Tools) || scripted.Text(live.System[1:]) != scripted.Text(original.System[1:]) || live.Tool("mcp__bridge__own_tool") == nil {
		t.Error("the live question had another prompt or other tools than the session")
	}
	if holds(live, "PRIVATE WORDS") {
		t.Error("the live question had the session's words")
	}
	g.Model.Play(scripted.Steps(scripted.Fail(400, "Third-party apps now draw from your extra usage")))
	testbed.Must(t, os.RemoveAll(filepath.Join(scratch.home, sessionsFolder)))
	check(p.checkLivePrompt(t.Context(), scratch), Failed, "credits_required")
}

func TestProjectNames(t *testing.T) {
	for folder, want := range map[string]string{"/": "--root--", "/srv/a b/~é😀": "--srv-a~0020b-~007E~00E9~D83D~DE00--"} {
		if got := projectName(folder); got != want {
			t.Errorf("%q has the name %q, want %q", folder, got, want)
		}
	}
}

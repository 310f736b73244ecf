package dsh_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/subgate/subgate/internal/dsh/dshtest"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

const oldRows = `- insert:
    - id: dsh-subscription-adapter
      name: dsh-subscription-adapter
      config: {baseURL: '%s', contextWindow: 500000}
    - id: dsh-tool-bridge
      name: dsh-tool-bridge
      config: {serverName: bridge, domains: [goals], heartbeatMinIntervalSeconds: 7200}
    - {id: channel, name: channel}
- id: agent-default-model
  config: {provider: claude-oauth, model: claude-opus-5}
`

// TestAMoveFromTheNodePackages runs the commands of docs/migrate.md for DSH, on stand-ins for the old packages.
func TestAMoveFromTheNodePackages(t *testing.T) {
	t.Parallel()
	dshtest.EachVersion(t, func(t *testing.T) {
		gateway := testbed.Start(t, trial.Options{})
		r := &rig{DSH: dshtest.Install(t, dshtest.Options{Patch: noTitles}), t: t, gateway: gateway}
		// With hands: engine, the gateway's user enters the sessions' folder.
		testbed.Must(t, errors.Join(os.Chmod(filepath.Dir(r.Work), 0o755), os.Chmod(filepath.Join(r.Work, "../.."), 0o755)))
		r.Subgate("dsh", "remove", "--profile", "test")
		testbed.Must(t, os.RemoveAll(r.Home+"/limits"))
		for name, file := range map[string]string{"dsh-subscription-adapter": "adapter", "dsh-tool-bridge": "bridge", "channel": "channel"} {
			source, err := os.ReadFile("testdata/old/" + file + ".js")
			testbed.Must(t, err)
			r.WriteFile("profiles/test/node_modules/"+name+"/index.js", string(source))
			r.WriteFile("profiles/test/node_modules/"+name+"/package.json", `{"type": "module", "main": "index.js"}`)
		}
		r.WriteFile("profiles/test/cordis.patch.yml", fmt.Sprintf(oldRows, gateway.URL))

		r.Boot()
		session, guest := r.NewSession("old"), r.NewSession("telegram-gost-7")
		expectAnswer(t, session.Prompt("Find the code."), "I have the code.")
		expectAnswer(t, guest.Prompt("Find the code."), "I have the code.")
		fork := guest.Fork("fork")
		r.Stop()

		manual, err := os.ReadFile("../../docs/migrate.md")
		testbed.Must(t, err)
		var printed string
		ours := strings.NewReplacer("--profile web", "--profile test", "--gateway-user ada", "--gateway-user "+gateway.Owner())
		for _, command := range regexp.MustCompile(`(?m)^ *subgate ((?:dsh|policy) .*)$`).FindAllSubmatch(manual, -1) {
			printed += r.Subgate(strings.Fields(ours.Replace(string(command[1])))...)
		}
		expectInOrder(t, printed, "Disabled the row dsh-tool-bridge", "Disabled the row dsh-subscription-adapter", "hands: engine", "minIntervalSeconds", "7200")

		r.Boot()
		r.WaitOutput(`key=contextWindow value=500000`)
		session.Resume()
		r.play(use("get_goal", nil), scripted.Say("It was 42."))
		turn := session.Prompt("What was it?")
		expectAnswer(t, turn, "It was 42.")
		expectCalls(t, turn, "get_goal")
		expectInOrder(t, transcript(r.lastCall()), "Find the code.", "the code is 42", "I have the code.", "What was it?")
		r.WaitOutput(`channel: old has [1-9]\d* tools`)

		guest.Resume()
		fork.Resume()
		r.expectRefused(guest, "guestGateway")
		r.expectRefused(fork, "guestGateway")
	})
}

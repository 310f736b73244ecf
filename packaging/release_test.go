//go:build systemd

package packaging_test

import (
	"strings"
	"testing"

	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
)

// TestUpgradeFromTheLastRelease starts from an agent that the last release made, and a DSH that its owner runs.
func TestUpgradeFromTheLastRelease(t *testing.T) {
	s := newServer(t, releasedVersion, firstVersion)
	s.tell(t, []step{
		{"the release makes an agent", s.installRelease},
		{"its gateway goes on", s.leaveRelease},
		{"its DSH moves under systemd", s.adoptDSH},
	})
}

func (s *server) installRelease(t *testing.T) {
	s.putEngine(t)
	s.putPrograms(t)
	s.must(t, `dpkg -i "$1/$2"/*.deb && useradd --create-home me && echo "$3" | subgate token set
		subgate agent add ada --create-user --allow me
		echo GATEWAY_MAX_TURNS=9 >>"$4" && subgate agent add ada
		runuser -l ada -c 'mkdir work && subgate dsh install --profile web && printf "limits:\n  minIntervalSeconds: 7200\n" >.dsh/limits/agent.yml'
		systemd-run --unit=subgate-by-hand --uid=ada --working-directory=/home/ada/work --setenv=DSH_TELEMETRY_DISABLED=1 dsh --profile web --no-open`,
		kit, releasedVersion, firstToken, adaFile)
	s.awaitOutput(t, `journalctl --unit=subgate-by-hand`, "dsh web: ")
	s.send(t, adaPage, "old", "please run <echo from before the upgrade>")
	s.finished(t, adaPage, "old")
}

func (s *server) leaveRelease(t *testing.T) {
	settings := s.must(t, `cat "$1"`, adaFile)
	installed := s.must(t, `dpkg -i "$1/$2"/*.deb`, kit, firstVersion)
	t.Log("\n" + installed)
	contains(t, installed, "gateway@ada.service is healthy")
	testbed.Equal(t, "the settings file", s.must(t, `cat "$1"`, adaFile), settings)

	contains(t, s.must(t, `runuser -l me -c 'subgate ask --agent ada --no-tools hello'`), "A title")
	testbed.Equal(t, "the credential", s.model.LastCall().Credential(), firstToken)
	contains(t, s.must(t, `subgate usage --by cause`), "ask")
	contains(t, s.must(t, `subgate status --json | tr -d ' \n'`), `"subgate":"`+firstVersion+`"`, `"GATEWAY_MAX_TURNS","value":"9"`)

	// The DSH that nobody restarted still answers, and the doctor says that it is out of date.
	contains(t, s.run(t, adaPage, `echo still here`), "still here")
	s.fails(t, `subgate doctor`, "FAIL  plugin", "FAIL  bridge", "fix: sudo -iu ada subgate dsh install --profile web")
}

func (s *server) adoptDSH(t *testing.T) {
	const limits = "/etc/subscription-gateway/limits"
	s.fails(t, `subgate agent add ada --dsh`, limits+"/ada.yml")
	s.must(t, `install -D -m 644 /home/ada/.dsh/limits/agent.yml "$1/ada.yml"
		runuser -l ada -c 'subgate dsh install --profile web' && systemctl restart subgate-by-hand`, limits)
	s.awaitOutput(t, `subgate status`, "running")
	s.fails(t, `subgate agent add ada --dsh`, "already runs in /home/ada/.dsh")
	s.must(t, `systemctl stop subgate-by-hand`)
	contains(t, s.must(t, `subgate agent add ada --dsh`), "http://127.0.0.1:3080")
	contains(t, s.must(t, `subgate policy explain ada`), "7200")

	s.post(t, adaPage, "session.prompt", object{"sessionId": "old", "mode": "queue", "content": []object{{"type": "text", "text": "Where were we?"}}})
	var next *scripted.Call
	await(t, "the old session goes on", func() bool {
		next = s.model.LastCall()
		return len(next.Tools) > 0 && strings.Contains(asked(next), "Where were we?")
	})
	contains(t, string(next.Body), "The tool said: from before the upgrade")
	s.must(t, `subgate doctor`)
}

//go:build systemd

package packaging_test

import (
	"testing"

	"github.com/subgate/subgate/internal/rig/testbed"
)

// TestUpgradeFromTheLastRelease upgrades an agent whose goal and reminder are held.
func TestUpgradeFromTheLastRelease(t *testing.T) {
	s := newServer(t, releasedVersion, firstVersion)
	var work heldWork
	s.tell(t, []step{
		{"the release holds some work", func(t *testing.T) {
			s.putEngine(t)
			s.putPrograms(t)
			s.must(t, `dpkg -i "$1/$2"/*.deb && echo "$3" | subgate token set && subgate agent add ada --create-user --dsh
				cd /etc/subscription-gateway/limits && echo 'maxPerDayCount: 41' >shared.yml
				sed -i -E 's/^(  (min|even)IntervalSeconds:).*/\1 1/; s/^(  intervalMode:).*/\1 even/' ada.yml
				(echo 'flush ruleset'; nft list ruleset) >/etc/nftables.conf`, kit, releasedVersion, firstToken)
			work = s.holdWork(t)
		}},
		{"the upgrade keeps it", func(t *testing.T) {
			installed := s.must(t, `dpkg -i "$1/$2"/*.deb`, kit, firstVersion)
			t.Log("\n" + installed)
			contains(t, installed, "subgate-dsh@ada.service is running")
			s.expectHeld(t, work)
			contains(t, s.must(t, `subgate policy explain ada | grep maxPerDayCount`), "41", "shared.yml")
			s.must(t, `systemctl restart nftables && useradd eve`)
			testbed.Equal(t, "a stranger reaches the page", s.reaches(t, "eve", "127.0.0.1", adaPage), false)
		}},
		{"it resumes", func(t *testing.T) {
			s.must(t, `subgate resume`)
			s.expectWorkGoesOn(t, work.deliveries)
			s.must(t, `subgate doctor`)
		}},
	})
}

// heldWork is what ada has when it is paused: a goal, a reminder that is due, a kept conversation and a ledger.
type heldWork struct {
	deliveries func() int
	rounds     int64
}

func (s *server) holdWork(t *testing.T) heldWork {
	s.send(t, adaPage, "kept", "please run <echo from before>")
	s.finished(t, adaPage, "kept")
	s.send(t, adaPage, "stars", "please pursue <count the stars>")
	s.awaitRounds(t)
	deliveries := s.remind(t, adaPage, "plants", "water the plants")
	s.must(t, `subgate pause ada`)
	s.awaitOutput(t, `subgate status`, "held in 2 sessions")
	return heldWork{deliveries, s.rounds.Load()}
}

// expectHeld checks that none of the work has run or been lost, and that the owner is still answered.
func (s *server) expectHeld(t *testing.T, work heldWork) {
	t.Helper()
	s.awaitOutput(t, `subgate status`, "held in 2 sessions")
	contains(t, s.must(t, `subgate agenda ada`), "count the stars", "water the plants", "paused")
	contains(t, s.must(t, `subgate usage ada --by cause`), "goal", "human")
	// Only the engine's own transcript has the model's thinking.
	contains(t, string(s.continueSession(t, adaPage, "kept").Body), "The tool said: from before", `"type":"thinking"`)
	testbed.Equal(t, "the goal's rounds", s.rounds.Load(), work.rounds)
	testbed.Equal(t, "the reminder's deliveries", work.deliveries(), 0)
}

// TestUpgradeFromTheOldestRelease starts from an agent that has only a gateway, and a DSH that its owner runs by hand.
func TestUpgradeFromTheOldestRelease(t *testing.T) {
	s := newServer(t, oldestVersion, firstVersion)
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
		kit, oldestVersion, firstToken, adaFile)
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

	contains(t, string(s.continueSession(t, adaPage, "old").Body), "The tool said: from before the upgrade")
	s.must(t, `subgate doctor`)
}

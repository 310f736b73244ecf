//go:build systemd

package packaging_test

import (
	"bufio"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
)

const (
	adaPage, bobPage = 3080, 3081

	guestsKey = "sk-ant-api03-made-up"
)

// TestAgentsInDSH takes a bare system to two agents that answer in DSH, and through a reboot and an upgrade.
func TestAgentsInDSH(t *testing.T) {
	s := newServer(t, firstVersion, nextVersion)
	s.tell(t, []step{
		{"what is missing is named", s.prerequisites},
		{"two agents answer", s.addTwo},
		{"alerts", s.alerts},
		{"only those allowed reach a page", s.pages},
		{"the tools can't write the policy", s.policy},
		{"root follows no link", s.links},
		{"guests", s.guests},
		{"add again", s.addAgain},
		{"doctor", s.doctor},
		{"reboot", s.reboot},
		{"upgrade", s.upgrade},
		{"an agent upgrades the package", s.upgradeFromInside},
		{"usage, agenda and pause", s.oversee},
		{"removal", s.removal},
		{"without the package", s.withoutPackage},
	})
}

func (s *server) prerequisites(t *testing.T) {
	s.putEngine(t)
	s.must(t, `dpkg -i "$1/$2"/*.deb && useradd --create-home me && useradd eve && echo "$3" | subgate token set`, kit, firstVersion, firstToken)
	testbed.Equal(t, "what systemd has against the units", s.must(t, `systemd-analyze verify --man=no subgate-dsh@me.service subgate-guard@me.service`), "")
	s.fails(t, `subgate agent add ada --create-user --dsh`, "this machine has no node", "npm install -g @deepseek-ai/dsh@")
	s.putPrograms(t)
	s.fails(t, `setpriv --bounding-set=-net_admin subgate agent add ada --create-user --dsh`, "can't keep other users", "--open-page")
	s.fails(t, `subgate agent add ada --create-user --dsh --guests guests`, "--auth api-key")
	s.must(t, `! id ada && test "$(ls /etc/subscription-gateway)" = token`)
}

func (s *server) addTwo(t *testing.T) {
	s.must(t, `printf '#!/bin/sh\necho "$1" >>~/alerts\n' >/usr/local/bin/notify && chmod 755 /usr/local/bin/notify`)
	added := s.must(t, `umask 077; SUDO_USER=me subgate agent add ada --create-user --dsh --allow me --alert-command notify`)
	t.Log("\n" + added)
	contains(t, added, "Only root, me, ada can open the page of ada's DSH: http://127.0.0.1:3080", "ssh -L 3080:127.0.0.1:3080 me@")
	contains(t, s.must(t, `SUDO_USER=me subgate agent add bob --create-user --dsh`), "http://127.0.0.1:3081", "agent add bob --allow me")
	for user, page := range map[string]int{"ada": adaPage, "bob": bobPage} {
		contains(t, s.run(t, page, `touch note && echo $(id -un) in $PWD`), user+" in /home/"+user+"/work")
	}
	s.must(t, `test -z "$(find /home/ada /home/bob -user root)"`)
}

func (s *server) alerts(t *testing.T) {
	for _, user := range []string{"ada", "bob"} {
		contains(t, s.must(t, `subgate alert test "$1" >/dev/null && cat "/home/$1/alerts"`, user), "subgate: "+user)
	}
}

// checkPages tries each page as each user.
func (s *server) checkPages(t *testing.T) {
	t.Helper()
	for page, allowed := range map[int][]string{adaPage: {"root", "ada", "me"}, bobPage: {"root", "bob"}} {
		for _, user := range []string{"root", "ada", "bob", "me", "eve"} {
			// The last two are other names for the first.
			for _, host := range []string{"127.0.0.1", "0.0.0.0", "[::ffff:127.0.0.1]"} {
				if got := s.reaches(t, user, host, page); got != slices.Contains(allowed, user) {
					t.Errorf("%s reaches %s:%d: %t", user, host, page, got)
				}
			}
		}
	}
}

func (s *server) pages(t *testing.T) {
	s.checkPages(t)

	// DSH listens on IPv4 alone, so a stand-in shows what a page on IPv6 would meet.
	s.must(t, `systemd-run --unit=six --uid=ada node -e 'require("http").createServer((_, r) => r.end()).listen(3080, "::1")'`)
	await(t, "ada reaches the stand-in", func() bool { return s.reaches(t, "ada", "[::1]", adaPage) })
	if s.reaches(t, "bob", "[::1]", adaPage) {
		t.Error("bob reaches ada's port over IPv6")
	}
	s.must(t, `systemctl stop six`)

	// Debian's firewall begins each start and reload with "flush ruleset".
	s.must(t, `systemctl enable --now nftables && systemctl reload nftables`)
	s.checkPages(t)

	// Operators save their firewall by listing it, which includes the guards' tables.
	s.must(t, `nft 'add table inet own; add chain inet own input { type filter hook input priority 0; }; add rule inet own input tcp dport 23 drop'
		(echo 'flush ruleset'; nft list ruleset) >/etc/nftables.conf && grep subgate /etc/nftables.conf`)
	saved := s.must(t, `nft list ruleset | sort`)
	for _, reload := range []string{`systemctl restart nftables`, `systemctl reload nftables`, `nft list ruleset >/etc/nftables.conf && systemctl restart nftables`} {
		testbed.Equal(t, "the firewall after "+reload, s.must(t, reload+` && nft list ruleset | sort`), saved)
	}
	s.checkPages(t)

	dsh := s.pidOf(t, "subgate-dsh@ada")
	s.must(t, `kill -KILL "$1"`, s.pidOf(t, "subgate-guard@ada"))
	await(t, "ada's DSH has stopped and is back", func() bool {
		return !slices.Contains([]string{dsh, "0"}, s.pidOf(t, "subgate-dsh@ada")) && s.reaches(t, "ada", "127.0.0.1", adaPage)
	})
	s.checkPages(t)

	s.must(t, `sed -i s/=3081/=3090/ "$1" && systemctl restart subgate-dsh@bob && sed -i s/=3090/=3081/ "$1"`, "/etc/subscription-gateway/dsh-bob.env")
	await(t, "bob's page is back on the guarded port", func() bool { return s.reaches(t, "bob", "127.0.0.1", bobPage) })

	const noFirewall = "/etc/systemd/system/subgate-guard@bob.service.d"
	s.must(t, `mkdir "$1" && printf '[Service]\nCapabilityBoundingSet=\n' >"$1/none.conf" && systemctl daemon-reload`, noFirewall)
	s.fails(t, `systemctl stop subgate-guard@bob; systemctl start subgate-dsh@bob`, "dependency")
	testbed.Equal(t, "the process of bob's DSH", s.pidOf(t, "subgate-dsh@bob"), "0")
	contains(t, s.must(t, `subgate agent add bob --open-page`), "EVERY local user")
	if !s.reaches(t, "eve", "127.0.0.1", bobPage) {
		t.Error("an open page is closed")
	}
	s.fails(t, `sed -i s/OPEN=true/OPEN=false/ /etc/subscription-gateway/dsh-bob.env && subgate doctor bob`, "FAIL  DSH's page")
	s.must(t, `rm -r "$1" && subgate agent add bob`, noFirewall)
	s.checkPages(t)
}

func (s *server) policy(t *testing.T) {
	const file = "/etc/subscription-gateway/limits/ada.yml"
	s.must(t, `printf 'minIntervalSeconds: 1\nintervalMode: even\nevenIntervalSeconds: 1\n' | tee "$1" >"${1%ada.yml}bob.yml"`, file)
	said := s.run(t, adaPage, `for f in `+file+` `+filepath.Dir(file)+`/shared.yml ~/.dsh/profiles/web/cordis.patch.yml; do true | tee -a $f || echo closed; done`)
	if strings.Count(said, "closed") != 3 {
		t.Errorf("the tool said: %s", said)
	}
	s.fails(t, `runuser -u ada -- touch `+file, "Permission denied")

	explained := s.must(t, `subgate policy explain`)
	contains(t, explained, "== ada ==", file+":1", "== bob ==", "limits/bob.yml:1")
	contains(t, s.must(t, `runuser -l ada -c 'subgate policy explain'`), file+":1")
	s.fails(t, `runuser -l bob -c 'subgate policy explain ada'`, "use sudo")
	s.fails(t, `runuser -l me -c 'subgate agenda ada'`, "use sudo")

	dsh := s.pidOf(t, "subgate-dsh@ada")
	s.fails(t, `subgate agent add ada --set maxPerDayCount=many`, "maxPerDayCount")
	contains(t, s.must(t, `umask 077; subgate agent add ada --set maxPerDayCount=77 && runuser -l ada -c 'subgate policy explain'`), "77", file+":4")
	testbed.Equal(t, "DSH's process, after a change of policy,", s.pidOf(t, "subgate-dsh@ada"), dsh)

	// With no policy DSH still starts, and says what is wrong.
	s.must(t, `mv "$1" /root && subgate agent upgrade ada`, file)
	s.awaitOutput(t, `cat /home/ada/alerts`, "no policy file")
	s.must(t, `mv /root/ada.yml "$1"`, file)
}

// links has an agent's files lead to one of root's, and runs the commands that write them.
func (s *server) links(t *testing.T) {
	s.must(t, `echo '# mine' >/root/precious && chmod 600 /root/precious && cd /home/bob/.dsh/profiles/web && cp -p cordis.patch.yml saved
		runuser -u bob -- ln -sf /root/precious cordis.patch.yml`)
	s.fails(t, `subgate agent upgrade bob`, "permission denied")
	s.fails(t, `subgate policy explain bob`, "permission denied")
	s.fails(t, `subgate status`, "DSH DOWN")
	contains(t, s.must(t, `subgate agent remove bob`), "may still be in the profile")
	testbed.Equal(t, "root's file", s.must(t, `cat /root/precious`), "# mine")
	s.must(t, `cd /home/bob/.dsh/profiles/web && mv saved cordis.patch.yml && subgate agent add bob`)
}

func (s *server) guests(t *testing.T) {
	s.must(t, `echo "$1" | subgate token set --file /etc/subscription-gateway/guests.key
		subgate agent add guests --create-user --auth api-key --token-file /etc/subscription-gateway/guests.key
		subgate agent add bob --guests guests`, guestsKey)
	testbed.Equal(t, "what paid for the guest", s.paysFor(t, bobPage, "telegram-gost-1"), guestsKey)

	testbed.Equal(t, "what paid for an unknown channel", s.paysFor(t, bobPage, "webchat-fay"), firstToken)
	contains(t, s.must(t, `subgate doctor bob`), `"webchat-" (1, such as "webchat-fay")`, "sudo subgate agent add bob --public")
	s.must(t, `subgate agent add bob --guest-prefix webchat-`)
	testbed.Equal(t, "what paid for a named channel", s.paysFor(t, bobPage, "webchat-gus"), guestsKey)

	s.fails(t, `subgate agent remove guests`, "serves the guests of bob", "--force")
	s.must(t, `subgate agent add guests --port 9700`)
	testbed.Equal(t, "what paid after a change of port", s.paysFor(t, bobPage, "webchat-hal"), guestsKey)
}

func (s *server) addAgain(t *testing.T) {
	gateway, dsh := s.pidOf(t, "gateway@bob"), s.pidOf(t, "subgate-dsh@bob")
	contains(t, s.must(t, `subgate agent add bob --create-user --dsh --guests guests`), "http://127.0.0.1:3081")
	testbed.Equal(t, "DSH's process", s.pidOf(t, "subgate-dsh@bob"), dsh)

	s.must(t, `printf 'GREETING = hello\r\n' >>/etc/subscription-gateway/dsh-bob.env && subgate agent add bob`)
	testbed.Equal(t, "the gateway's process", s.pidOf(t, "gateway@bob"), gateway)
	contains(t, s.run(t, bobPage, `echo $GREETING there`), "hello there")
}

func (s *server) doctor(t *testing.T) {
	t.Log("\n" + s.must(t, `subgate doctor`))
	s.fails(t, `systemctl stop subgate-dsh@bob; subgate doctor bob`, "FAIL", "subgate-dsh@bob.service")
	s.must(t, `subgate agent add bob`)

	// A DSH whose profile has lost the plugin runs, and can't work.
	const patch = "/home/bob/.dsh/cordis.patch.yml"
	s.must(t, `echo '- {id: subgate, disabled: true}' >"$1" && systemctl restart subgate-dsh@bob`, patch)
	s.fails(t, `subgate status bob`, "DSH DOWN")
	s.must(t, `rm "$1" && subgate agent add bob && subgate status bob`, patch)

	s.fails(t, `chmod 700 /usr/local/bin/notify; systemctl stop gateway@guests; subgate doctor bob`, "FAIL  alerts", "FAIL  guests")
	s.must(t, `chmod 755 /usr/local/bin/notify && subgate agent add guests`)
}

// remind has an agent set a reminder. It returns a function that counts how often that was delivered.
func (s *server) remind(t *testing.T, page int, session, what string) (deliveries func() int) {
	t.Helper()
	s.send(t, page, session, "please remind <"+what+">")
	s.finished(t, page, session)
	s.awaitOutput(t, `subgate agenda`, "It is time to "+what)
	deliveries = func() (n int) {
		for _, call := range s.model.Calls() {
			if call.Finished() && len(call.Tools) > 0 && len(call.Results()) == 0 && strings.Contains(asked(call), "It is time to "+what) {
				n++
			}
		}
		return n
	}
	if deliveries() != 0 {
		t.Fatal("the reminder came too soon to be pending")
	}
	return deliveries
}

func (s *server) awaitRounds(t *testing.T) {
	t.Helper()
	from := s.rounds.Load()
	await(t, "the goal has had two more rounds", func() bool { return s.rounds.Load() >= from+2 })
}

// expectWorkGoesOn calls no page, since that could be what wakes a session.
func (s *server) expectWorkGoesOn(t *testing.T, deliveries func() int) {
	t.Helper()
	s.awaitRounds(t)
	await(t, "the reminder is delivered", func() bool { return deliveries() > 0 })
	s.awaitRounds(t)
	if n := deliveries(); n != 1 {
		t.Errorf("the reminder was delivered %d times", n)
	}
}

func (s *server) reboot(t *testing.T) {
	// From before the agents start until it is told to stop, this tries the page as eve.
	s.must(t, `cat >/etc/systemd/system/knock.service <<-'END'
			[Unit]
			Before=gateway@ada.service subgate-guard@ada.service subgate-dsh@ada.service
			[Service]
			User=eve
			ExecStart=sh -c 'while :; do curl -so /dev/null 127.0.0.1:3080 && echo admitted || echo refused; sleep 0.05; done'
			StandardOutput=append:/root/knocks
			[Install]
			WantedBy=multi-user.target
		END
		systemctl enable knock`)
	s.send(t, adaPage, "stars", "please pursue <count the stars>")
	s.awaitRounds(t)
	deliveries := s.remind(t, bobPage, "plants", "water the plants")

	s.shutDown(t)
	if deliveries() != 0 {
		t.Fatal("the reminder came before the reboot")
	}
	s.boot(t)
	s.awaitRounds(t)
	testbed.Equal(t, "what eve met since the boot", s.must(t, `systemctl disable --quiet --now knock && sort -u /root/knocks`), "refused")
	s.expectWorkGoesOn(t, deliveries)
	s.checkPages(t)
}

func (s *server) upgrade(t *testing.T) {
	s.send(t, bobPage, "open", "please wait <for me>")
	await(t, "a turn is open", func() bool {
		return slices.ContainsFunc(s.model.Calls(), func(c *scripted.Call) bool { return len(c.Tools) > 0 && strings.Contains(asked(c), "please wait") })
	})
	deliveries := s.remind(t, bobPage, "cat", "feed the cat")
	dsh := s.pidOf(t, "subgate-dsh@bob")

	dpkg := s.command("sh", "-c", `dpkg -i "$0/$1"/*.deb 2>&1`, kit, nextVersion)
	printed, err := dpkg.StdoutPipe()
	testbed.Must(t, err)
	testbed.Must(t, dpkg.Start())
	var log []string
	for lines := bufio.NewScanner(printed); lines.Scan(); {
		if log = append(log, lines.Text()); strings.HasSuffix(lines.Text(), "for the open turns of bob.") {
			s.awaitOutput(t, `subgate status bob`, "paused")
			testbed.Equal(t, "DSH's process, while a turn is open,", s.pidOf(t, "subgate-dsh@bob"), dsh)
			close(s.release)
		}
	}
	testbed.Must(t, dpkg.Wait())
	t.Log("\n" + strings.Join(log, "\n"))
	if text := strings.Join(log, "\n"); strings.Contains(text, "interrupted") || strings.Contains(text, "fix the above") || strings.Count(text, "is running.") != 2 {
		t.Error("the upgrade didn't go smoothly")
	}
	s.expectWorkGoesOn(t, deliveries)
	contains(t, s.finished(t, bobPage, "open"), "I have waited.")
	for _, user := range []string{"ada", "bob"} {
		contains(t, s.must(t, `cat "/home/$1/.dsh/profiles/web/subgate/installed.json"`, user), `"`+nextVersion+`"`)
	}
	s.must(t, `subgate doctor`)

	// A turn that never ends holds an upgrade for no longer than it was told.
	s.send(t, bobPage, "endless", "please run <touch begun; sleep 50>")
	s.awaitOutput(t, `ls /home/bob/work`, "begun")
	// A dropped connection doesn't end the command.
	contains(t, s.must(t, `subgate pause bob
		subgate agent upgrade bob --wait 2s >/root/log 2>&1 &
		until test -s /root/log; do sleep 0.1; done
		kill -HUP $! && wait $! && cat /root/log`), "will be interrupted", "subgate-dsh@bob.service is running")
	contains(t, s.must(t, `subgate status bob && subgate resume bob`), "paused")
}

// upgradeFromInside has DSH's shell run dpkg, which must outlive the restart that it causes.
func (s *server) upgradeFromInside(t *testing.T) {
	s.must(t, `echo 'bob ALL=NOPASSWD: ALL' >/etc/sudoers.d/bob
		echo DSH_PERMISSION_MODE=danger-full-access >>/etc/subscription-gateway/dsh-bob.env && subgate agent add bob`)
	dsh := s.pidOf(t, "subgate-dsh@bob")
	// The command goes on in the background after its turn, as a long `apt upgrade` would.
	s.must(t, `echo "setsid -f sudo sh -c 'dpkg -i $1/$2/*.deb; until test -e go; do sleep 1; done; touch survived' >log 2>&1" >/home/bob/work/job.sh`, kit, nextVersion)
	contains(t, s.run(t, bobPage, `sh job.sh; echo started`), "started")
	s.awaitOutput(t, `cat /home/bob/work/log`, "bob will restart")
	s.awaitOutput(t, `dpkg --status subgate`, "ok installed")
	s.awaitRounds(t)
	testbed.Equal(t, "DSH's process, while the command runs,", s.pidOf(t, "subgate-dsh@bob"), dsh)
	s.must(t, `touch /home/bob/work/go`)
	s.awaitOutput(t, `journalctl --unit='subgate-restart-*'`, "subgate-dsh@bob.service is running")
	contains(t, s.run(t, bobPage, `ls`), "survived")
	s.must(t, `rm /etc/sudoers.d/bob && sed -i /DSH_PERMISSION_MODE/d /etc/subscription-gateway/dsh-bob.env && subgate agent add bob`)
}

func (s *server) oversee(t *testing.T) {
	show := func(command string, words ...string) {
		t.Helper()
		output := s.must(t, command)
		t.Logf("$ %s\n%s", command, output)
		contains(t, output, words...)
	}
	show(`subgate usage`, "ada", "bob", "guests")
	show(`subgate usage --by cause`, "goal", "wake-up", "human")
	show(`subgate agenda`, "ada", "count the stars")

	show(`subgate pause`, "ada", "bob")
	s.awaitOutput(t, `subgate status`, "ada: work is held in 1 session")
	held := s.rounds.Load()
	show(`subgate status`, "paused")
	show(`subgate agenda ada`, "paused")
	contains(t, s.run(t, adaPage, `sleep 3; echo a human is answered`), "a human is answered")
	if now := s.rounds.Load(); now != held {
		t.Errorf("the goal had %d rounds during the pause", now-held)
	}
	show(`subgate resume`, "ada", "bob")
	s.awaitRounds(t)
}

func (s *server) removal(t *testing.T) {
	t.Log("\n" + s.must(t, `subgate agent remove bob`))
	s.must(t, `! pgrep -u bob && ! nft list ruleset | grep 3081 && ! grep bob /etc/subscription-gateway/instance-guests.env`)
	s.must(t, `! ls /etc/systemd/system/*.wants | grep bob && test ! -e /home/bob/.dsh/profiles/web/subgate && subgate status`)
	s.must(t, `subgate agent add bob && grep bob /etc/subscription-gateway/instance-guests.env`)
	contains(t, s.finished(t, bobPage, "plants"), "water the plants")

	s.must(t, `subgate agent add bob --dsh=false && test ! -e /etc/subscription-gateway/dsh-bob.env && systemctl is-active gateway@bob`)
	testbed.Equal(t, "the process of bob's DSH", s.pidOf(t, "subgate-dsh@bob"), "0")

	s.must(t, `dpkg --remove subgate && ! pgrep -u ada && ! nft list ruleset | grep subgate && dpkg -i "$1/$2"/*.deb`, kit, nextVersion)
	s.awaitRounds(t)
	s.must(t, `dpkg --purge subgate && ! ls /etc/systemd/system/*.wants | grep -e gateway -e subgate`)
	if _, err := os.Stat(s.path("/home/ada/.dsh/sessions")); err != nil {
		t.Error(err)
	}
}

// withoutPackage runs subgate from where `go install` leaves it, which the agent can't reach.
func (s *server) withoutPackage(t *testing.T) {
	s.must(t, `mkdir -m 700 /root/go && cp "$1/$2"/subgate-linux-* /root/go/subgate`, kit, firstVersion)
	contains(t, s.must(t, `/root/go/subgate agent add ada && /root/go/subgate policy explain ada`), "limits/ada.yml:1")
	s.awaitRounds(t)
	if s.reaches(t, "eve", "127.0.0.1", adaPage) {
		t.Error("eve reaches the page")
	}
}

//go:build systemd

package packaging_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/loopback"
	"github.com/subgate/subgate/internal/ops/instance"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
)

const (
	tokenFile = "/etc/subscription-gateway/token"
	adaFile   = "/etc/subscription-gateway/instance-ada.env"

	firstToken, nextToken = "sk-ant-oat01-made-up-first", "sk-ant-oat01-made-up-and-longer-next"

	adaPort, bobPort, thirdPort = 8788, 8789, 8790
)

// machine is the scratch Debian, seen from inside.
type machine struct {
	model  *scripted.Model
	engine string
}

// testInside puts agents that have a gateway alone through their life.
func testInside(t *testing.T, engine string) {
	model := testbed.Model(t, scripted.Echo)
	m := machine{model, engine}
	sh(t, `mkdir /etc/systemd/system/gateway@.service.d
		printf '[Service]\nEnvironment=ANTHROPIC_BASE_URL=%s\n' "$1" >/etc/systemd/system/gateway@.service.d/model.conf`, model.URL)

	here.tell(t, []step{
		{"install", m.install},
		{"demo", m.demo},
		{"move from the old unit", m.moveFromOldUnit},
		{"add two agents", m.addTwo},
		{"each is on its own", m.isolation},
		{"add again", m.addAgain},
		{"status", m.status},
		{"rotation", m.rotation},
		{"doctor", m.doctor},
		{"journal drop-in", m.journal},
		{"settings from Windows", m.windowsSettings},
		{"stop", m.stop},
		{"other credentials", m.otherCredentials},
		{"upgrade", m.upgrade},
		{"an agent upgrades itself", m.upgradeFromInside},
		{"removal", m.removal},
		{"without the package", m.withoutPackage},
	})
}

// putEngine stands in for the download, since the machine has no network.
func (m machine) putEngine(t *testing.T) {
	sh(t, `mkdir -p "$1" && ln "$2/claude" "$1"`, filepath.Dir(m.engine), kit)
}

func (m machine) ask(t *testing.T, user string, port int) error {
	client := &agentstream.Client{URL: loopback.URL(port), Owner: user}
	defer client.Close()
	_, err := client.Ask(t.Context(), &agentstream.Request{Messages: []agentstream.Message{agentstream.UserText("go")}})
	return err
}

// shell has an agent's model run a command, and returns what the model was told.
func (m machine) shell(t *testing.T, user string, port int, command string) string {
	t.Helper()
	m.model.Play(scripted.Steps(scripted.Answer(scripted.Shell(command)), scripted.Say("done")))
	testbed.Must(t, m.ask(t, user, port))
	return strings.TrimSpace(scripted.Text(m.model.LastCall().Results()))
}

// paysWith returns the credential with which an agent's next request is paid.
func (m machine) paysWith(t *testing.T, user string, port int) string {
	t.Helper()
	m.model.Play(scripted.Echo)
	testbed.Must(t, m.ask(t, user, port))
	return m.model.LastCall().Credential()
}

func pidOf(t *testing.T, user string) string {
	t.Helper()
	return sh(t, `systemctl show --property=MainPID --value "gateway@$1"`, user)
}

func (m machine) install(t *testing.T) {
	sh(t, `dpkg -i "$1/$2"/*.deb`, kit, firstVersion)
	testbed.Equal(t, "the version", sh(t, `subgate --version`), "subgate version "+firstVersion)
	contains(t, sh(t, `cat /usr/share/bash-completion/completions/subgate`), "__start_subgate")
	testbed.Equal(t, "what systemd has against the unit", sh(t, `systemd-analyze verify --man=no gateway@nobody.service 2>&1 | grep -v 'Special user' || true`), "")
	shFails(t, `subgate agent add ada`, "--create-user")
	shFails(t, `subgate agent add ada --create-user`, "apt install npm")
	sh(t, `test ! -e /etc/subscription-gateway && ! id ada`)
	m.putEngine(t)
}

func (m machine) demo(t *testing.T) {
	sh(t, `subgate demo && useradd --create-home dsh && runuser -l dsh -c 'subgate demo'`)
}

func (m machine) moveFromOldUnit(t *testing.T) {
	sh(t, `groupadd -r gateway-token
		install -d -m 750 -g gateway-token /etc/subscription-gateway
		cd /etc/subscription-gateway
		echo "$1" >token && chgrp gateway-token token && chmod 640 token && install -m 644 token token.bak
		cat >/etc/systemd/system/gateway@.service <<-END
			[Service]
			User=%i
			SupplementaryGroups=gateway-token
			Environment=GATEWAY_TOKEN_FILE=/etc/subscription-gateway/token
			EnvironmentFile=/etc/subscription-gateway/instance-%i.env
			ExecStart=/usr/bin/subgate serve
			[Install]
			WantedBy=multi-user.target
		END
		echo GATEWAY_PORT=9001 >instance-old1.env && echo GATEWAY_PORT=9002 >instance-old2.env
		useradd -m old1 && useradd -m old2 && systemctl daemon-reload && systemctl enable --now gateway@old1 gateway@old2`, firstToken)
	testbed.Eventually(t, "the old units are healthy", func() bool { _, err := try(`subgate status`); return err == nil })
	// The closed folder doesn't keep a user from a gateway of their own.
	sh(t, `systemd-run --unit=by-hand --uid=dsh --service-type=notify --setenv=ANTHROPIC_BASE_URL="$1" subgate serve`, m.model.URL)
	shFails(t, `runuser -l dsh -c 'subgate ask hello'`, "no_credential")
	testbed.Equal(t, "the token, to the old unit's shell,", m.shell(t, "old1", 9001, "cat "+tokenFile), firstToken)
	shFails(t, `subgate doctor old1`, "FAIL  secrecy")
	shFails(t, `subgate agent add old1`, "would hide subgate's unit")

	contains(t, sh(t, `mv /etc/systemd/system/gateway@.service /etc/systemd/system/gateway@.service.old && subgate agent add old1`), "stays open to its group")
	testbed.Equal(t, "the credential under the old unit", m.paysWith(t, "old2", 9002), firstToken)
	contains(t, sh(t, `subgate agent add old2`), "readable by root alone")
	testbed.Equal(t, "what the shell can read", m.shell(t, "old1", 9001, "cat /etc/subscription-gateway/* 2>/dev/null; echo nothing"), "nothing")
	shFails(t, `runuser -l dsh -c 'subgate status'`, "old1", "dsh can't work")
	sh(t, `systemctl stop by-hand && runuser -l dsh -c 'subgate status'`)
	sh(t, `subgate doctor && subgate agent remove old1 --purge && subgate agent remove old2 --purge`)
	sh(t, `rm /etc/subscription-gateway/token* && rmdir /etc/subscription-gateway`)
}

func (m machine) addTwo(t *testing.T) {
	// The order of the two commands is free, and root's umask doesn't matter.
	shFails(t, `umask 077; subgate agent add ada --create-user --allow dsh`, "MISSING", "sudo subgate token set")
	sh(t, `echo "$1" | subgate token set`, firstToken)
	testbed.Equal(t, "ada's credential", m.paysWith(t, "ada", adaPort), firstToken)
	contains(t, sh(t, `subgate agent add bob --create-user`), "healthy at "+loopback.URL(bobPort))
}

func (m machine) isolation(t *testing.T) {
	for user, ports := range map[string][2]int{"ada": {adaPort, bobPort}, "bob": {bobPort, adaPort}} {
		own, other := ports[0], ports[1]
		testbed.Equal(t, "who works where", m.shell(t, user, own, `touch note && echo $(id -un) $PWD`), user+" /home/"+user)
		contains(t, m.shell(t, user, own, fmt.Sprintf("GATEWAY_PORT=%d subgate ask hello </dev/null", other)), "user "+user+" may not call")
		read := m.shell(t, user, own, fmt.Sprintf("cat %s /proc/%s/fd/0 /etc/subscription-gateway/instance-%s.env; env", tokenFile, pidOf(t, user), user))
		if strings.Count(read, "Permission denied") != 3 || strings.Contains(read, firstToken) {
			t.Errorf("%s's shell read:\n%s", user, read)
		}
	}
	m.model.Play(scripted.Echo)
	contains(t, sh(t, `runuser -l dsh -c 'GATEWAY_PORT=8788 subgate ask hello'`), "re: hello")
	shFails(t, `runuser -l dsh -c 'GATEWAY_PORT=8789 subgate ask hello'`, "user dsh may not call")
	contains(t, sh(t, `runuser -l bob -c 'subgate ask hello'`), "re: hello")
	contains(t, sh(t, `runuser -l bob -c 'DSH_HOME=~/trial subgate dsh install --profile web && cat trial/profiles/web/cordis.patch.yml'`), loopback.URL(bobPort))
	shFails(t, `runuser -l dsh -c 'subgate ask hello'`, "dsh has no gateway", "agent add dsh")
	shFails(t, `subgate ask hello`, "name an agent: ada, bob")
	testbed.Equal(t, "the state folder", sh(t, `stat -c '%U %a' /var/lib/subgate/ada`), "ada 700")
	shFails(t, `runuser -l dsh -c 'echo x | subgate token set'`, "sudo")
	shFails(t, `runuser -l dsh -c 'subgate agent remove ada'`, "sudo")
}

func (m machine) addAgain(t *testing.T) {
	pid, settings := pidOf(t, "ada"), sh(t, `cat "$1"`, adaFile)
	sh(t, `subgate agent add ada --create-user --allow dsh && subgate agent add ada`)
	testbed.Equal(t, "the process", pidOf(t, "ada"), pid)
	testbed.Equal(t, "the settings file", sh(t, `cat "$1"`, adaFile), settings)

	sh(t, `echo GATEWAY_WORK_DIR=/nowhere >>"$1"`, adaFile)
	shFails(t, `subgate agent add ada`, `GATEWAY_WORK_DIR: "/nowhere" is not a folder`)
	sh(t, `sed -i /nowhere/d "$1" && subgate agent add ada && ! subgate status | grep paused`, adaFile)
}

func (m machine) status(t *testing.T) {
	m.paysWith(t, "ada", adaPort)
	table := sh(t, `runuser -l dsh -c 'subgate status'`)
	t.Log("\n" + table)
	contains(t, strings.Join(strings.Fields(table), " "), "ada 8788 ok - 0 1 0 ", "bob 8789 ok - - - -", "bob: you may not call it")
}

func (m machine) rotation(t *testing.T) {
	pid, release := pidOf(t, "ada"), make(chan struct{})
	m.model.Play(func(*scripted.Call) scripted.Reply { <-release; return scripted.Say("late") })
	open := make(chan error)
	go func() { open <- m.ask(t, "ada", adaPort) }()
	testbed.Eventually(t, "a run is open", func() bool { return m.model.LastCall() != nil })
	sh(t, `echo "$1" | subgate token set`, nextToken)
	close(release)
	testbed.Must(t, <-open)
	testbed.Equal(t, "ada's credential", m.paysWith(t, "ada", adaPort), nextToken)
	testbed.Equal(t, "bob's credential", m.paysWith(t, "bob", bobPort), nextToken)
	testbed.Equal(t, "the process", pidOf(t, "ada"), pid)

	// An editor renames a new file over the old, which a held descriptor misses.
	sh(t, `cp -p "$1" "$1.new" && mv "$1.new" "$1"`, tokenFile)
	shFails(t, `subgate doctor ada`, "was replaced", "fix: sudo subgate agent add ada")
	sh(t, `subgate agent add ada && subgate agent add bob`)
}

func (m machine) doctor(t *testing.T) {
	m.model.Play(scripted.Echo)
	t.Log("\n" + sh(t, `subgate doctor`))
	t.Log("\n" + sh(t, `runuser -l dsh -c 'subgate doctor'`))
	if m.model.LastCall() != nil {
		t.Error("doctor called the gateways' model without --live")
	}
	const dropIn = "/etc/systemd/system/gateway@ada.service.d/user.conf"
	for _, fault := range []struct{ cause, report, fix string }{
		{`usermod -aG adm ada`, "FAIL  groups          the live process lacks adm", `systemctl restart gateway@ada`},
		{`gpasswd -d ada adm`, "FAIL  groups          the live process still has adm", `systemctl restart gateway@ada`},
		{`chown ada ` + tokenFile, "FAIL  secrecy         the agent's shell can read", `chown root ` + tokenFile},
		{`echo GATEWAY_MAX_TURNS=9 >>` + adaFile, "changed after the gateway started", `subgate agent add ada`},
		{`chmod 777 ` + filepath.Dir(m.engine), "FAIL  engine          ada can replace", `chmod 755 ` + filepath.Dir(m.engine)},
		{`systemctl stop gateway@ada`, "FAIL  process         gateway@ada.service is inactive", `subgate agent add ada`},
		{
			`printf '[Service]\nUser=bob\n' >` + dropIn + ` && systemctl daemon-reload && systemctl restart gateway@ada`,
			"FAIL  user            the port has the wrong owner", `rm ` + dropIn + ` && subgate agent add ada`,
		},
	} {
		sh(t, fault.cause)
		shFails(t, `subgate doctor ada`, fault.report)
		sh(t, fault.fix)
	}
	contains(t, sh(t, `subgate doctor --live`), "ok    live answer")
}

func (m machine) journal(t *testing.T) {
	const count = `journalctl --quiet --unit=gateway@bob 2>/dev/null | grep -c msg=listening`
	contains(t, m.shell(t, "ada", adaPort, count), "0")
	sh(t, `install -D -m 644 /usr/share/doc/subgate/examples/journal.conf /etc/systemd/system/gateway@ada.service.d/journal.conf
		subgate agent add ada && subgate doctor ada`)
	testbed.Equal(t, "the starts of bob's that ada sees", m.shell(t, "ada", adaPort, count), sh(t, count))
	if log := sh(t, `journalctl --all`); strings.Contains(log, firstToken) || strings.Contains(log, nextToken) {
		t.Error("a token is in the journal")
	}
}

func (m machine) windowsSettings(t *testing.T) {
	const text = "\ufeffGATEWAY_PORT = 8789\r\n\r\n# note\r\ngateway_max_turns='7'\r\nQUOTED=\"a \\\"b\\\" \\d\"\r\nBARE={\"a\":\"b\\\\c\"} # d \r\nLONG='e\r\nf'"
	testbed.Must(t, os.WriteFile("/etc/subscription-gateway/instance-bob.env", []byte(text), 0o600))
	shFails(t, `subgate doctor bob`, "byte order mark")
	contains(t, sh(t, `subgate agent add bob && subgate status bob --json | tr -d ' \n'`), `"GATEWAY_MAX_TURNS","value":"7"`)

	// What we take the file to say is what systemd makes of it.
	instances, err := instance.Machine{}.List(t.Context())
	testbed.Must(t, err)
	environ := sh(t, `cat "/proc/$1/environ"`, pidOf(t, "bob"))
	for _, entry := range instances[1].File.Environ() {
		contains(t, environ, entry+"\x00")
	}
}

func (m machine) stop(t *testing.T) {
	m.shell(t, "bob", bobPort, `setsid nohup sleep 600 >/dev/null 2>&1 &`)
	m.model.Play(scripted.Steps(scripted.Answer(scripted.Shell("sleep 601"))))
	open := make(chan error)
	go func() { open <- m.ask(t, "bob", bobPort) }()
	testbed.Eventually(t, "both commands run", func() bool { n, _ := try(`pgrep -c -u bob -x sleep`); return n == "2" })

	sh(t, `systemctl stop gateway@bob`)
	contains(t, fmt.Sprint(<-open), "shutting_down")
	testbed.Equal(t, "the unit's result", sh(t, `systemctl show --property=Result --value gateway@bob`), "success")
	testbed.Eventually(t, "bob has no process", func() bool { n, _ := try(`pgrep -c -u bob`); return n == "0" })
	sh(t, `systemctl start gateway@bob`)
}

func (m machine) otherCredentials(t *testing.T) {
	const key, signIn = "sk-ant-api03-made-up", "sk-ant-oat01-made-up-sign-in"
	sh(t, `echo "$1" | subgate token set --file /etc/subscription-gateway/guests.key
		subgate agent add guest --create-user --auth api-key --token-file /etc/subscription-gateway/guests.key && subgate doctor guest`, key)
	testbed.Equal(t, "the guests' credential", m.paysWith(t, "guest", thirdPort), key)
	contains(t, m.shell(t, "guest", thirdPort, "cat /etc/subscription-gateway/guests.key"), "Permission denied")

	shFails(t, `subgate agent add guest --auth login`, "sudo -iu guest subgate login")
	testbed.Equal(t, "what is handed over", sh(t, `systemctl show --property=StandardInput --value gateway@guest`), "null")
	sh(t, `echo "$1" | runuser -l guest -c 'umask 077; mkdir -p .claude; cat >.claude/.credentials.json' && subgate doctor guest`,
		`{"claudeAiOauth":{"accessToken":"`+signIn+`","expiresAt":4000000000000,"scopes":["user:inference"]}}`)
	testbed.Equal(t, "the signed-in credential", m.paysWith(t, "guest", thirdPort), signIn)

	contains(t, sh(t, `subgate agent remove guest && subgate agent remove guest`), "Stopped and disabled", "neither running nor enabled")
	if table := sh(t, `test -s /etc/subscription-gateway/instance-guest.env && subgate status`); strings.Contains(table, "guest") {
		t.Errorf("a removed agent is listed:\n%s", table)
	}
}

func (m machine) upgrade(t *testing.T) {
	sh(t, `dpkg -i "$1/$2"/*.deb`, kit, nextVersion)
	if report := sh(t, `subgate doctor`); strings.Count(report, "subgate "+nextVersion+", pid") != 2 {
		t.Errorf("not both agents run the new version:\n%s", report)
	}
	testbed.Equal(t, "the removed agent's process", pidOf(t, "guest"), "0")
	testbed.Equal(t, "ada's credential", m.paysWith(t, "ada", adaPort), nextToken)
}

// upgradeFromInside has the engine's own shell, which runs in the gateway's unit, restart that unit.
func (m machine) upgradeFromInside(t *testing.T) {
	pid := pidOf(t, "ada")
	sh(t, `echo 'ada ALL=NOPASSWD: ALL' >/etc/sudoers.d/ada`)
	contains(t, m.shell(t, "ada", adaPort, `sudo subgate agent remove ada`), "inside ada's own unit")
	contains(t, m.shell(t, "ada", adaPort, `sudo subgate agent add ada --set GATEWAY_MAX_TURNS=11 && echo survived`), "will restart", "survived")
	testbed.Eventually(t, "the restart has ended", func() bool { return sh(t, `systemctl list-units --no-legend 'subgate-restart-*'`) == "" })
	if pidOf(t, "ada") == pid {
		t.Error("the gateway was not restarted")
	}
	contains(t, sh(t, `rm /etc/sudoers.d/ada && subgate status ada --json | tr -d ' \n'`), `"GATEWAY_MAX_TURNS","value":"11"`)
}

func (m machine) removal(t *testing.T) {
	const digest = `sha256sum /etc/subscription-gateway/*`
	kept := sh(t, digest)
	sh(t, `dpkg --remove subgate`)
	testbed.Eventually(t, "the agents have no process", func() bool { n, _ := try(`pgrep -c -u ada,bob`); return n == "0" })
	testbed.Equal(t, "the settings", sh(t, digest), kept)

	sh(t, `dpkg -i "$1/$2"/*.deb`, kit, nextVersion)
	testbed.Equal(t, "bob's credential after a reinstall", m.paysWith(t, "bob", bobPort), nextToken)
	sh(t, `dpkg --purge subgate && test -e "$1" && ! ls /etc/systemd/system/*.wants | grep gateway`, m.engine)
	testbed.Equal(t, "the settings", sh(t, digest), kept)
}

// withoutPackage runs subgate from where `go install` leaves it, which the agent can't reach.
func (m machine) withoutPackage(t *testing.T) {
	sh(t, `install -D "$1/$2"/subgate-linux-* /root/go/bin/subgate && /root/go/bin/subgate agent add ada && subgate doctor`, kit, firstVersion)
	contains(t, m.shell(t, "ada", adaPort, "cat "+tokenFile), "Permission denied")
	pid := pidOf(t, "ada")
	sh(t, `subgate agent add ada`)
	testbed.Equal(t, "the process", pidOf(t, "ada"), pid)

	sh(t, `dpkg -i "$1/$2"/*.deb && rm /usr/local/bin/subgate && /usr/bin/subgate agent add ada`, kit, nextVersion)
	testbed.Equal(t, "the program", sh(t, `readlink "/proc/$1/exe"`, pidOf(t, "ada")), "/usr/bin/subgate")
}

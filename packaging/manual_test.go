//go:build systemd

package packaging_test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/subgate/subgate/internal/rig/testbed"
)

var (
	// blocks matches a block of commands, or a block of output in which each command follows a prompt.
	blocks = regexp.MustCompile("(?s)```(sh|console)\n(.*?)```")
	// needsNetwork matches the commands that the scratch machine can't run. The tests do their work in other ways.
	needsNetwork = regexp.MustCompile(`^(ssh|scp|sudo npm) |setup-token|https://`)
)

// follow types the commands in a section of the manual as the user me, who has sudo. The heading "" is the whole page.
func (s *server) follow(t *testing.T, page, heading string) (printed string) {
	t.Helper()
	data, err := os.ReadFile("../docs/" + page)
	testbed.Must(t, err)
	text := strings.ReplaceAll(string(data), "https://ntfy.example.com", "http://127.0.0.1:9901")
	if heading != "" {
		_, text, _ = strings.Cut(text, "\n## "+heading+"\n")
		text, _, _ = strings.Cut(text, "\n## ")
	}
	for _, block := range blocks.FindAllStringSubmatch(text, -1) {
		for line := range strings.Lines(strings.ReplaceAll(block[2], "\\\n", "")) {
			command, hasPrompt := strings.CutPrefix(strings.TrimSpace(line), "$ ")
			if block[1] == "console" && !hasPrompt || needsNetwork.MatchString(command) {
				continue
			}
			pasted := firstToken
			if strings.Contains(command, ".key") {
				pasted = guestsKey
			}
			printed += "\n$ " + command + "\n" + s.must(t, `echo "$1" | runuser -l me -c "$2"`, pasted, command)
		}
	}
	if printed == "" {
		t.Fatalf("%s has no commands under %q", page, heading)
	}
	t.Log(printed)
	return printed
}

// prepareForManual gives the machine what the manual expects: Node, DSH, and a user with sudo who has the package.
func (s *server) prepareForManual(t *testing.T) {
	s.putEngine(t)
	s.putPrograms(t)
	s.must(t, `useradd --create-home --shell /bin/bash me && echo 'me ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/me && cp "$1/$2"/*.deb /home/me`, kit, firstVersion)
}

// TestThreeAgentsFromTheManual sets up a server with nothing but the manual's commands.
func TestThreeAgentsFromTheManual(t *testing.T) {
	const keeperPage, coderPage, shopPage = 3080, 3081, 3082
	s := newServer(t, firstVersion)
	ownSession := func() string { return "session-" + uuid.NewString() }
	s.tell(t, []step{
		{"install", func(t *testing.T) {
			s.prepareForManual(t)
			s.must(t, `systemd-run --unit=ntfy node -e 'require("http").createServer((q, r) => q.pipe(process.stdout, {end: false}) && r.end()).listen(9901, "127.0.0.1")'`)
			contains(t, s.follow(t, "install.md", ""), " 0 warn, 0 skip, 0 fail.")
			s.must(t, `subgate alert test`)
			s.awaitOutput(t, `systemctl stop ntfy; journalctl --unit=ntfy`, "subgate")
		}},
		{"each does its job", func(t *testing.T) {
			contains(t, s.run(t, keeperPage, `journalctl --quiet --unit=gateway@coder | grep -o msg=listening`), "msg=listening")
			contains(t, s.run(t, coderPage, `touch main.go && ls $PWD/*`), "/home/coder/work/main.go")
			testbed.Equal(t, "what paid for a customer", s.paysFor(t, shopPage, "webchat-fay"), guestsKey)
			testbed.Equal(t, "what paid for the owner", s.paysFor(t, shopPage, ownSession()), firstToken)
			testbed.Equal(t, "the owner reaches the page", s.reaches(t, "me", "127.0.0.1", shopPage), true)
			testbed.Equal(t, "another agent reaches the page", s.reaches(t, "coder", "127.0.0.1", shopPage), false)
		}},
		{"customers", func(t *testing.T) {
			s.follow(t, "customers.md", "")
			testbed.Equal(t, "what paid for the owner's chat", s.paysFor(t, shopPage, "telegram-4711-1"), firstToken)
			testbed.Equal(t, "what paid for another chat", s.paysFor(t, shopPage, "telegram-47110-1"), guestsKey)
			call := s.continueSession(t, shopPage, "telegram-47110-1")
			contains(t, string(call.Body), "We open at nine")
			testbed.Equal(t, "the number of a customer's tools", len(call.Tools), 0)
		}},
	})
}

// TestMoveFromTheManual follows the manual's recipe to a machine on which the agent has another user ID.
func TestMoveFromTheManual(t *testing.T) {
	s := newServer(t, firstVersion)
	s.prepareForManual(t)
	archive := t.TempDir() + "/ada.tgz"
	var work heldWork
	var oldID string
	s.tell(t, []step{{"the old server", func(t *testing.T) {
		s.must(t, `dpkg -i /home/me/*.deb && echo "$1" | subgate token set && subgate agent add ada --create-user --dsh --allow me \
			--set minIntervalSeconds=1 --set intervalMode=even --set evenIntervalSeconds=1`, firstToken)
		work, oldID = s.holdWork(t), s.must(t, `id -u ada`)
		// The new server must pause the agent by itself, so this pause stays behind.
		s.must(t, `systemctl stop subgate-dsh@ada && subgate resume ada`)
		s.follow(t, "move.md", "On the old server")
		s.must(t, `! pgrep -u ada`)
		sh(t, `cp "$1" "$2"`, s.path("/home/me/ada.tgz"), archive)
	}}})

	s.replaceMachine(t, firstVersion)
	s.prepareForManual(t)
	s.tell(t, []step{
		{"the new server", func(t *testing.T) {
			sh(t, `cp "$1" "$2"`, archive, s.path("/home/me"))
			s.must(t, `useradd --uid "$1" other && dpkg -i /home/me/*.deb && echo "$2" | subgate token set`, oldID, nextToken)
			contains(t, s.follow(t, "move.md", "On the new server"), "comes from another machine, so it is paused")
			testbed.Equal(t, "the files that another user got", s.must(t, `find /home /var/lib/subgate /etc -user other`), "")
			s.expectHeld(t, work)
		}},
		{"the work resumes", func(t *testing.T) {
			s.follow(t, "move.md", "Resume")
			s.expectWorkGoesOn(t, work.deliveries)
			s.must(t, `subgate agent remove ada && subgate agent add ada`)
			s.awaitRounds(t)
		}},
	})
}

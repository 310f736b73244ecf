package ask_test

import (
	"bytes"
	"encoding/base64"
	"image"
	"image/png"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

// command returns `subgate ask` in a session of its own, which has no terminal even if the test has one.
func command(g *trial.Gateway, args ...string) *exec.Cmd {
	cmd := g.Command(append([]string{"ask"}, args...)...)
	cmd.SysProcAttr.Setpgid, cmd.SysProcAttr.Setsid = false, true
	return cmd
}

// output returns all that cmd prints. It ends the test unless cmd fails or succeeds as it should.
func output(t *testing.T, cmd *exec.Cmd, succeeds bool) string {
	t.Helper()
	text, err := cmd.CombinedOutput()
	if (err == nil) != succeeds {
		t.Fatalf("%v: %v\n%s", cmd.Args[1:], err, text)
	}
	return string(text)
}

func contains(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("got %q, want %q in it", got, want)
	}
}

// wantSeen checks the texts of the messages in the model's last call.
func wantSeen(t *testing.T, g *trial.Gateway, want ...string) {
	t.Helper()
	var seen []string
	for _, message := range g.Model.LastCall().History() {
		seen = append(seen, scripted.Text(message.Content))
	}
	if got, want := strings.Join(seen, "|"), strings.Join(want, "|"); got != want {
		t.Errorf("the model saw %q, want %q", got, want)
	}
}

func cut(text string) scripted.Reply {
	return scripted.Reply{Blocks: agentstream.Content{agentstream.TextBlock(text)}, Fault: scripted.Cut, NoThought: true}
}

func TestAskThroughPipes(t *testing.T) {
	t.Parallel()
	g := testbed.Start(t, trial.Options{})
	testbed.Must(t, g.WriteFile("cut.log", "a log that ends in \xe2\x82"))
	testbed.Must(t, g.WriteFile("crashed.log", strings.Repeat("a line\n", 100)+strings.Repeat("\x00", 100)+"booted\n"))
	blankFirst := scripted.Answer(agentstream.TextBlock("\n\n"), scripted.Think("hm"), agentstream.TextBlock("ok"))
	again := scripted.Reply{Blocks: agentstream.Content{agentstream.TextBlock("one two three")}, DeltaBytes: 3}
	for name, c := range map[string]struct {
		script         scripted.Script
		args           []string
		stdin          string
		stdout, stderr string
		fails          bool
	}{
		"text":            {args: []string{"two", "words"}, stdout: "re: two words\n"},
		"a pipe":          {stdin: "\ufeffpiped\n", stdout: "re: piped\n"},
		"both":            {args: []string{"sum up"}, stdin: "piped", stdout: "re: sum up\n\npiped\n"},
		"UTF-16":          {stdin: "\xff\xfeh\x00i\x00", stdout: "re: hi\n"},
		"other bytes":     {args: []string{"hi"}, stdin: "\x7fELF\x00\x01", stderr: "standard input: it is not UTF-8 text", fails: true},
		"Latin-1":         {stdin: "caf\xe9 \ufffd", stdout: "re: caf\ufffd \ufffd\n", stderr: "standard input: 1 of its bytes"},
		"a cut character": {args: []string{"-f", "cut.log", "hi"}, stdout: "re: hi\n", stderr: "--file cut.log: 2 of its bytes"},
		"a log's hole":    {args: []string{"-f", "crashed.log", "hi"}, stdout: "re: hi\n", stderr: "100 of its bytes"},
		"Windows-1251":    {stdin: "\xef\xf0\xe8\xe2\xe5\xf2 \xec\xe8\xf0", stderr: "iconv converts text", fails: true},
		"both audiences":  {args: []string{"--attended", "--unattended", "hi"}, stderr: "attended", fails: true},
		"a blank block":   {script: scripted.Steps(blankFirst), args: []string{"hi"}, stdout: "ok\n"},
		"no file":         {args: []string{"-f", "nowhere", "hi"}, stderr: "--file nowhere: no such file", fails: true},
		"a folder":        {args: []string{"-f", ".", "hi"}, stderr: "--file .: is a directory", fails: true},
		"an empty file":   {args: []string{"-f", "/dev/null", "hi"}, stderr: "it is empty", fails: true},
		"an endless file": {args: []string{"-f", "/dev/zero", "hi"}, stderr: "64 MiB", fails: true},
		"-n":              {args: []string{"-n", "hi"}, stdin: "for the next command", stdout: "re: hi\n"},
		"nothing":         {stderr: "nothing to ask", fails: true},
		"a bad flag":      {args: []string{"--effort=huge", "hi"}, stderr: "effort must be", fails: true},
		"an error":        {script: scripted.Steps(scripted.Fail(400, "no")), args: []string{"hi"}, stderr: "invalid_request", fails: true},
		"a tool":          {script: scripted.Steps(scripted.Answer(scripted.Shell("echo a")), scripted.Say("ok")), args: []string{"hi"}, stdout: "ok\n", stderr: "[Bash echo a]"},
		"cut, repeated":   {script: scripted.Steps(cut("one two"), cut("one"), again), args: []string{"hi"}, stdout: "one two three\n", stderr: "retry"},
		"cut, changed":    {script: scripted.Steps(cut("one more"), again), args: []string{"hi"}, stdout: "one more\none two three\n", stderr: "took back", fails: true},
	} {
		t.Run(name, func(t *testing.T) {
			if g.Model.Play(scripted.Echo); c.script != nil {
				g.Model.Play(c.script)
			}
			var stdout, stderr bytes.Buffer
			cmd := command(g, c.args...)
			cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(c.stdin), &stdout, &stderr
			if err := cmd.Run(); (err != nil) != c.fails || stdout.String() != c.stdout || !strings.Contains(stderr.String(), c.stderr) {
				t.Errorf("got %v with %q and %q, want %q and %q", err, &stdout, &stderr, c.stdout, c.stderr)
			}
		})
	}

	testbed.Must(t, g.Stop())
	contains(t, output(t, command(g, "hi"), false), "start a gateway with `subgate serve`")
}

func TestFilesAndPipedPictures(t *testing.T) {
	t.Parallel()
	g := testbed.Start(t, trial.Options{})
	var picture bytes.Buffer
	testbed.Must(t, png.Encode(&picture, image.NewGray(image.Rect(0, 0, 8, 8))))
	testbed.Must(t, g.WriteFile("notes, old.txt", "\ufeffsome notes"))
	testbed.Must(t, g.WriteFile("paper.bin", "%PDF-1.4\n%%EOF\n"))
	cmd := command(g, "--no-tools", "--file", "notes, old.txt", "-f", "paper.bin", "look")
	cmd.Stdin = bytes.NewReader(picture.Bytes())
	contains(t, output(t, cmd, true), "re: look")

	var got []string
	for _, block := range g.Model.LastCall().History()[0].Content {
		if block.Source != nil {
			got = append(got, block.Title+" "+block.Source.MediaType+" "+block.Source.Data)
		}
	}
	contains(t, strings.Join(got, "|"), "notes, old.txt text/plain some notes|paper.bin application/pdf JVBERi0xLjQKJSVFT0YK| image/png "+
		base64.StdEncoding.EncodeToString(picture.Bytes()))
}

func TestEachFolderHasItsToolsAndItsConversation(t *testing.T) {
	t.Parallel()
	g := testbed.Start(t, trial.Options{Script: func(call *scripted.Call) scripted.Reply {
		if results := call.Results(); len(results) > 0 {
			return scripted.Say(scripted.Text(results))
		} else if call.LastText() == "where?" {
			return scripted.Answer(scripted.Shell("pwd"))
		}
		return scripted.Echo(call)
	}})
	testbed.Must(t, g.Mkdir("a/below"))
	in := func(folder string, succeeds bool, args ...string) string {
		cmd := command(g, args...)
		cmd.Dir = g.Path(folder)
		return output(t, cmd, succeeds)
	}
	contains(t, in("a", false, "--continue", "hi"), "no conversation was kept")
	contains(t, in("a", true, "where?"), g.Path("a")+"\n")
	contains(t, in("a", true, "--cwd", "below", "where?"), g.Path("a/below")+"\n")

	in("a", true, "--no-tools", "--model", "sonnet", "one")
	in(".", true, "elsewhere")
	in("a", false, "-c", "--effort", "huge", "refused")
	in("a", true, "-c", "two")
	wantSeen(t, g, "one", "re: one", "two")
	if call := g.Model.LastCall(); !strings.Contains(call.Model, "sonnet") || len(call.Tools) > 0 {
		t.Errorf("the conversation continued with %s and %d tools", call.Model, len(call.Tools))
	}

	homeless := command(g, "hi")
	homeless.Env = append(homeless.Env, "GATEWAY_STATE_DIR=/dev/null/state")
	if got := output(t, homeless, true); got != "re: hi\n" {
		t.Errorf("with nowhere to keep the conversation, it printed %q", got)
	}

	version1, err := os.ReadFile("testdata/version1.json")
	testbed.Must(t, err)
	stores, _ := filepath.Glob(filepath.Join(g.StateDir, "ask", "*"))
	replace := func(text string) {
		for _, path := range stores {
			if info, err := os.Stat(path); err != nil || info.Mode() != 0o600 {
				t.Errorf("%s: %v, %v", path, info, err)
			}
			testbed.Must(t, g.WriteFile(path, text))
		}
	}
	replace(string(version1))
	in("a", true, "-c", "three")
	wantSeen(t, g, "kept question", "kept answer", "three")
	contains(t, scripted.Text(g.Model.LastCall().System), "Be brief.")
	replace(`{"version":2,"request":{}}`)
	contains(t, in("a", false, "-c", "four"), "from a later subgate")
}

func TestAConversationIsKeptNoLongerThanTheSettingSays(t *testing.T) {
	t.Parallel()
	g := testbed.Start(t, trial.Options{})
	dir := filepath.Join(g.StateDir, "ask")
	keep := func(name string, age time.Duration) {
		path, written := filepath.Join(dir, name), time.Now().Add(-age)
		testbed.Must(t, g.WriteFile(path, "{}"))
		testbed.Must(t, os.Chtimes(path, written, written))
	}
	kept := func() (names []string) {
		entries, err := os.ReadDir(dir)
		testbed.Must(t, err)
		for _, entry := range entries {
			names = append(names, entry.Name())
		}
		return names
	}
	const day = 24 * time.Hour
	output(t, command(g, "hi"), true)
	keep(kept()[0], 8*day)
	old, recent := strings.Repeat("0", 32)+".json", strings.Repeat("1", 32)+".json"
	keep(old, 8*day)
	keep(recent, 6*day)
	keep("mine.json", 8*day)
	contains(t, output(t, command(g, "-c", "hi"), false), "no conversation was kept")
	testbed.Equal(t, "what is kept by default", kept(), []string{recent, "mine.json"})

	cmd := command(g, "hi")
	cmd.Env = append(cmd.Env, "GATEWAY_KEEP=0")
	output(t, cmd, true)
	testbed.Equal(t, "what is kept with GATEWAY_KEEP=0", kept(), []string{"mine.json"})
}

func TestWithNoTerminalItIsUnattended(t *testing.T) {
	t.Parallel()
	g := testbed.Start(t, trial.Options{})
	last := func(succeeds bool) agentstream.Event {
		stdout, err := command(g, "--json", "hi").Output()
		if (err == nil) != succeeds {
			t.Fatalf("%v: %s", err, stdout)
		}
		var event agentstream.Event
		for line := range bytes.Lines(stdout) {
			event, err = agentstream.ParseEvent(line)
			testbed.Must(t, err)
		}
		return event
	}
	if event, ok := last(true).(agentstream.Done); !ok {
		t.Errorf("the last event is %v", event)
	}
	_, err := g.Client.Pause(t.Context(), 0)
	testbed.Must(t, err)
	if event, ok := last(false).(*agentstream.Error); !ok || event.Reason != agentstream.HoldPaused {
		t.Errorf("the last event is %v", event)
	}
	contains(t, output(t, command(g, "--attended", "hi"), true), "re: hi")
}

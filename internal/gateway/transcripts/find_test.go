package transcripts

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/engine"
	"github.com/subgate/subgate/internal/gateway/history"
	"github.com/subgate/subgate/internal/rig/testbed"
)

func TestARequestGoesOnFromTheLongestPointThatItContinues(t *testing.T) {
	c := newChat(t, newStore(t, t.TempDir()), "a")
	c.turn("one", "R1")
	c.turn("two", "R2")
	testbed.Equal(t, "a follow-up", c.recalls(), "one Bash R1 ok two Bash R2 ok | next")
	c.messages[3] = assistant("changed")
	testbed.Equal(t, "an edited answer", c.recalls(), "one Bash R1 ok | two changed next")
	c.messages = c.messages[:2]
	testbed.Equal(t, "an undone turn", c.recalls(), "one Bash R1 ok | next")
	testbed.Equal(t, "a retry", spell(t, c.find(user("two"))), "one Bash R1 ok | two")
	c.turn("two", "R3")
	testbed.Equal(t, "after a retry with the same words", c.recalls(), "one Bash R1 ok two Bash R3 ok | next")
}

func TestWhomAPointServes(t *testing.T) {
	c := newChat(t, newStore(t, t.TempDir()), "a")
	c.turn("one", "R1")
	for _, other := range []struct {
		owner, id, forkOf string
		served            bool
	}{
		{"1000", "a", "", true},
		{"1000", "b", "a", true},
		{"1000", "", "a", true},
		{"1000", "b", "", false},
		{"1000", "", "", false},
		{"1000", "b", "c", false},
		{"1000", "A", "", false},
		{"1001", "a", "", false},
		{"1001", "b", "a", false},
		{"100", "0a", "", false},
	} {
		c.Owner, c.ConversationID, c.ForkOf = other.owner, other.id, other.forkOf
		testbed.Equal(t, fmt.Sprintf("%+v", other), strings.Contains(c.recalls(), "R1"), other.served)
	}
}

func TestTwinsWithNoIDGetNeitherTranscript(t *testing.T) {
	store := newStore(t, t.TempDir())
	first, second := newChat(t, store, ""), newChat(t, store, "")
	first.turn("one", "R1")
	testbed.Equal(t, "alone", first.recalls(), "one Bash R1 ok | next")
	second.turn("one", "R2")
	testbed.Equal(t, "with a twin", first.recalls(), "| one ok next")
}

func TestTheSameMessagesGoOnFromARunThatDidNotFinish(t *testing.T) {
	c := newChat(t, newStore(t, t.TempDir()), "a")
	c.messages = []message{user("one")}
	r := c.begin()
	r.call("first", "R1")
	r.say(use("second"))
	testbed.Equal(t, "written", r.Sync(), true)
	testbed.Equal(t, "while it runs", spell(t, c.find()), "| one")

	r.end(CutShort)
	testbed.Equal(t, "once it is cut short", spell(t, c.find()), "one Bash R1 Bash "+noResult+" |")
	fork := *c
	fork.ConversationID, fork.ForkOf = "b", "a"
	testbed.Equal(t, "in a fork", spell(t, fork.find()), "| one")

	r = c.begin()
	r.say(agentstream.TextBlock("ok"))
	r.end(Finished)
	testbed.Equal(t, "once a run has finished", spell(t, c.find()), "| one")
}

func TestALongOutageForgetsNoToolThatHasRun(t *testing.T) {
	c := newChat(t, newStore(t, t.TempDir()), "a")
	c.messages = []message{user("one")}
	r := c.begin()
	r.call("first", "R1")
	r.end(CutShort)
	for try := range 3 * maxTwins {
		if r = c.begin(); try%2 == 0 {
			r.say(agentstream.TextBlock("and now"))
		}
		r.end(CutShort)
	}
	testbed.Equal(t, "the past", spell(t, c.find()), "one Bash R1 |")
}

func TestTheCallsOfAKilledRunAreRetoldIfItsTranscriptLagged(t *testing.T) {
	c := newChat(t, newStore(t, t.TempDir()), "a")
	c.messages = []message{user("one")}
	r := c.begin()
	r.call("first", "R1")
	r.note(history.Part{Kind: history.Said, Message: "late", Block: use("second")})
	r.Sync()
	_, err := r.file.WriteString(`0badc0de {"entry":{"id`)
	testbed.Must(t, err)
	r.wait()
	testbed.Equal(t, "the past", spell(t, c.find()), "one Bash R1 | Bash "+noResult)
}

func TestAFileThatCannotBeTrustedCostsOnlyItsPart(t *testing.T) {
	for name, harm := range map[string]func(path, other string){
		"missing":       func(path, _ string) { testbed.Must(t, os.Remove(path)) },
		"empty":         func(path, _ string) { rewrite(t, path, func(string) string { return "" }) },
		"cut in a line": func(path, _ string) { rewrite(t, path, func(s string) string { return s[:len(s)*2/3] }) },
		"cut at a line": func(path, _ string) {
			rewrite(t, path, func(s string) string { return s[:strings.LastIndex(s[:len(s)-1], "\n")+1] })
		},
		"changed":          func(path, _ string) { rewrite(t, path, strings.NewReplacer("R2", "R9").Replace) },
		"not a transcript": func(path, _ string) { rewrite(t, path, func(string) string { return "notes\n" }) },
		"another's":        func(path, other string) { testbed.Must(t, os.Rename(other, path)) },
		"a folder":         func(path, _ string) { testbed.Must(t, os.Remove(path)); testbed.Must(t, os.Mkdir(path, 0o700)) },
		"a line lost": func(path, _ string) {
			rewrite(t, path, func(s string) string { return editLine(s, "R2", func(string) string { return "" }) })
		},
		"a later format": func(path, _ string) {
			rewrite(t, path, func(s string) string {
				var lines codec
				return editLine(strings.Replace(s, `"version":1`, `"version":2`, 1), "", func(line string) string {
					_, data, _ := strings.Cut(strings.TrimSpace(line), " ")
					return fmt.Sprintf("%s %s\n", lines.checksum([]byte(data)), data)
				})
			})
		},
	} {
		store := newStore(t, t.TempDir())
		c, twin := newChat(t, store, "a"), newChat(t, store, "b")
		c.turn("one", "R1")
		twin.turn("one", "T1")
		path := c.turn("two", "R2")
		c.turn("three", "R3")
		harm(path, twin.turn("two", "T2"))
		testbed.Equal(t, name, c.recalls(), "one Bash R1 ok | two ok three ok next")
		c.turn("four", "R4")
		testbed.Equal(t, name+", a turn later", c.recalls(), "one Bash R1 ok two ok three ok four Bash R4 ok | next")
	}
}

// editLine changes the lines of text that hold word.
func editLine(text, word string, change func(string) string) string {
	var edited strings.Builder
	for line := range strings.Lines(text) {
		if strings.Contains(line, word) {
			line = change(line)
		}
		edited.WriteString(line)
	}
	return edited.String()
}

func TestASecretIsKeptOutOfTheFileAndGivenBack(t *testing.T) {
	const secret = `sk-"made\up"-é`
	c := newChat(t, newStore(t, t.TempDir()), "a")
	c.Secrets = []string{"", "short", secret, secret + "-longer"}
	c.turn("one", "R1")
	data, err := os.ReadFile(c.turn("two", secret+"-longer,"+secret+",short"))
	testbed.Must(t, err)
	testbed.Equal(t, "in the file", []bool{strings.Contains(string(data), "made"), strings.Contains(string(data), "longer"), strings.Contains(string(data), "short")}, []bool{false, false, true})
	testbed.Equal(t, "given back", c.recalls(), "one Bash R1 ok two Bash "+secret+"-longer,"+secret+",short ok | next")
	c.Secrets = []string{"another secret"}
	testbed.Equal(t, "once it is replaced", c.recalls(), "one Bash R1 ok | two ok next")
}

func TestAFileOfVersion1Opens(t *testing.T) {
	dir := t.TempDir()
	store := newStore(t, dir)
	testbed.Must(t, os.CopyFS(store.root, os.DirFS("testdata/version1")))
	c := newChat(t, store, "fixture")
	c.Secrets, c.messages = []string{"made-up-secret"}, []message{user("one"), assistant("ok"), user("two")}
	past := c.find()
	testbed.Equal(t, "the past", spell(t, past), "one Bash made-up-secret ok two Bash R2 |")
	last, _ := store.LastEngine()
	testbed.Equal(t, "the engine", []any{past.EngineVersion, last.BuiltinTools, last.Cwd, last.Model}, []any{"1.0", true, "/work", "opus"})
}

func BenchmarkFind(b *testing.B) {
	c := newChat(b, newStore(b, b.TempDir()), "a")
	past, question := &Past{}, user(strings.Repeat("words ", 130))
	for range 400 {
		c.messages = append(c.messages, question)
		c.History, _ = history.New(c.messages)
		r := &run{Writer: c.store.Create(&c.Request, past, "1.0")}
		r.Add([]engine.Entry{engine.NewEntry(question)})
		r.say(agentstream.TextBlock("ok"))
		past.From, c.messages = r.end(Finished), append(c.messages, assistant("ok"))
	}
	testbed.Equal(b, "entries", len(c.find(user("next")).Entries), 800)
	for b.Loop() {
		c.store.Find(&c.Request)
	}
}

package lineage_test

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/subgate/subgate/internal/dsh/lineage"
)

type store []lineage.Origin

func (s store) List(context.Context) (ids []string, err error) {
	for _, session := range s {
		ids = append(ids, session.ID)
	}
	return ids, nil
}

func (s store) Read(_ context.Context, id string) (*lineage.Origin, error) {
	if i := slices.IndexFunc(s, func(session lineage.Origin) bool { return session.ID == id }); i >= 0 {
		return &s[i], nil
	}
	return nil, nil
}

func open(t *testing.T, home string) *lineage.Record {
	t.Helper()
	record, err := lineage.Open(home, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(record.Close)
	return record
}

func expectTrace(t *testing.T, record *lineage.Record, stored store, session lineage.Origin, want string, wantWhole bool) {
	t.Helper()
	ancestors, isWhole, err := record.Trace(t.Context(), stored, session)
	if got := strings.Join(ancestors, " "); err != nil || got != want || isWhole != wantWhole {
		t.Errorf("%+v comes from %q (whole: %v, %v), want %q (%v)", session, got, isWhole, err, want, wantWhole)
	}
}

func TestTrace(t *testing.T) {
	stored := store{
		{ID: "root", Opening: "a"},
		{ID: "fork", Parent: "root", Opening: "b", Inherited: []string{"a"}},
		{ID: "parentless", Opening: "c", Inherited: []string{"a"}},
		{ID: "helper", Parent: "parentless", Opening: "d"},
		{ID: "loop", Parent: "new"},
	}
	for _, test := range []struct {
		name, parent, inherited, want string
		isWhole                       bool
	}{
		{"a chain of parents", "fork", "a b", "fork root", true},
		{"no parent", "", "a c", "parentless root", true},
		{"a source that was resumed", "", "a resumed", "root", true},
		{"a sub-agent of a fork with no parent", "parentless", "", "parentless root", true},
		{"a fork of that sub-agent", "", "d", "helper parentless root", true},
		{"a parent that is gone, and its source is not", "gone", "a x", "gone root", true},
		{"a parent that is gone, and was no fork", "gone", "x", "gone", true},
		{"a parent that is gone, and may have been a fork", "gone", "x y", "gone", false},
		{"a source that is gone", "", "x", "", false},
		{"a sub-agent whose parent is gone", "gone", "", "gone", false},
		{"a loop", "loop", "", "loop", true},
	} {
		t.Run(test.name, func(t *testing.T) {
			session := lineage.Origin{ID: "new", Parent: test.parent, Inherited: strings.Fields(test.inherited)}
			expectTrace(t, open(t, t.TempDir()), stored, session, test.want, test.isWhole)
		})
	}
}

func TestEveryVersionOpensAndGrows(t *testing.T) {
	for _, name := range []string{"version-1.jsonl", "version-2.jsonl"} {
		t.Run(name, func(t *testing.T) { testFixture(t, name) })
	}
}

func TestARecordThatCannotBeReadIsAnError(t *testing.T) {
	home := t.TempDir()
	if err := os.Mkdir(filepath.Join(home, lineage.FileName), 0o700); err != nil {
		t.Fatal(err)
	}
	record, err := lineage.Open(home, slog.New(slog.DiscardHandler))
	record.Close()
	if err == nil {
		t.Error("the record opened, so a guest's fork could pass for the owner's")
	}
}

func testFixture(t *testing.T, name string) {
	home := t.TempDir()
	fixture, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil || os.WriteFile(filepath.Join(home, lineage.FileName), fixture, 0o600) != nil {
		t.Fatal("the fixture can't be copied", err)
	}
	first, second := open(t, home), open(t, home)
	expectTrace(t, first, nil, lineage.Origin{ID: "new", Inherited: []string{"m3"}}, "helper fork chat-1", true)

	t.Log("What one process adds after a line that was cut short, the others see.")
	first.Add(lineage.Origin{ID: "deleted", Opening: "m4"})
	first.UpdatePrefixes([]string{"shop-"}, nil)
	expectTrace(t, second, nil, lineage.Origin{ID: "next", Inherited: []string{"m4"}}, "deleted", true)
	if got := open(t, home).UpdatePrefixes(nil, nil); !slices.Equal(got, []string{"chat-", "shop-"}) {
		t.Errorf("the prefixes are %v", got)
	}
}

func TestAHomeThatCannotBeWrittenLocksNoOneOut(t *testing.T) {
	record := open(t, filepath.Join(t.TempDir(), "missing"))
	record.Add(lineage.Origin{ID: "root", Opening: "a"})
	expectTrace(t, record, nil, lineage.Origin{ID: "new", Inherited: []string{"a"}}, "root", true)
}

package policy

import (
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestManualListsEveryKeyWithItsValues(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/limits.md")
	if err != nil {
		t.Fatal(err)
	}
	_, table, _ := strings.Cut(string(manual), "| Key | Meaning | Default | Strict | Old name |\n")
	table, _, _ = strings.Cut(table, "\n\n")

	var got, want [][]string
	for _, row := range strings.Split(table, "\n")[1:] {
		cells := strings.Split(row, "|")
		for i := range cells {
			cells[i] = strings.Trim(cells[i], " `")
		}
		got = append(got, []string{cells[1], cells[3], cells[4], cells[5]})
	}
	for _, k := range keys {
		want = append(want, []string{k.name, k.in(Default()), k.in(Strict()), k.oldName})
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("docs/limits.md differs from the code (-code +manual):\n%s", diff)
	}
}

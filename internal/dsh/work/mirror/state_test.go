package mirror

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"testing"
)

// The diagram leaves out the arrows to the final states that every other state has.
func TestTheDiagramShowsTheTransitions(t *testing.T) {
	page, err := os.ReadFile("../../../../docs/architecture.md")
	if err != nil {
		t.Fatal(err)
	}
	var want []string
	for from, moves := range transitions {
		if moves[cancel] != Cancelled || moves[fail] != Failed {
			t.Errorf("work that is %s can't be both cancelled and failed", from)
		}
		for _, trigger := range slices.Sorted(maps.Keys(moves)) {
			if trigger != cancel && trigger != fail {
				want = append(want, fmt.Sprintf("%s --> %s: %s", from, moves[trigger], trigger))
			}
		}
	}
	got := regexp.MustCompile(`\w+ --> \w+: \w+`).FindAllString(string(page), -1)
	slices.Sort(want)
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Errorf("the diagram has\n%q\nand the table has\n%q", got, want)
	}
}

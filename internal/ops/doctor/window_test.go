package doctor

import (
	"fmt"
	"strings"
	"testing"
)

func TestALargeContextWindowIsPriced(t *testing.T) {
	t.Parallel()
	for tokens, want := range map[int]Outcome{100_000: Passed, 200_000: Passed, 1_000_000: Warned} {
		if got := checkContextWindow(tokens); got.outcome != want || !strings.Contains(fmt.Sprint(got), "about 4 times as much as with 200000") {
			t.Errorf("%d tokens: got %+v", tokens, got)
		}
	}
}

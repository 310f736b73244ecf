package testbed

import (
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestNoTestCodeIsLinkedIntoTheBinary(t *testing.T) {
	const root = "../../.."
	Must(t, dependOnSource(root))
	list := exec.Command("go", "list", "-deps", "./cmd/subgate")
	list.Dir = root
	output, err := list.Output()
	Must(t, err)
	linked := strings.Fields(string(output))
	if !slices.Contains(linked, "net/http") {
		t.Fatalf("go list gave %q, which can't be the binary's packages", linked)
	}
	testCode := regexp.MustCompile(`^testing(/|$)|test$|/test(bed|util|ify)|/go-cmp/|/goleak|/rapid$`)
	for _, path := range linked {
		// The standard library's internal packages include the hooks that tests use, and the nftables library imports nltest itself.
		if testCode.MatchString(path) && !strings.HasPrefix(path, "internal/") && path != "github.com/mdlayher/netlink/nltest" {
			t.Errorf("the binary links %s", path)
		}
	}
}

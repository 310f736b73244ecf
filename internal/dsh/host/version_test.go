package host

import (
	"os"
	"strings"
	"testing"
)

func TestAVersionIsCalledTestedOnlyIfTheTestsInstallIt(t *testing.T) {
	for _, c := range []struct{ version, manifest, dependency, want string }{
		{TestedVersion, "make/dsh/package.json", "dsh", "(tested)"},
		{TestedCoreVersion, "make/dsh/core/package.json", "dsh-session", "(partly tested"},
	} {
		manifest, err := os.ReadFile("../../../" + c.manifest)
		if err != nil || !strings.Contains(string(manifest), `/`+c.dependency+`": "`+c.version+`"`) {
			t.Errorf("%s doesn't install %s %s (%v)", c.manifest, c.dependency, c.version, err)
		}
		if got := DescribeVersion(c.version); !strings.Contains(got, c.want) {
			t.Errorf("got %q, want %q in it", got, c.want)
		}
	}
	if got := DescribeVersion("0.3.0"); !strings.Contains(got, "(not tested") {
		t.Errorf("another version is described as %q", got)
	}
}

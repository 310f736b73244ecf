package dshtest

import (
	"net/url"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/subgate/subgate/internal/dsh/host"
)

// Version is a version of DSH that a test can run on.
type Version string

const (
	// Whole is the last version that can be installed whole. All of it is real.
	Whole Version = host.TestedVersion
	// Core is the version of which only the core packages can be installed. The folder standin supplies the rest,
	// and standin/resolve.js says where each package comes from. It has only the base profile.
	Core Version = host.TestedCoreVersion
)

// chosen finds a version, and any shapes after it, in the name of a test.
var chosen = regexp.MustCompile(`/DSH_([0-9][0-9a-z.-]*)((?:\+[a-z-]+)*)`)

// On runs a test as a parallel subtest, in which every DSH has a version, and the later shapes that are named.
// A shape is a plugin in the folder shapes that changes one thing in [Core] to what a later version of DSH would show subgate.
func On(t *testing.T, version Version, test func(*testing.T), shapes ...string) {
	t.Helper()
	t.Run(strings.Join(append([]string{"DSH_" + string(version)}, shapes...), "+"), func(t *testing.T) {
		t.Parallel()
		test(t)
	})
}

// EachVersion runs a test on [Whole] and on [Core], as [On] does.
func EachVersion(t *testing.T, test func(*testing.T)) {
	t.Helper()
	On(t, Whole, test)
	On(t, Core, test)
}

// choiceOf returns what [On] has put in a test's name.
func choiceOf(t TB) (version Version, shapes []string) {
	if test, isTest := t.(testing.TB); isTest {
		if match := chosen.FindStringSubmatch(test.Name()); match != nil {
			return Version(match[1]), strings.Split(match[2], "+")[1:]
		}
	}
	return Whole, nil
}

// NodeFlags returns the flags with which Node runs the installed DSH as this one's version.
func (d *DSH) NodeFlags() []string {
	if d.Options.Version != Core {
		return nil
	}
	core := filepath.Join(filepath.Dir(Dir()), "dsh-core-"+string(Core))
	hooks := url.URL{Scheme: "file", Path: filepath.Join(d.modules, "standin/resolve.js"), RawQuery: url.Values{"core": {core}}.Encode()}
	return []string{"--import=" + hooks.String()}
}

package dshtest

import (
	"fmt"
	"net/url"
	"path"
	"path/filepath"
	"regexp"
	"slices"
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

const (
	shapesPlugin = "dshtest-shapes"
	// shapesService is what subgate's row waits for, so that it never sees the old shapes.
	shapesService = "dshtestShapes"
)

// chosen finds a version, and any shapes after it, in the name of a test.
var chosen = regexp.MustCompile(`/DSH_([0-9][0-9a-z.-]*)((?:\+[a-z-]+)*)`)

// On runs a test as a parallel subtest, in which every DSH has a version, and the later shapes that are named.
// A shape is a plugin in the folder shapes that changes one thing to what a later version of DSH would show subgate.
func On(t *testing.T, version Version, test func(*testing.T), shapes ...string) {
	t.Helper()
	t.Run(subtestName(version, shapes), func(t *testing.T) {
		t.Parallel()
		test(t)
	})
}

func subtestName(version Version, shapes []string) string {
	return strings.Join(append([]string{"DSH_" + string(version)}, shapes...), "+")
}

// EachVersion runs a test on [Whole] and on [Core], as [On] does.
func EachVersion(t *testing.T, test func(*testing.T)) {
	t.Helper()
	On(t, Whole, test)
	On(t, Core, test)
}

// Later runs a test on [Whole] with the named shapes, or with all if none is named. New tests use [On].
func Later(t *testing.T, test func(*testing.T), shapes ...string) {
	t.Helper()
	if len(shapes) == 0 {
		shapes = strings.Fields(`host-prompts image-pricing inherited-count job-events message-roles page-inputs
			parentless-forks session-events stored-sessions tool-batches tool-roots working-directory`)
	}
	t.Run(subtestName(Whole, shapes), test)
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

// HasShape reports whether this DSH has a later shape.
func (d *DSH) HasShape(name string) bool { return slices.Contains(d.Options.Shapes, name) }

// NodeFlags returns the flags with which Node runs the installed DSH as this one's version.
func (d *DSH) NodeFlags() []string {
	if d.Options.Version != Core {
		return nil
	}
	core := filepath.Join(filepath.Dir(Dir()), "dsh-core-"+string(Core))
	hooks := url.URL{Scheme: "file", Path: filepath.Join(d.modules, "standin/resolve.js"), RawQuery: url.Values{"core": {core}}.Encode()}
	return []string{"--import=" + hooks.String()}
}

// writeShapes copies shapes into the profile, and returns the source of a plugin that mounts them.
func (d *DSH) writeShapes(shapes []string) string {
	d.t.Helper()
	folder := path.Join("profiles", d.Options.Profile, "dshtest")
	write := func(name string) string {
		source, err := modules.ReadFile(name)
		d.check(err)
		return d.WriteFile(path.Join(folder, name), string(source))
	}
	d.WriteFile(path.Join(folder, "package.json"), `{"type": "module"}`)
	var imports, names string
	for i, shape := range shapes {
		imports += fmt.Sprintf("import * as shape%d from %q\n", i, write("shapes/"+shape+".js"))
		names += fmt.Sprintf("shape%d, ", i)
	}
	return fmt.Sprintf("%simport { mountShapes } from %q\nexport const apply = mountShapes([%s], %q)\n", imports, write("shaping.js"), names, shapesService)
}

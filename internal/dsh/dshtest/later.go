package dshtest

import (
	"embed"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// Only one version of DSH can be installed, so the later ones are stood in for. Each file in
// shapes is a plugin that changes one thing in the real DSH to what a later version shows subgate.
//
//go:embed shapes/*.js shaping.js
var shapeFiles embed.FS

const (
	shapesPlugin = "dshtest-shapes"
	// shapesService is what subgate's row waits for, so that it never sees the old shapes.
	shapesService = "dshtestShapes"
	// laterName starts the name of a subtest that [Later] runs. The shapes follow it.
	laterName = "laterDSH"
)

var laterSubtest = regexp.MustCompile(`/` + laterName + `((?:_[a-z0-9-]+)*)`)

// Later runs a test again, as a subtest, in which every DSH has the named shapes.
// With none named, it has them all.
func Later(t *testing.T, test func(*testing.T), shapes ...string) {
	t.Helper()
	t.Run(strings.Join(append([]string{laterName}, shapes...), "_"), test)
}

// EachVersion runs a test on DSH as it is, and then as [Later] does.
func EachVersion(t *testing.T, test func(*testing.T), shapes ...string) {
	t.Helper()
	t.Run("installedDSH", test)
	Later(t, test, shapes...)
}

// HasShape reports whether this DSH has a later shape.
func (d *DSH) HasShape(name string) bool { return slices.Contains(d.Options.Shapes, name) }

// shapesOfTest returns the shapes that [Later] put in a test's name.
func shapesOfTest(t TB) (shapes []string) {
	test, isTest := t.(testing.TB)
	if !isTest {
		return nil
	}
	match := laterSubtest.FindStringSubmatch(test.Name())
	if match == nil {
		return nil
	}
	if match[1] != "" {
		return strings.Split(match[1], "_")[1:]
	}
	files, _ := fs.Glob(shapeFiles, "shapes/*.js")
	for _, file := range files {
		shapes = append(shapes, strings.TrimSuffix(path.Base(file), ".js"))
	}
	return shapes
}

// writeShapes copies shapes into the profile, and returns the source of a plugin that mounts them.
func (d *DSH) writeShapes(shapes []string) string {
	d.t.Helper()
	folder := path.Join("profiles", d.Options.Profile, "dshtest")
	write := func(name string) string {
		source, err := shapeFiles.ReadFile(name)
		d.check(err)
		return d.WriteFile(path.Join(folder, name), string(source))
	}
	d.WriteFile(path.Join(folder, "package.json"), `{"type": "module"}`)
	var imports, modules string
	for i, shape := range shapes {
		imports += fmt.Sprintf("import * as shape%d from %q\n", i, write("shapes/"+shape+".js"))
		modules += fmt.Sprintf("shape%d, ", i)
	}
	return fmt.Sprintf("%simport { mountShapes } from %q\nexport const apply = mountShapes([%s], %q)\n", imports, write("shaping.js"), modules, shapesService)
}

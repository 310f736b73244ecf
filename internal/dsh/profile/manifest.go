package profile

import (
	"fmt"
	"os"
	"slices"

	"github.com/tailscale/hujson"
)

const bundlesPointer = "/dsh/profile/bundles"

// manifest is a package.json whose white space is preserved.
type manifest struct {
	root hujson.Value
}

func readManifest(path string) (*manifest, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return parseManifest(path, data)
}

func parseManifest(path string, data []byte) (*manifest, error) {
	root, err := hujson.Parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return &manifest{root}, nil
}

// at returns the part of the manifest at a JSON pointer if it is a T, and otherwise nil.
func at[T hujson.ValueTrimmed](m *manifest, pointer string) (part T) {
	if found := m.root.Find(pointer); found != nil {
		part, _ = found.Value.(T)
	}
	return part
}

func textOf(value hujson.Value) string {
	literal, _ := value.Value.(hujson.Literal)
	return literal.String()
}

func (m *manifest) text(pointer string) string { return at[hujson.Literal](m, pointer).String() }

// texts returns the strings of a list. It treats a single string as a list of one.
func (m *manifest) texts(pointer string) (items []string) {
	if list := at[*hujson.Array](m, pointer); list != nil {
		for _, element := range list.Elements {
			items = append(items, textOf(element))
		}
	} else if at[hujson.Literal](m, pointer).Kind() == '"' {
		items = []string{m.text(pointer)}
	}
	return items
}

func (m *manifest) bundles() []string {
	if at[*hujson.Array](m, bundlesPointer) == nil {
		return nil
	}
	return m.texts(bundlesPointer)
}

// addBundle lists subgate as the last bundle. It also declares a dependency on it, or pnpm would delete its link in node_modules.
func (m *manifest) addBundle() {
	if list := at[*hujson.Array](m, bundlesPointer); !slices.Contains(m.bundles(), packageName) {
		last := list.Elements[len(list.Elements)-1]
		list.Elements = append(list.Elements, hujson.Value{BeforeExtra: last.BeforeExtra, Value: hujson.String(packageName)})
	}
	addMember(at[*hujson.Object](m, ""), "dependencies", &hujson.Object{})
	addMember(at[*hujson.Object](m, "/dependencies"), packageName, hujson.String("link:./"+pluginFolder))
}

func (m *manifest) removeBundle() {
	list := at[*hujson.Array](m, bundlesPointer)
	list.Elements = slices.DeleteFunc(list.Elements, func(element hujson.Value) bool { return textOf(element) == packageName })
	if dependencies := at[*hujson.Object](m, "/dependencies"); dependencies != nil {
		dependencies.Members = slices.DeleteFunc(dependencies.Members, named(packageName))
	}
}

// addMember adds a member that object lacks, indented like the one before it.
func addMember(object *hujson.Object, name string, value hujson.ValueTrimmed) {
	if object == nil || slices.ContainsFunc(object.Members, named(name)) {
		return
	}
	member := hujson.ObjectMember{
		Name:  hujson.Value{Value: hujson.String(name)},
		Value: hujson.Value{BeforeExtra: hujson.Extra(" "), Value: value},
	}
	if n := len(object.Members); n > 0 {
		member.Name.BeforeExtra = object.Members[n-1].Name.BeforeExtra
	}
	object.Members = append(object.Members, member)
}

func named(name string) func(hujson.ObjectMember) bool {
	return func(member hujson.ObjectMember) bool { return textOf(member.Name) == name }
}

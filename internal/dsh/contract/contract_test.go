package contract_test

import (
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	_ "github.com/subgate/subgate/internal/dsh" // Declares every method.
	"github.com/subgate/subgate/internal/dsh/contract"
	"github.com/subgate/subgate/internal/dsh/plugin"
	"github.com/subgate/subgate/internal/dsh/rpc"
)

const folder = "../plugin/contract"

var update = flag.Bool("update", false, "write "+folder+" from Go's declarations")

// With `make lint-js`, which checks the plugin by these files, this shows that both sides agree.
func TestPluginsTypesAreCurrent(t *testing.T) {
	want := contract.Files(rpc.Declared())
	paths, _ := filepath.Glob(filepath.Join(folder, "*.ts"))
	for _, path := range paths {
		if source, _ := os.ReadFile(path); strings.HasPrefix(string(source), contract.Header) && want[filepath.Base(path)] == "" {
			t.Errorf("%s is of an area that has no methods; delete it", path)
		}
	}
	for name, source := range want {
		path := filepath.Join(folder, name)
		if got, _ := os.ReadFile(path); string(got) == source {
			continue
		}
		if !*update {
			t.Errorf("%s differs from what Go declares; run `go test ./internal/dsh/contract -update`", path)
		} else if err := os.WriteFile(path, []byte(source), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

// tsc finds a method that only the plugin knows, but not one that the plugin lacks.
func TestPluginUsesEveryMethod(t *testing.T) {
	var source strings.Builder
	for _, name := range plugin.Modules(plugin.Files) {
		module, err := fs.ReadFile(plugin.Files, name)
		if err != nil {
			t.Fatal(err)
		}
		source.Write(module)
	}
	seen := map[string]bool{}
	for _, method := range rpc.Declared() {
		if seen[method.Name] || strings.Count(method.Name, "/") != 1 {
			t.Errorf("%s is declared twice, or is not named area/method", method.Name)
		}
		seen[method.Name] = true
		use := "'" + method.Name + "'"
		if method.Receiver == rpc.Plugin {
			use = "handle(" + use
		}
		if !strings.Contains(source.String(), use) {
			t.Errorf("Go declares %s, but the plugin has no %s", method.Name, use)
		}
	}
}

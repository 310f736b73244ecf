// Package migrate reads what the Node packages that preceded subgate have left on a machine:
// their rows in a DSH profile, their policy files, and their systemd unit.
package migrate

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/internal/dsh/profile"
	"github.com/subgate/subgate/internal/dsh/tickets"
	"github.com/subgate/subgate/internal/jsonx"
)

const (
	packageBridge  = "dsh-tool-bridge"
	packageAdapter = "dsh-subscription-adapter"
	// packageGuard stays enabled, since its limits mean something other than ours.
	packageGuard = "dsh-schedule-guard"

	// These are the adapter's defaults.
	adapterGateway       = "http://127.0.0.1:8788"
	adapterContextWindow = 1_000_000
)

// Takeover returns the rows of the Node packages that an install must replace, along with their settings.
func Takeover(p profile.Composition) (profile.Takeover, error) {
	takeover := profile.Takeover{Keys: &profile.Mapping{}}
	if slices.Contains(p.Bundles, packageBridge) && !slices.ContainsFunc(p.Rows, func(r *profile.Row) bool { return r.ID == packageBridge }) {
		return takeover, fmt.Errorf("the profile lists the bundle %s, which can't be found; run this with dsh on PATH", packageBridge)
	}
	if bridge := findEnabled(p.Rows, packageBridge); bridge != nil {
		takeover.Rows, takeover.PreparePolicy = append(takeover.Rows, bridge), bridgeConfig{bridge.Config}.preparePolicy
		addBridgeKeys(takeover.Keys, p, bridge)
	}
	if adapter := findEnabled(p.Rows, packageAdapter); adapter != nil {
		takeover.Rows = append(takeover.Rows, adapter)
		addAdapterKeys(takeover.Keys, adapter.Config)
	}
	if len(takeover.Rows) > 0 && !takeover.Keys.Has("hands") {
		takeover.Keys.Set("hands", string(tickets.EngineHands)) // Commands keep running as the gateway's user.
	}
	if findEnabled(p.Rows, packageGuard) != nil {
		takeover.Notes = append(takeover.Notes, packageGuard+
			" is still on, and deletes reminders at its limits, where subgate would hold them. Copy its limits to the policy, and disable its row.")
	}
	return takeover, nil
}

// HasBridge reports whether dsh-tool-bridge is enabled.
func HasBridge(rows []*profile.Row) bool { return findEnabled(rows, packageBridge) != nil }

// findEnabled returns the enabled row of a package, which may be mounted by its path, or nil.
func findEnabled(rows []*profile.Row, name string) *profile.Row {
	for _, r := range rows {
		if !r.Disabled && (r.ID == name || strings.Contains(r.Name, name)) {
			return r
		}
	}
	return nil
}

func addBridgeKeys(keys *profile.Mapping, p profile.Composition, bridge *profile.Row) {
	for _, key := range bridge.Config.Keys() {
		if key != "domains" && !slices.ContainsFunc(limits, func(l limit) bool { return l.profileKey == key }) {
			keys.Set(key, profile.Get[any](bridge.Config, key))
		}
	}
	if dir := (bridgeConfig{bridge.Config}).implicitPolicyDir(); dir != "" {
		keys.Set("limitsDir", dir)
	}
	if guests := readGuests(p, bridge); len(guests.Keys()) > 0 {
		keys.Set("guests", guests)
	}
}

// readGuests returns the guests that differ from the built-in ones, from the file that the bridge kept beside its code.
func readGuests(p profile.Composition, bridge *profile.Row) *profile.Mapping {
	dirs := []string{filepath.Dir(bridge.Name), filepath.Join(p.Dir, filepath.Dir(bridge.Name))}
	for _, dir := range p.PackageFolders {
		dirs = append(dirs, filepath.Join(dir, "node_modules", packageBridge, "src"))
	}
	var scoped struct {
		Prefixes      []string `json:"sessionIdPrefixes"`
		Tools         []string `json:"allowedToolNames"`
		TelegramTools []string `json:"telegramGuestToolNames"`
	}
	for _, dir := range dirs {
		if data, err := os.ReadFile(filepath.Join(dir, "scoped-sessions.json")); err == nil && json.Unmarshal(data, &scoped, jsonx.Options) == nil {
			break
		}
	}
	guests := &profile.Mapping{}
	for _, prefix := range scoped.Prefixes {
		tools := scoped.Tools
		if prefix == "telegram-gost-" {
			tools = slices.Concat(tools, scoped.TelegramTools)
		}
		tools = slices.Compact(slices.Sorted(slices.Values(tools)))
		if builtIn := tickets.DefaultGuests()[prefix]; builtIn == nil || !slices.Equal(tools, slices.Sorted(slices.Values(builtIn))) {
			var list []any
			for _, tool := range tools {
				list = append(list, tool)
			}
			guests.Set(prefix, list)
		}
	}
	return guests
}

func addAdapterKeys(keys, adapter *profile.Mapping) {
	keys.Set("gateway", cmp.Or[any](profile.Get[any](adapter, "baseURL"), adapterGateway))
	if path := profile.Get[any](adapter, "ingressKeyFile"); path != nil {
		keys.Set("keyFile", path)
	}
	// Each model could have its own context window. The smallest is safe for all of them.
	var models []any
	window := cmp.Or[any](profile.Get[any](adapter, "contextWindow"), uint64(adapterContextWindow))
	for _, item := range profile.Get[[]any](adapter, "models") {
		model, _ := item.(*profile.Mapping)
		if id := profile.Get[any](model, "id"); id != nil {
			models = append(models, id)
		}
		if shared, isNumber := window.(uint64); isNumber {
			window = min(shared, cmp.Or(profile.Get[uint64](model, "contextWindow"), shared))
		}
	}
	keys.Set("contextWindow", window)
	if models != nil {
		keys.Set("models", models)
	}
}

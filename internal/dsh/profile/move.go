package profile

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/subgate/subgate/internal/dsh/tickets"
)

// The Node packages whose place subgate takes, and what their rows meant by leaving a key out.
const (
	packageOldBridge  = "dsh-tool-bridge"
	packageOldAdapter = "dsh-subscription-adapter"
	// packageOldGuard stays, since its limits have other meanings than ours.
	packageOldGuard  = "dsh-schedule-guard"
	oldProvider      = "claude-oauth"
	oldGateway       = "http://127.0.0.1:8788"
	oldContextWindow = 1_000_000
)

// oldRows are the enabled rows of the Node packages. Either may be nil.
type oldRows struct{ bridge, adapter *row }

func (r rows) old() oldRows {
	return oldRows{r.enabled(packageOldBridge), r.enabled(packageOldAdapter)}
}

// enabled finds the row of a package, which may be mounted by its path.
func (r rows) enabled(name string) *row {
	return r.find(func(r *row) bool { return !r.disabled && (r.id == name || strings.Contains(r.name, name)) })
}

func (o oldRows) all() []*row {
	return slices.DeleteFunc([]*row{o.bridge, o.adapter}, func(r *row) bool { return r == nil })
}

// oldSettings returns what the rows say, as keys of subgate's row.
func (p *profile) oldSettings(o oldRows) *mapping {
	settings := &mapping{}
	if o.bridge != nil {
		for _, f := range o.bridge.config.all() {
			isLimit := slices.ContainsFunc(oldLimits, func(limit oldLimit) bool { return limit.profileKey == f.key })
			if !isLimit && f.key != "domains" {
				settings.set(f.key, f.value)
			}
		}
		if dir := oldPolicyFolder(o.bridge.config); dir != "" {
			settings.set("limitsDir", dir)
		}
		if guests := p.oldGuests(o.bridge); len(guests.all()) > 0 {
			settings.set("guests", guests)
		}
	}
	if o.adapter != nil {
		addAdapterSettings(settings, o.adapter.config)
	}
	return settings
}

// oldGuests returns the guests that differ from the default ones in the file that the old bridge kept beside its code.
func (p *profile) oldGuests(bridge *row) *mapping {
	const file = "scoped-sessions.json"
	paths := []string{filepath.Join(filepath.Dir(bridge.name), file), p.path(filepath.Dir(bridge.name), file)}
	for _, dir := range p.packageFolders() {
		paths = append(paths, filepath.Join(dir, "node_modules", packageOldBridge, "src", file))
	}
	guests := &mapping{}
	for _, path := range paths {
		scoped, err := readManifest(path)
		if err != nil {
			continue
		}
		for _, prefix := range scoped.texts("/sessionIdPrefixes") {
			tools := scoped.texts("/allowedToolNames")
			if prefix == "telegram-gost-" {
				tools = append(tools, scoped.texts("/telegramGuestToolNames")...)
			}
			tools = slices.Compact(slices.Sorted(slices.Values(tools)))
			if usual := tickets.DefaultGuests()[prefix]; usual == nil || !slices.Equal(tools, slices.Sorted(slices.Values(usual))) {
				guests.set(prefix, listOf(tools))
			}
		}
		break
	}
	return guests
}

func addAdapterSettings(settings, old *mapping) {
	settings.set("gateway", cmp.Or[any](get[any](old, "baseURL"), oldGateway))
	if path := get[any](old, "ingressKeyFile"); path != nil {
		settings.set("keyFile", path)
	}
	// Each model could have a window of its own. The least is safe for them all.
	var models []any
	window := cmp.Or[any](get[any](old, "contextWindow"), uint64(oldContextWindow))
	for _, item := range get[[]any](old, "models") {
		model, _ := item.(*mapping)
		if id := get[any](model, "id"); id != nil {
			models = append(models, id)
		}
		if shared, isNumber := window.(uint64); isNumber {
			window = min(shared, cmp.Or(get[uint64](model, "contextWindow"), shared))
		}
	}
	settings.set("contextWindow", window)
	if models != nil {
		settings.set("models", models)
	}
}

// disable adds an entry that turns each of the rows off.
func (p *profile) disable(old oldRows) error {
	for _, r := range old.all() {
		if r.id == "" || r.insertedBy == p.homePatch {
			return fmt.Errorf("this profile can't disable the %s row in %s: give the row an id, in %s", r.name, r.insertedBy.path, p.patch.path)
		}
		if err := p.addEntry("subgate takes this plugin's place.", mappingOf("id", r.id, "disabled", true)); err != nil {
			return err
		}
	}
	return nil
}

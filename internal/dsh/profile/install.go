package profile

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/subgate/subgate/internal/dsh/config"
	"github.com/subgate/subgate/internal/dsh/policy"
	"github.com/subgate/subgate/internal/dsh/tickets"
	"github.com/subgate/subgate/internal/peer"
)

// pnpmSettings is what DSH gives a new profile for `dsh plugin` to work in it.
const pnpmSettings = "packages: [.]\nnodeLinker: hoisted\nautoInstallPeers: false\n"

// Options says what to install. Gateway, GatewayUser and Hands set the profile key of
// that name; an empty one leaves it as it is.
type Options struct {
	// Binary is the absolute path of the subgate that the plugin starts.
	Binary string

	Gateway, GatewayUser, Hands string
}

// Install mounts the plugin in a profile, or upgrades it, and tells out what it did.
// It writes nothing until it has found every change possible and the config valid.
func Install(home, name string, options Options, out io.Writer) error {
	p, err := open(home, name)
	if err != nil {
		return err
	}
	if err := p.checkFolder(); err != nil {
		return err
	}
	isFirst := !slices.Contains(p.manifest.bundles(), packageName)
	p.manifest.addBundle()
	own, err := p.bundlePatch()
	if err != nil {
		return err
	}
	before, err := p.rows(own)
	if err != nil {
		return err
	}
	if err := p.editPatch(before, options, isFirst); err != nil {
		return err
	}
	after, err := p.rows(own)
	if err != nil {
		return err
	}
	settings, expressions, err := p.config(after.byID(rowSubgate))
	if err != nil {
		return err
	}
	if err := p.save(own, options.Binary); err != nil {
		return err
	}

	fmt.Fprintf(out, "Installed subgate in DSH profile %s. Its settings are in %s.\n", name, after.byID(rowSubgate).configuredBy.path)
	if old := before.oldBridge(); old != nil {
		fmt.Fprintf(out, "Disabled the row %s and took its keys. Remove the old provider adapter's row yourself.\n", old.id)
	}
	if len(settings.Unknown) > 0 {
		fmt.Fprintf(out, "These keys have no effect: %s.\n", strings.Join(settings.Unknown, ", "))
	}
	if provider, source := p.defaultProvider(after); provider != config.Provider {
		fmt.Fprintf(out, "New sessions still start on provider %s, as %s says. Pick a subgate model in DSH.\n", provider, source)
	}
	if err := writePolicy(settings, expressions, out); err != nil {
		return err
	}
	fmt.Fprintf(out, "%s\nStart DSH, or restart it: dsh --profile %s\n", describeHands(settings, expressions), name)
	return nil
}

func (p *profile) editPatch(before rows, options Options, isFirst bool) error {
	changes := &mapping{}
	for _, flag := range mappingOf("gateway", options.Gateway, "gatewayUser", options.GatewayUser, "hands", options.Hands).all() {
		if flag.value != "" {
			changes.set(flag.key, flag.value)
		}
	}
	current, old := before.byID(rowSubgate), before.oldBridge()
	if current.configuredBy == p.homePatch {
		if len(changes.all()) > 0 {
			return fmt.Errorf("%s sets the subgate row's config for every profile; change it there", p.homePatch.path)
		}
	} else if err := p.configure(current.config, changes, old); err != nil {
		return err
	}

	if old != nil {
		if old.id == "" || old.insertedBy == p.homePatch {
			return fmt.Errorf("this profile can't disable the %s row in %s: give the row an id, in %s", packageOld, old.insertedBy.path, p.patch.path)
		}
		if err := p.addEntry("subgate takes this plugin's place.", mappingOf("id", old.id, "disabled", true)); err != nil {
			return err
		}
	}
	// The bundle's default model loses to one in the profile. After the first install, that is its owner's choice.
	if provider, source := p.defaultProvider(before); isFirst && provider != config.Provider && source == p.patch.path {
		model := mappingOf("provider", config.Provider, "model", config.DefaultModel)
		return p.addEntry("New sessions start on subgate.", mappingOf("id", rowDefaultModel, "config", model))
	}
	return nil
}

// configure applies changes to the subgate row's config in the profile's patch, and sees that it names its hands.
func (p *profile) configure(current, changes *mapping, old *row) error {
	hands := tickets.PlatformHands
	if old != nil {
		hands = tickets.EngineHands
		for _, inherited := range old.config.all() {
			if current.find(inherited.key) == nil && changes.find(inherited.key) == nil {
				changes.set(inherited.key, inherited.value)
			}
		}
	}
	if current.find("hands") == nil && changes.find("hands") == nil {
		changes.set("hands", string(hands))
	}
	changes.fields = slices.DeleteFunc(changes.fields, func(f field) bool { return equal(f.value, get[any](current, f.key)) })
	if len(changes.fields) == 0 {
		return nil
	}

	// An entry that is still as we wrote it is written anew, so that a removal knows it.
	if added := p.record.Added[rowSubgate]; current == nil || added != "" && p.patch.drop(added) {
		whole := current.clone()
		for _, change := range changes.fields {
			whole.set(change.key, change.value)
		}
		return p.addEntry("subgate's settings. An upgrade keeps your edits.", mappingOf("id", rowSubgate, "config", whole))
	}
	i := slices.IndexFunc(p.patch.entries, func(entry *mapping) bool { return get[*mapping](entry, "config") == current })
	if i < 0 {
		return fmt.Errorf("the subgate row's config comes from another bundle; set it in %s", p.patch.path)
	}
	for _, change := range changes.fields {
		if err := p.patch.setConfig(i, change.key, change.value); err != nil {
			return err
		}
	}
	return nil
}

func (p *profile) addEntry(comment string, entry *mapping) (err error) {
	p.record.Added[get[string](entry, "id")], err = p.patch.add(comment, entry)
	return err
}

// save writes the manifest last, so that DSH never finds half a bundle.
func (p *profile) save(own *patch, binary string) error {
	if err := p.writeBundle(own, binary); err != nil {
		return err
	}
	if _, err := os.Stat(p.path("pnpm-workspace.yaml")); err != nil && p.isNew {
		if err := write(p.path("pnpm-workspace.yaml"), []byte(pnpmSettings)); err != nil {
			return err
		}
	}
	if err := write(p.patch.path, p.patch.contents()); err != nil {
		return err
	}
	return write(p.path(manifestFile), p.manifest.root.Pack())
}

func writePolicy(settings *config.Config, expressions []string, out io.Writer) error {
	if !filepath.IsAbs(settings.LimitsDir) || slices.Contains(expressions, "limitsDir") || slices.Contains(expressions, "limitsAgent") {
		fmt.Fprintln(out, "Wrote no policy, since only DSH can tell where limitsDir is. With no policy file, the strict limits apply.")
		return nil
	}
	path, created, err := policy.WriteDefault(settings.LimitsDir, settings.LimitsAgent)
	if err != nil {
		return fmt.Errorf("write the default policy, without which the strict limits apply: %w", err)
	}
	if created {
		fmt.Fprintf(out, "Wrote the default limits on wake-ups and goals to %s.\n", path)
	}
	return nil
}

func describeHands(settings *config.Config, expressions []string) string {
	if slices.Contains(expressions, "hands") {
		return "hands is an expression: with platform the agent's commands run as DSH's OS user, and with engine as the gateway's."
	}
	if settings.Hands == tickets.PlatformHands {
		return fmt.Sprintf("hands: platform. The agent's commands run as DSH's OS user, %s, under DSH's sandbox and approvals.", peer.User(os.Getuid()))
	}
	user, _ := peer.ParseUser(settings.GatewayUser)
	name := user.String()
	if slices.Contains(expressions, "gatewayUser") {
		name = "which gatewayUser names"
	}
	return fmt.Sprintf("hands: engine. The agent's commands run as the gateway's OS user, %s, outside DSH's sandbox and with no approvals.", name)
}

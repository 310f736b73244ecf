package profile

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/config"
	"github.com/subgate/subgate/internal/dsh/tickets"
	"github.com/subgate/subgate/internal/peer"
)

// pnpmSettings is what DSH gives a new profile for `dsh plugin` to work in it.
const pnpmSettings = "packages: [.]\nnodeLinker: hoisted\nautoInstallPeers: false\n"

// Options says what to install. Each string except Binary sets the profile key of the same name, unless it is empty.
type Options struct {
	// Binary is the absolute path of the subgate that the plugin starts.
	Binary string

	Gateway, GatewayUser, GuestGateway, GuestGatewayUser string
	Hands, AlertCommand, LimitsDir, LimitsAgent          string

	// OwnGateway, unless nil, is asked for the caller's gateway if nothing else names one. It returns empty strings if it doesn't
	// know.
	OwnGateway func() (url, user string)
	// Takeover, unless nil, finds the plugins that subgate replaces in the profile.
	Takeover func(Composition) (Takeover, error)
}

func (o Options) keys() *Mapping {
	keys := mappingOf(
		"gateway", o.Gateway, "gatewayUser", o.GatewayUser, "guestGateway", o.GuestGateway, "guestGatewayUser", o.GuestGatewayUser,
		"hands", o.Hands, "alertCommand", o.AlertCommand, "limitsDir", o.LimitsDir, "limitsAgent", o.LimitsAgent,
	)
	keys.fields = slices.DeleteFunc(keys.fields, func(f field) bool { return f.value == "" })
	return keys
}

// Install mounts the plugin in a profile, or upgrades it, and reports its steps to out. It writes nothing until it has checked
// that every edit is possible and that the resulting config is valid.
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
	var takeover Takeover
	if options.Takeover != nil {
		if takeover, err = options.Takeover(Composition{p.dir, p.manifest.bundles(), p.packageFolders(), before}); err != nil {
			return err
		}
	}
	if err := p.editPatch(before, options, takeover, isFirst); err != nil {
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
	// The policy goes first, so that a replaced plugin stays in charge if its limits can't be kept.
	var aboutPolicy strings.Builder
	preparePolicy := takeover.PreparePolicy
	if preparePolicy == nil {
		preparePolicy = Policy.WriteDefault
	}
	if err = preparePolicy(policyOf(settings, expressions), &aboutPolicy); err == nil {
		err = p.save(own, options.Binary)
	}
	if err != nil {
		return err
	}

	fmt.Fprintf(out, "Installed subgate in DSH profile %s. Its settings are in %s.\n", name, after.byID(rowSubgate).configuredBy.path)
	for _, replaced := range takeover.Rows {
		fmt.Fprintf(out, "Disabled the row %s and took its settings.\n", replaced.ID)
	}
	for _, note := range slices.Concat(takeover.Notes, p.ignoredEntries()) {
		fmt.Fprintln(out, note)
	}
	if len(settings.Unknown) > 0 {
		fmt.Fprintf(out, "These keys have no effect: %s.\n", strings.Join(settings.Unknown, ", "))
	}
	if provider, source := p.defaultProvider(after); !isOurs(provider) {
		fmt.Fprintf(out, "New sessions still start on provider %s, as %s says. Pick a subgate model in DSH.\n", provider, source)
	}
	if !after.canSchedule() {
		fmt.Fprintln(out, "This profile has no reminders, since this version of DSH has them only in its web app.")
	}
	fmt.Fprintf(out, "%s%s\nStart DSH, or restart it: dsh --profile %s\n", &aboutPolicy, describeHands(settings, expressions), name)
	return nil
}

// isOurs reports whether the plugin serves a provider. It also answers to the name in the Node packages' sessions.
func isOurs(provider string) bool { return provider == config.Provider || provider == "claude-oauth" }

func (p *profile) editPatch(before rows, options Options, takeover Takeover, isFirst bool) error {
	current := before.byID(rowSubgate)
	if current.configuredBy != p.homePatch {
		if err := p.configure(current.Config, wantedKeys(current.Config, options, takeover.Keys)); err != nil {
			return err
		}
	} else if len(options.keys().all()) > 0 || len(takeover.Rows) > 0 {
		return fmt.Errorf("%s sets the subgate row's config for every profile; change it there, or move it to %s", p.homePatch.path, p.patch.path)
	}
	if err := p.disable(takeover.Rows); err != nil {
		return err
	}
	// A default model in the profile overrides the bundle's. We replace it only at the first install, since after that it is the
	// owner's choice.
	if provider, source := p.defaultProvider(before); isFirst && !isOurs(provider) && source == p.patch.path {
		return p.addEntry("New sessions start on subgate.", mappingOf("id", rowDefaultModel, "config", defaultModel()))
	}
	return nil
}

// wantedKeys returns the keys that options set, and those that the row lacks and should have.
func wantedKeys(current *Mapping, options Options, inheritedKeys *Mapping) *Mapping {
	wanted := options.keys()
	lacks := func(key string) bool { return current.find(key) == nil && wanted.find(key) == nil }
	for _, inherited := range inheritedKeys.all() {
		if guests, isMapping := inherited.value.(*Mapping); isMapping && inherited.key == "guests" {
			// The two lists are merged, since a prefix that was left out would become the owner's.
			wanted.Set(inherited.key, Get[*Mapping](current, inherited.key).withMissing(guests))
		} else if lacks(inherited.key) {
			wanted.Set(inherited.key, inherited.value)
		}
	}
	if lacks("gateway") && lacks("gatewayUser") && options.OwnGateway != nil {
		url, user := options.OwnGateway()
		if url != "" && url != agentstream.DefaultURL {
			wanted.Set("gateway", url)
		}
		if user != "" && user != peer.User(os.Geteuid()).String() {
			wanted.Set("gatewayUser", user)
		}
	}
	if lacks("hands") {
		wanted.Set("hands", string(tickets.PlatformHands))
	}
	return wanted
}

// configure applies changes to the subgate row's config in the profile's patch.
func (p *profile) configure(current, changes *Mapping) error {
	changes.fields = slices.DeleteFunc(changes.fields, func(f field) bool { return equal(f.value, Get[any](current, f.key)) })
	if len(changes.fields) == 0 {
		return nil
	}

	// An entry that nobody has edited is rewritten whole, so that a removal still recognises it.
	if added := p.record.Added[rowSubgate]; current == nil || added != "" && p.patch.drop(added) {
		whole := current.clone()
		for _, change := range changes.fields {
			whole.Set(change.key, change.value)
		}
		return p.addEntry("subgate's settings. An upgrade keeps your edits.", mappingOf("id", rowSubgate, "config", whole))
	}
	i := slices.IndexFunc(p.patch.entries, func(entry *Mapping) bool { return Get[*Mapping](entry, "config") == current })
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

func (p *profile) addEntry(comment string, entry *Mapping) (err error) {
	p.record.Added[Get[string](entry, "id")], err = p.patch.add(comment, entry)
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

package profile

import (
	"fmt"
	"io"
)

// Composition is a profile as DSH would load it before an install.
type Composition struct {
	// Dir is the profile's folder.
	Dir string
	// Bundles names the bundles that its manifest lists.
	Bundles []string
	// PackageFolders are the folders in whose node_modules DSH looks for packages.
	PackageFolders []string
	// Rows are its plugins, including the disabled ones.
	Rows []*Row
}

// Takeover describes other plugins that an install replaces. The zero value replaces none.
type Takeover struct {
	// Rows are disabled by the install, and enabled again by a removal.
	Rows []*Row
	// Keys are added to subgate's row, unless it has them already.
	Keys *Mapping
	// Notes are printed after the install.
	Notes []string
	// PreparePolicy, if set, is called instead of [Policy.WriteDefault]. If it fails, the profile stays unchanged.
	PreparePolicy func(Policy, io.Writer) error
}

// disable adds an entry that turns off each of the rows.
func (p *profile) disable(replaced []*Row) error {
	for _, r := range replaced {
		if r.ID == "" || r.insertedBy == p.homePatch {
			return fmt.Errorf("this profile can't disable the %s row in %s: give the row an id, in %s", r.Name, r.insertedBy.path, p.patch.path)
		}
		if err := p.addEntry("subgate takes this plugin's place.", mappingOf("id", r.ID, "disabled", true)); err != nil {
			return err
		}
	}
	return nil
}

// Package packaging holds what the Debian package is made of. The binary carries
// the same unit, for a machine that has no package.
package packaging

import (
	_ "embed"
	"strings"
)

// Program is where the package puts subgate.
const Program = "/usr/bin/subgate"

//go:embed gateway@.service
var unit string

// Unit returns the text of gateway@.service for the subgate at program.
func Unit(program string) string {
	return strings.Replace(unit, "ExecStart="+Program, "ExecStart="+program, 1)
}

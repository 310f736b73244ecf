// Package packaging holds what the Debian package is made of. The binary carries
// the same units, for a machine that has no package.
package packaging

import (
	"embed"
	"strings"
)

// Program is where the package puts subgate.
const Program = "/usr/bin/subgate"

//go:embed *.service
var units embed.FS

// Units returns the text of each unit by its file's name, for the subgate at program.
func Units(program string) map[string]string {
	texts := map[string]string{}
	files, _ := units.ReadDir(".") // Embedded files can always be read.
	for _, file := range files {
		text, _ := units.ReadFile(file.Name())
		texts[file.Name()] = strings.ReplaceAll(string(text), "="+Program+" ", "="+program+" ")
	}
	return texts
}

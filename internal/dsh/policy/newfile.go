package policy

import (
	"fmt"
	"os"
	"strings"

	"github.com/google/renameio/v2"
)

const preamble = `# How often this agent may wake itself and create goals. An edit takes effect at once;
# check it with: subgate policy explain
# A key set here wins over shared.yml in this folder. Remove the key to let that file decide.
`

// WriteDefault writes a commented policy with the default values, unless dir already
// has a file that applies to the agent. It returns the path of the file that has the last word.
func WriteDefault(dir, agent string) (path string, created bool, err error) {
	if files := readFiles(dir, agent); len(files) > 0 {
		return files[len(files)-1].Path, false, nil
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", false, err
	}
	path = ownPath(dir, agent)
	if err := renameio.WriteFile(path, []byte(defaultText()), 0o644); err != nil {
		return "", false, err
	}
	return path, true, nil
}

func defaultText() string {
	var text strings.Builder
	text.WriteString(preamble)
	for _, heading := range []string{headingLimits, headingRules} {
		fmt.Fprintf(&text, "\n%s:\n", heading)
		for _, k := range keys {
			if k.heading != heading {
				continue
			}
			line := k.name + ": " + k.in(Default())
			if k.example != "" {
				line = "# " + k.name + ": " + k.example
			}
			fmt.Fprintf(&text, "  # %s\n  %s\n", k.meaning, line)
		}
	}
	return text.String()
}

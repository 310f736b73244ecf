package policy

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/subgate/subgate/internal/fileio"
)

const preamble = `# How often this agent may wake itself and create goals. An edit takes effect at once;
# check it with: subgate policy explain
# Each key is shown with its default. To set one, remove its "#". It then wins over shared.yml in this folder.
`

// firstPreambleEnd marks a file from a release that set every key to its default, and so hid shared.yml.
const firstPreambleEnd = "# A key set here wins over shared.yml in this folder. Remove the key to let that file decide."

// WriteDefault writes a commented policy that sets nothing, unless dir already has a file that applies to the agent.
// In a file that an earlier release generated, it comments out the keys that still have their defaults.
// It returns the path of the file that takes precedence.
func WriteDefault(dir, agent string) (path string, created bool, err error) {
	files := readFiles(dir, agent)
	if len(files) == 0 {
		path = ownPath(dir, agent)
		return path, true, writeFile(dir, file{Path: path, Text: defaultText()})
	}
	last := files[len(files)-1]
	if last.Own && strings.Contains(last.Text, firstPreambleEnd) {
		last.Text = withoutGeneratedDefaults(last.Text)
		err = writeFile(dir, last)
	}
	return last.Path, false, err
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
			value := k.example
			if value == "" {
				value = k.in(Default())
			}
			fmt.Fprintf(&text, "  # %s\n  # %s: %s\n", k.meaning, k.name, value)
		}
	}
	return text.String()
}

func withoutGeneratedDefaults(text string) string {
	lines := strings.Split(strings.TrimSpace(preamble), "\n")
	text = strings.Replace(text, firstPreambleEnd, lines[len(lines)-1], 1)
	for _, k := range keys {
		generated := regexp.MustCompile(`(?m)^  (` + regexp.QuoteMeta(k.name+": "+k.in(Default())) + `\r?)$`)
		text = generated.ReplaceAllString(text, "  # $1")
	}
	return text
}

// Check reports whether a key exists and may have a value. The error is the one that a file with that line would give.
func Check(name, value string) error {
	_, _, err := withValue(Default(), name, value)
	return err
}

// IsKey reports whether a name is that of a policy key, in any letter case.
func IsKey(name string) bool {
	_, err := findKey(name)
	return err == nil
}

func withValue(p Policy, name, value string) (Policy, key, error) {
	k, err := findKey(name)
	if err != nil {
		return p, k, fmt.Errorf("%.100q: %w", name, err)
	}
	// A list may be typed as it is in a file.
	if err := k.field(&p).Set(strings.Trim(value, "[] ")); err != nil {
		return p, k, fmt.Errorf("%s: %.100q %w", k.name, value, err)
	}
	return p, k, nil
}

// Set gives a key a value in the agent's own file, and keeps the file's other lines. It changes nothing unless
// the policy is then valid, and differs only in that key.
func Set(dir, agent, name, value string) (path string, err error) {
	files := readFiles(dir, agent)
	if !slices.ContainsFunc(files, func(f file) bool { return f.Own }) {
		files = append(files, file{Path: ownPath(dir, agent), Own: true, Text: defaultText()})
	}
	before, err := merge(dir, agent, files)
	if err != nil {
		return "", err
	}
	want, k, err := withValue(before.Policy, name, value)
	if err != nil {
		return "", err
	}
	files = slices.Clone(files)
	own := &files[len(files)-1]
	own.Text = withLine(*own, k, k.name+": "+k.in(want))
	after, err := merge(dir, agent, files)
	if err != nil || slices.ContainsFunc(keys, func(k key) bool { return k.in(after.Policy) != k.in(want) }) {
		return "", fmt.Errorf("%s is laid out in a way that can't be changed safely; set %s there with an editor", own.Path, k.name)
	}
	return own.Path, writeFile(dir, *own)
}

// withLine returns a file's text with a key's line in place of the one that sets it, or else of the comment that shows it.
func withLine(f file, k key, line string) string {
	lines := strings.Split(strings.TrimRight(strings.ReplaceAll(f.Text, "\r\n", "\n"), "\n"), "\n")
	at := slices.IndexFunc(lines, func(l string) bool { return strings.HasPrefix(strings.TrimSpace(l), "# "+k.name+":") })
	entries, _ := parse(f.Path, f.Text) // The caller has checked the file.
	for _, e := range entries {
		if found, _ := findKey(e.name); found.name == k.name && e.Line <= len(lines) {
			at = e.Line - 1
		}
	}
	if at < 0 {
		return strings.Join(append(lines, line, ""), "\n")
	}
	end := at + 1
	for end < len(lines) && strings.HasPrefix(strings.TrimSpace(lines[end]), "- ") { // The items of a list go with their key.
		end++
	}
	indent := lines[at][:len(lines[at])-len(strings.TrimLeft(lines[at], " "))]
	return strings.Join(append(slices.Replace(lines, at, end, indent+line), ""), "\n")
}

func writeFile(dir string, f file) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	_, err := fileio.WriteIfChanged(f.Path, []byte(f.Text), 0o644)
	return err
}

// Package envfile reads and edits the files that systemd's EnvironmentFile= names.
//
// Their syntax, in systemd.exec(5), is neither the shell's nor dotenv's: quotes count
// only at the start of a value, nothing is expanded, and a comment is a whole line.
package envfile

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/subgate/subgate/internal/fileio"
)

// FormatVariable holds the version of a settings file that subgate writes.
const FormatVariable = "SUBGATE_FORMAT"

const quotedPattern = `'[^']*'|"(?:[^"\\]|\\.)*"`

var (
	// statement matches a comment, or else a name and perhaps its value: quoted parts, then a bare one.
	statement    = regexp.MustCompile(`(?s)[#;][^\n]*|(\S[^=\n]*)(?:=[ \t]*((?:(?:` + quotedPattern + `)[ \t]*)*)((?:[^\\\n]|\\.)*))?`)
	quoted       = regexp.MustCompile(`(?s)` + quotedPattern)
	bareEscape   = regexp.MustCompile(`\\\n|\\(.)`)
	doubleEscape = regexp.MustCompile("\\\\\n|\\\\([\"\\\\`$])")
	variable     = regexp.MustCompile(`^[A-Za-z_]\w*$`)
	plain        = regexp.MustCompile(`^[\w./,:@+-]*$`)
	escaper      = strings.NewReplacer(`\`, `\\`, `"`, `\"`)
)

// File is an environment file. The zero value is an empty one.
type File struct {
	// Marked is true if the file began with a byte order mark, which systemd misreads.
	Marked bool

	parts []part
}

// part is an assignment or, if it has no name, the text between two assignments.
type part struct{ text, name, value string }

// Parse reads a file. Its error names each line that systemd would skip or misread,
// and quotes none, since they may hold secrets.
func Parse(data []byte) (*File, error) {
	text, err := fileio.DecodeText(data)
	if err != nil {
		return nil, err
	}
	file := &File{Marked: text != string(data)}
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)

	var faults []error
	taken, line := 0, 1
	for _, at := range statement.FindAllStringSubmatchIndex(text, -1) {
		if at[2] < 0 {
			continue
		}
		between, whole := text[taken:at[0]], text[at[0]:at[1]]
		line += strings.Count(between, "\n")
		name, value, err := assignment(text, at)
		if err != nil {
			faults = append(faults, fmt.Errorf("line %d: %w", line, err))
		}
		file.parts = append(file.parts, part{text: between}, part{whole, name, value})
		taken, line = at[1], line+strings.Count(whole, "\n")
	}
	file.parts = append(file.parts, part{text: text[taken:]})
	return file, errors.Join(faults...)
}

// assignment reads the match of statement at the given indexes.
func assignment(text string, at []int) (name, value string, err error) {
	name = strings.TrimSpace(text[at[2]:at[3]])
	switch {
	case strings.HasPrefix(name, "export "):
		return "", "", errors.New(`systemd skips a line that starts with "export"; remove that word`)
	case at[4] < 0 || !variable.MatchString(name):
		return "", "", errors.New("it is not NAME=value; a value of several lines needs single quotes around it")
	}
	for _, piece := range quoted.FindAllString(text[at[4]:at[5]], -1) {
		inside := piece[1 : len(piece)-1]
		if piece[0] == '"' {
			inside = doubleEscape.ReplaceAllString(inside, "$1")
		}
		value += inside
	}
	bare := strings.TrimRight(text[at[6]:at[7]], " \t")
	if strings.IndexAny(bare, `'"`) == 0 {
		return "", "", fmt.Errorf("the quote in %s is never closed", name)
	}
	return name, value + bareEscape.ReplaceAllString(bare, "$1"), nil
}

// Environ returns the assignments in order, as NAME=value.
func (f *File) Environ() (environ []string) {
	for _, p := range f.parts {
		if p.name != "" {
			environ = append(environ, p.name+"="+p.value)
		}
	}
	return environ
}

// Get returns the last value given to name, in any letter case.
func (f *File) Get(name string) string {
	if p := f.last(name); p != nil {
		return p.value
	}
	return ""
}

// Set rewrites the last assignment to name, in any letter case, or adds one. All other text stays as it is.
func (f *File) Set(name, value string) {
	written := value
	if !plain.MatchString(value) {
		written = `"` + escaper.Replace(value) + `"`
	}
	updated := part{name + "=" + written, name, value}
	if p := f.last(name); p != nil {
		if p.name != name || p.value != value {
			*p = updated
		}
		return
	}
	if text := f.String(); text != "" && !strings.HasSuffix(text, "\n") {
		f.parts = append(f.parts, part{text: "\n"})
	}
	f.parts = append(f.parts, updated, part{text: "\n"})
}

// CheckFormat returns an error if the file says that it has another version than the given one.
func (f *File) CheckFormat(want string) error {
	if format := f.Get(FormatVariable); format != "" && format != want {
		return fmt.Errorf("%s must be %s, not %.20q; a later subgate may have written this file", FormatVariable, want, format)
	}
	return nil
}

func (f *File) last(name string) *part {
	for i, p := range slices.Backward(f.parts) {
		if strings.EqualFold(p.name, name) {
			return &f.parts[i]
		}
	}
	return nil
}

// String returns the file as systemd wants it: UTF-8, with no byte order mark or carriage return.
func (f *File) String() string {
	var text strings.Builder
	for _, p := range f.parts {
		text.WriteString(p.text)
	}
	return text.String()
}

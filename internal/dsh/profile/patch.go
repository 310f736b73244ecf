package profile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
)

const byteOrderMark = "\ufeff"

// patch is one of DSH's patch files: a YAML list of entries that insert or override rows.
//
// It is edited as text, so that everything else stays as its owner typed it. An edit is kept only if the new text parses to
// exactly the intended entries.
type patch struct {
	path string
	text string
	// isDSHs is true for the patch of one of DSH's own bundles.
	isDSHs bool
	// crlf is true if the file's lines ended that way when it was read.
	crlf bool
	// list is nil in a file that holds nothing but comments.
	list    *ast.SequenceNode
	entries []*Mapping
}

// readPatch treats a missing file as empty.
func readPatch(path string) (*patch, error) {
	data, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return parsePatch(path, string(data))
}

func parsePatch(path, text string) (*patch, error) {
	if !utf8.ValidString(text) {
		return nil, fmt.Errorf("%s is not UTF-8 text, which DSH needs", path)
	}
	file, err := parser.ParseBytes([]byte(strings.ReplaceAll(strings.TrimPrefix(text, byteOrderMark), "\r\n", "\n")), 0)
	if err != nil {
		return nil, fmt.Errorf("%s: %s", path, yaml.FormatError(err, false, false))
	}
	p := &patch{path: path, text: text, crlf: strings.Contains(text, "\r\n")}
	for _, document := range file.Docs {
		if document.Body == nil || document.Body.Type() == ast.DirectiveType {
			continue
		}
		list, isList := document.Body.(*ast.SequenceNode)
		if !isList || p.list != nil {
			return nil, fmt.Errorf("%s must hold one YAML list", path)
		}
		p.list = list
		for i, item := range (anchors{}).valueOf(list).([]any) {
			entry, isMapping := item.(*Mapping)
			if !isMapping {
				return nil, fmt.Errorf("%s: entry %d must be a mapping", path, i+1)
			}
			p.entries = append(p.entries, entry)
		}
	}
	return p, nil
}

// add appends an entry, and returns the text that [patch.drop] takes to remove it.
func (p *patch) add(comment string, entry *Mapping) (added string, err error) {
	want := append(slices.Clone(p.entries), entry)
	if len(p.entries) > 0 && p.list.IsFlowStyle {
		before := strings.TrimRight(p.text[:p.offset(p.list.End)], ", \t\r\n")
		added = ", " + Inline(entry)
		return added, p.change(before+added+p.text[len(before):], want)
	}

	before, indent := p.text, ""
	if len(p.entries) > 0 {
		indent = strings.Repeat(" ", p.list.Start.Position.Column-1)
	} else if p.list != nil {
		before = p.text[:p.offset(p.list.Start)] + strings.TrimLeft(p.text[p.offset(p.list.End)+1:], " \r\n")
	}
	added = indent + "# " + comment + "\n" + indent + "- " + strings.Join(blockLines(entry), "\n  "+indent) + "\n"
	if strings.TrimPrefix(before, byteOrderMark) != "" && !strings.HasSuffix(before, "\n") {
		added = "\n" + strings.TrimSuffix(added, "\n") // The file still ends as it did.
	}
	return added, p.change(before+p.withLineEnds(added), want)
}

// drop removes what [patch.add] added, and reports false if that has been edited since.
func (p *patch) drop(added string) bool {
	for _, text := range []string{p.withLineEnds(added), added} {
		before, after, found := strings.Cut(p.text, text)
		for i := range p.entries {
			if found && p.change(before+after, p.without(i)) == nil {
				return true
			}
		}
	}
	return false
}

// setConfig gives a key in the config of entry i a new scalar value.
func (p *patch) setConfig(i int, key string, value any) error {
	config := Get[*Mapping](p.entries[i], "config")
	want := slices.Clone(p.entries)
	want[i] = want[i].clone()
	want[i].Set("config", config.clone())
	Get[*Mapping](want[i], "config").Set(key, value)

	start, length, text := 0, 0, key+": "+Inline(value)
	switch old := config.find(key); {
	case old != nil && old.value == nil && old.node.Value.GetToken().Type == token.ImplicitNullType:
		start, text = p.offset(old.node.Start)+len(":"), " "+Inline(value)
	case old != nil:
		scalar := old.node.Value.GetToken()
		start, length, text = p.offset(scalar), len(strings.TrimSpace(scalar.Origin)), Inline(value)
	case config.node.IsFlowStyle:
		start, text = p.offset(config.node.Start)+len("{"), text+", "
	default:
		start = p.lineStart(p.entries[i].find("config").node.Key.GetToken().Position.Line + 1)
		text = strings.Repeat(" ", config.node.Values[0].Key.GetToken().Position.Column-1) + text + p.withLineEnds("\n")
	}
	if err := p.change(p.text[:start]+text+p.text[min(start+length, len(p.text)):], want); err != nil {
		return fmt.Errorf("%w: set %s: %s there yourself", err, key, Inline(value))
	}
	return nil
}

// commentOut turns the lines of entry i into comments.
func (p *patch) commentOut(i int) error {
	lineOf := func(i int) int { return p.lineStart(p.entries[i].node.GetToken().Position.Line) }
	start, end := lineOf(i), len(p.text)
	if i+1 < len(p.entries) {
		end = max(start, lineOf(i+1))
	}
	var commented strings.Builder
	for line := range strings.Lines(p.text[start:end]) {
		if content := strings.TrimSpace(line); content != "" && content[0] != '#' {
			commented.WriteString("# ")
		}
		commented.WriteString(line)
	}
	return p.change(p.text[:start]+commented.String()+p.text[end:], p.without(i))
}

func (p *patch) without(i int) []*Mapping { return slices.Delete(slices.Clone(p.entries), i, i+1) }

// contents returns the text to save. DSH refuses a file that holds no list.
func (p *patch) contents() []byte {
	if p.list != nil {
		return []byte(p.text)
	}
	if strings.TrimPrefix(p.text, byteOrderMark) != "" && !strings.HasSuffix(p.text, "\n") {
		return []byte(p.text + p.withLineEnds("\n[]\n"))
	}
	return []byte(p.text + p.withLineEnds("[]\n"))
}

func (p *patch) change(text string, want []*Mapping) error {
	changed, err := parsePatch(p.path, text)
	if err != nil || !slices.EqualFunc(changed.entries, want, func(a, b *Mapping) bool { return equal(a, b) }) {
		return fmt.Errorf("%s is laid out in a way that subgate can't edit safely", p.path)
	}
	p.text, p.list, p.entries = changed.text, changed.list, changed.entries
	return nil
}

// equal compares two values, ignoring the order of keys.
func equal(a, b any) bool {
	first, isMapping := a.(*Mapping)
	second, _ := b.(*Mapping)
	if !isMapping || second == nil {
		return Inline(a) == Inline(b)
	}
	return len(first.fields) == len(second.fields) &&
		!slices.ContainsFunc(first.fields, func(f field) bool { return !equal(f.value, Get[any](second, f.key)) })
}

func (p *patch) withLineEnds(text string) string {
	if p.crlf {
		return strings.ReplaceAll(text, "\n", "\r\n")
	}
	return text
}

// lineStart returns the offset of a line, counted from 1.
func (p *patch) lineStart(number int) int {
	body := strings.TrimPrefix(p.text, byteOrderMark)
	lines := strings.SplitAfterN(body, "\n", number)
	return len(p.text) - len(lines[len(lines)-1])
}

// offset returns where a token starts. The parser miscounts columns after a tag, so this looks for the token's text at the
// position nearest to the reported column.
func (p *patch) offset(t *token.Token) int {
	start := p.lineStart(t.Position.Line)
	line, _, _ := strings.Cut(p.text[start:], "\n")
	text, best, least, column := strings.TrimSpace(t.Origin), 0, len(line)+t.Position.Column, 0
	for i := range line {
		column++
		if distance := max(column-t.Position.Column, t.Position.Column-column); distance <= least && strings.HasPrefix(line[i:], text) {
			best, least = i, distance
		}
	}
	return start + best
}

package policy

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
)

// maxTokens is forty times what a full policy needs. The parser's memory grows with
// the square of the nesting, and this bounds it.
const maxTokens = 2000

// Place is a line of a policy file.
type Place struct {
	File string
	Line int
}

func (p Place) String() string { return fmt.Sprintf("%s:%d", p.File, p.Line) }

// Fault is a mistake in a policy file.
type Fault struct {
	Place
	Key string // as it was typed, or the whole line if that is not YAML
	Err error
}

func (f *Fault) Error() string { return fmt.Sprintf("%s: %.100q: %v", f.Place, f.Key, f.Err) }

func (f *Fault) Unwrap() error { return f.Err }

// entry is one "key: value" of a file, not yet checked.
type entry struct {
	Place
	name string
	text string
}

// fileParser collects the entries of one file. It works on the syntax tree, which
// knows each key's line and keeps each value as it was typed.
type fileParser struct {
	file    string
	lines   []string
	anchors map[string]ast.Node
	entries []entry
	faults  []error
}

func parse(file, text string) ([]entry, []error) {
	// Text pasted from a web page has no-break spaces.
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\u00a0", " ").Replace(text)
	p := fileParser{file: file, lines: strings.Split(text, "\n"), anchors: map[string]ast.Node{}}
	tokens := slices.DeleteFunc(lexer.Tokenize(text), func(t *token.Token) bool { return t.Type == token.CommentType })
	if len(tokens) > maxTokens {
		p.badLine(tokens[maxTokens].Position.Line, fmt.Errorf("the file is too long: a policy may have %d words and signs outside its comments", maxTokens))
		return nil, p.faults
	}
	tree, err := parser.Parse(tokens, 0, parser.AllowDuplicateMapKey())
	if syntax, ok := errors.AsType[yaml.Error](err); ok && syntax.GetToken() != nil {
		line := syntax.GetToken().Position.Line
		p.badLine(line, fmt.Errorf(`not valid YAML (%s); check for "key: value", evenly indented with spaces, here%s%s`,
			syntax.GetMessage(), p.neighbor(line, -1), p.neighbor(line, +1)))
		return nil, p.faults
	} else if err != nil {
		return nil, []error{fmt.Errorf("%s: not valid YAML: %w", file, err)}
	}
	for _, document := range tree.Docs {
		p.section(document.Body, true)
	}
	return p.entries, p.faults
}

func (p *fileParser) badLine(line int, err error) {
	line = max(1, min(line, len(p.lines)))
	p.faults = append(p.faults, &Fault{Place{p.file, line}, strings.TrimSpace(p.lines[line-1]), err})
}

// neighbor names the nearest line with content above or below the given one. For a
// missing colon or a stray space, the parser often blames the line beside it.
func (p *fileParser) neighbor(line, direction int) string {
	for line += direction; line > 0 && line <= len(p.lines); line += direction {
		if text := strings.TrimSpace(p.lines[line-1]); text != "" && text[0] != '#' {
			return fmt.Sprintf(" and in %s: %.100q", Place{filepath.Base(p.file), line}, text)
		}
	}
	return ""
}

// section reads a whole document, where headings may stand, or what is under one heading.
func (p *fileParser) section(node ast.Node, top bool) {
	switch node := p.resolve(node).(type) {
	case nil, *ast.NullNode, *ast.DirectiveNode:
	case *ast.MappingNode:
		for _, pair := range node.Values {
			name := pair.Key.GetToken()
			if top && isHeading(name.Value) {
				p.section(pair.Value, false)
				continue
			}
			place := Place{p.file, name.Position.Line}
			if text, err := p.value(pair.Value, true); err != nil {
				_, unknown := findKey(name.Value)
				p.faults = append(p.faults, &Fault{place, name.Value, cmp.Or(unknown, err)})
			} else {
				p.entries = append(p.entries, entry{place, name.Value, text})
			}
		}
	default:
		p.badLine(node.GetToken().Position.Line, errors.New(`expected "key: value", with a space after the colon`))
	}
}

// value returns a scalar as it was typed, or the scalars of a list joined by commas.
func (p *fileParser) value(node ast.Node, listAllowed bool) (string, error) {
	switch node := p.resolve(node).(type) {
	case nil, *ast.NullNode:
		return "", errors.New("has no value; give one, or remove the line")
	case *ast.LiteralNode:
		return strings.TrimSpace(node.Value.Value), nil
	case ast.ScalarNode:
		return strings.TrimSpace(node.GetToken().Value), nil
	case *ast.SequenceNode:
		if !listAllowed {
			break
		}
		items := make([]string, len(node.Values))
		for i, item := range node.Values {
			var err error
			if items[i], err = p.value(item, false); err != nil {
				return "", err
			}
		}
		return strings.Join(items, ", "), nil
	}
	return "", errors.New("must have a plain value, with nothing nested under it")
}

// resolve looks through YAML's anchors and aliases.
func (p *fileParser) resolve(node ast.Node) ast.Node {
	switch node := node.(type) {
	case *ast.AnchorNode:
		p.anchors[node.Name.String()] = node.Value
		return node.Value
	case *ast.AliasNode:
		return p.anchors[node.Value.String()]
	}
	return node
}

package ask

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode"

	"github.com/subgate/subgate/agentstream"
)

var errVoidText = errors.New("the model's stream broke off and was restarted, so the output contains text that the model took back")

// printer prints one answer as it comes.
type printer struct {
	out, notes io.Writer
	terminal   bool
	json       bool // print each event as its line, and nothing else
	err        error

	midLine bool
	// void is text that was printed and then retracted. If the model repeats it exactly, the output stays correct.
	void string
	// repeated is how much of void the model has repeated.
	repeated int
	// spoiled means that the output contains retracted text.
	spoiled bool
}

func (p *printer) print(event agentstream.Event) {
	if p.json {
		var line []byte
		if line, p.err = agentstream.AppendEvent(nil, event); p.err == nil {
			p.write(string(line))
		}
		return
	}
	switch event := event.(type) {
	case agentstream.Text:
		p.text(event.Text)
	case agentstream.Retract:
		p.void, p.repeated = event.Text+p.void[p.repeated:], 0
	case agentstream.ToolCall:
		p.abandonVoid()
		p.endLine()
		p.note("%s %s", event.Name, strings.Join(strings.Fields(event.Brief), " "))
	case agentstream.Warning:
		p.note("warning: %s", event.Message)
	}
}

func (p *printer) text(text string) {
	expected := p.void[p.repeated:]
	n := min(len(expected), len(text))
	if text[:n] != expected[:n] {
		p.abandonVoid()
		p.write(text)
		return
	}
	if p.repeated += n; p.repeated == len(p.void) {
		p.void, p.repeated = "", 0
	}
	p.write(text[n:])
}

// abandonVoid warns of retracted text that the model won't repeat, and prints the block again from its start.
func (p *printer) abandonVoid() {
	if p.void == "" {
		return
	}
	p.endLine()
	p.note("the text above was cut off; the model is starting that part again")
	p.write(p.void[:p.repeated])
	p.void, p.repeated, p.spoiled = "", 0, true
}

// finish fails if a program is reading output that holds retracted text. A person has seen the note.
func (p *printer) finish() error {
	p.abandonVoid()
	p.endLine()
	if p.err == nil && p.spoiled && !p.terminal {
		return errVoidText
	}
	return p.err
}

func (p *printer) write(text string) {
	if text == "" || p.err != nil {
		return
	}
	p.midLine = !strings.HasSuffix(text, "\n")
	if p.terminal {
		text = printable(text)
	}
	_, p.err = io.WriteString(p.out, text)
}

func (p *printer) endLine() {
	if p.midLine {
		p.write("\n")
	}
}

// endLineOnTerminal keeps a note off the answer's line, without changing what a program reads.
func (p *printer) endLineOnTerminal() {
	if p.terminal {
		p.endLine()
	}
}

func (p *printer) note(format string, args ...any) {
	p.endLineOnTerminal()
	fmt.Fprintf(p.notes, "[%s]\n", printable(strings.TrimSpace(fmt.Sprintf(format, args...))))
}

// printable drops the characters with which text could control a terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return -1
		}
		return r
	}, text)
}

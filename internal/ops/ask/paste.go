package ask

import (
	"bufio"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"
	"unicode"

	"golang.org/x/sys/unix"
)

const (
	// In bracketed paste mode, a terminal puts these marks around pasted text.
	pasteStart, pasteEnd = "\x1b[200~", "\x1b[201~"
	// burstGap is shorter than the time between two keys that a person types, and longer than any gap within a paste.
	burstGap = 15 * time.Millisecond
	// shortPaste is the longest paste that goes into the line as it is.
	shortPaste = 1000
	lineBreaks = "\r\n"
)

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// pastes gives names to pasted texts, since the line editor can hold only one short line.
type pastes struct {
	mu    sync.Mutex // guards texts
	texts []string
}

func pasteName(index int, text string) string {
	if breaks := strings.Count(strings.TrimSpace(text), "\n"); breaks > 0 {
		return fmt.Sprintf("[paste %d: %d lines]", index+1, breaks+1)
	}
	return fmt.Sprintf("[paste %d: 1 line]", index+1)
}

// editable returns text, if the editor can hold it, or else a name for it.
func (p *pastes) editable(text string) string {
	if len(text) <= shortPaste && !strings.ContainsFunc(text, unicode.IsControl) {
		return text
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.texts = append(p.texts, text)
	return pasteName(len(p.texts)-1, text)
}

// expand returns a line with each paste in the place of its name.
func (p *pastes) expand(line string) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	var pairs []string
	for index, text := range p.texts {
		pairs = append(pairs, pasteName(index, text), text)
	}
	return strings.NewReplacer(pairs...).Replace(line)
}

// keysFor returns what the editor gets for a paste that the terminal didn't mark. As in a shell, a line break at its end is Enter.
func (p *pastes) keysFor(burst string) string {
	text := strings.TrimRight(burst, lineBreaks)
	return p.editable(lineEnds.Replace(text)) + burst[len(text):]
}

// readPaste returns the text up to the end of a paste.
func readPaste(in *bufio.Reader) string {
	var text strings.Builder
	for !strings.HasSuffix(text.String(), pasteEnd) {
		part, err := in.ReadString(pasteEnd[len(pasteEnd)-1])
		if text.WriteString(part); err != nil {
			break
		}
	}
	return lineEnds.Replace(strings.TrimSuffix(text.String(), pasteEnd))
}

// readBurst returns the text that comes from the terminal fd faster than anyone types.
func readBurst(in *bufio.Reader, fd int) string {
	var text []byte
	for in.Buffered() > 0 || hasInput(fd, burstGap) {
		next, err := in.Peek(1)
		if err != nil || !isText(next[0]) && !strings.ContainsRune(lineBreaks+"\t", rune(next[0])) {
			break
		}
		text = append(text, next[0])
		_, _ = in.Discard(1) // Peek has shown that it is there.
	}
	return string(text)
}

// hasInput reports whether the terminal fd becomes readable within the timeout.
func hasInput(fd int, timeout time.Duration) bool {
	for {
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, int(timeout.Milliseconds()))
		if !errors.Is(err, unix.EINTR) {
			return ready > 0
		}
	}
}

// isText reports whether a byte is part of a character, rather than an editing key.
func isText(key byte) bool { return key >= ' ' && key != '\x7f' }

package ask

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"sync"
	"unicode/utf8"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

const (
	ctrlC     = '\x03'
	clearLine = "\x05\x15" // Ctrl-E, Ctrl-U

	// editorLine is the length past which the line editor drops what is typed.
	editorLine = 4096
	// typeAhead is how many bytes can be typed during an answer.
	typeAhead = 64 << 10
)

// terminal edits questions.
//
// It reads the keys for as long as it is open, so that Ctrl-C is a key rather than
// a signal, and what is typed or pasted during an answer is the next question.
type terminal struct {
	fd      int
	saved   *unix.Termios
	editor  *term.Terminal
	keys    chan byte // closed when the input ends
	signals chan os.Signal
	pastes  pastes

	// enter has a receiver only while a held run waits for the key.
	enter chan struct{}

	mu        sync.Mutex // guards interrupt
	interrupt func()     // stops the answer in progress, if there is one
}

// openTerminal takes over the terminal until close. Reading ends with [io.EOF] when ctx is done.
func openTerminal(ctx context.Context, in, screen *os.File) (_ *terminal, err error) {
	t := &terminal{fd: int(in.Fd()), keys: make(chan byte, typeAhead), signals: make(chan os.Signal, 1), enter: make(chan struct{})}
	if t.saved, err = unix.IoctlGetTermios(t.fd, unix.TCGETS); err != nil {
		return nil, fmt.Errorf("read the terminal's settings: %w", err)
	}
	t.editor = term.NewTerminal(struct {
		io.Reader
		io.Writer
	}{keyReader{ctx, t.keys}, screen}, "> ")
	t.setUp()
	signal.Notify(t.signals, unix.SIGWINCH, unix.SIGCONT)
	go func() {
		for range t.signals {
			t.setUp()
		}
	}()
	go t.readKeys(bufio.NewReader(in))
	return t, nil
}

// setUp sets the terminal's mode. It runs again after a resize, and after Ctrl-Z, when the shell has restored its own mode.
// If the terminal is gone, the next read says so.
func (t *terminal) setUp() {
	mode := *t.saved
	mode.Lflag &^= unix.ICANON | unix.ECHO | unix.IEXTEN
	mode.Iflag &^= unix.ICRNL
	mode.Cc[unix.VMIN], mode.Cc[unix.VTIME], mode.Cc[unix.VINTR], mode.Cc[unix.VQUIT] = 1, 0, 0, 0
	_ = unix.IoctlSetTermios(t.fd, unix.TCSETS, &mode)
	if width, height, err := term.GetSize(t.fd); err == nil && width > 0 {
		_ = t.editor.SetSize(width, height)
	}
	t.editor.SetBracketedPasteMode(true)
}

func (t *terminal) close() {
	signal.Stop(t.signals)
	close(t.signals)
	t.editor.SetBracketedPasteMode(false)
	_ = unix.IoctlSetTermios(t.fd, unix.TCSETS, t.saved) // The terminal may be gone.
}

// readQuestion returns the next line, with its pastes in place.
func (t *terminal) readQuestion() (string, error) {
	line, err := t.editor.ReadLine()
	if utf8.RuneCountInString(line) >= editorLine {
		return "", fmt.Errorf("that line was cut at %d characters, so it wasn't sent; pipe long text in, or use --file", editorLine)
	}
	return strings.TrimSpace(t.pastes.expand(line)), err
}

// remember adds an earlier question to the history.
func (t *terminal) remember(question string) {
	if question != "" {
		t.editor.History.Add(t.pastes.editable(question))
	}
}

// interruptibly runs answer with a context that Ctrl-C cancels.
func (t *terminal) interruptibly(ctx context.Context, answer func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	t.setInterrupt(cancel)
	defer t.setInterrupt(nil)
	return answer(ctx)
}

func (t *terminal) setInterrupt(interrupt func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.interrupt = interrupt
}

// awaitEnter reports whether Enter was pressed before ctx ended. Other keys are kept for the next question.
func (t *terminal) awaitEnter(ctx context.Context) bool {
	select {
	case _, open := <-t.enter:
		return open
	case <-ctx.Done():
		return false
	}
}

// offerEnter reports whether a held run took the key.
func (t *terminal) offerEnter() bool {
	select {
	case t.enter <- struct{}{}:
		return true
	default:
		return false
	}
}

// readKeys passes the input on to the editor, except for Ctrl-C, pastes and the Enter that continues a held run.
func (t *terminal) readKeys(in *bufio.Reader) {
	defer close(t.keys)
	defer close(t.enter)
	for pending := ""; ; {
		key, err := in.ReadByte()
		if err != nil {
			return
		}
		switch pending += string([]byte{key}); {
		case key == ctrlC:
			t.mu.Lock()
			if t.interrupt != nil {
				t.interrupt()
			}
			t.mu.Unlock()
			pending = clearLine
		case pending == "\r" && t.offerEnter():
			pending = ""
		case strings.HasSuffix(pending, pasteStart):
			pending = t.pastes.editable(readPaste(in))
		case key == pasteStart[0]: // The bytes before this one were not the start of a paste.
			t.press(pending[:len(pending)-1])
			pending = pasteStart[:1]
			continue
		case strings.HasPrefix(pasteStart, pending):
			continue
		case len(pending) == 1 && isText(key) && in.Buffered() > 0:
			pending = t.pastes.keysFor(pending + readBurst(in, t.fd))
		}
		t.press(pending)
		pending = ""
	}
}

func (t *terminal) press(keys string) {
	for _, key := range []byte(keys) {
		t.keys <- key
	}
}

// keyReader gives the editor one byte at a time, so that it takes nothing past the end of a line.
type keyReader struct {
	ctx  context.Context
	keys <-chan byte
}

func (r keyReader) Read(p []byte) (int, error) {
	select {
	case key, open := <-r.keys:
		if open {
			return copy(p, []byte{key}), nil
		}
	case <-r.ctx.Done():
	}
	return 0, io.EOF
}

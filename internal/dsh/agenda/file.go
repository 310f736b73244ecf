package agenda

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/sys/unix"

	"github.com/subgate/subgate/internal/jsonx"
	"github.com/subgate/subgate/internal/printable"
)

const (
	// FileName is the agenda's name in a DSH home.
	FileName = "subgate-agenda.json"
	lockName = "subgate-agenda.lock"
	version  = 1

	// A file past these bounds is refused, so that an agent can't make root's commands run out of memory.
	maxFileBytes = 32 << 20
	maxValues    = 500_000
	// maxTextRunes is where a text is cut. The session has it whole.
	maxTextRunes = 1000
)

// The lock file has two locks, each on a byte of its own.
const (
	runningByte = iota
	writingByte
)

// stored is the file's content.
type stored struct {
	Version  int       `json:"version"`
	Written  time.Time `json:"written"`
	Sessions []Session `json:"sessions"`
}

// Read returns the agenda of a DSH home. The error is [os.ErrNotExist] if none was ever published.
// The home may be that of a user whom the caller doesn't trust: each text comes back as one printable line.
func Read(home string) (*Agenda, error) {
	file, err := load(home, printable.Line)
	if err != nil {
		return nil, err
	}
	agenda := &Agenda{Written: file.Written, Running: isClaimed(home), Sessions: file.Sessions}
	if !agenda.Running {
		for i := range agenda.Sessions {
			agenda.Sessions[i].endTurn()
		}
	}
	return agenda, nil
}

// load reads the file, and passes each of its texts through clean.
func load(home string, clean func(string) string) (content stored, err error) {
	file, err := openToRead(filepath.Join(home, FileName))
	if err != nil {
		return stored{}, err
	}
	defer file.Close()
	values := 0
	each := json.UnmarshalFromFunc(func(dec *jsontext.Decoder, value any) error {
		if values++; values > maxValues {
			return fmt.Errorf("it has more than %d values", maxValues)
		}
		text, isText := value.(*string)
		if !isText || dec.PeekKind() != '"' {
			return errors.ErrUnsupported // Decode it as usual.
		}
		token, err := dec.ReadToken()
		*text = clean(token.String())
		return err
	})
	err = json.UnmarshalRead(io.LimitReader(file, maxFileBytes), &content, jsonx.Options, json.WithUnmarshalers(each))
	switch {
	case content.Version > version:
		return stored{}, fmt.Errorf("%s has version %d, which needs a newer subgate", file.Name(), content.Version)
	case err != nil:
		return stored{}, fmt.Errorf("%s is damaged: %s", file.Name(), printable.Line(printable.Cut(err.Error(), 200)))
	case content.Version != version:
		return stored{}, fmt.Errorf("%s is damaged: it has no version", file.Name())
	}
	return content, nil
}

func encode(sessions []Session) ([]byte, error) {
	cut := json.MarshalToFunc(func(enc *jsontext.Encoder, text string) error {
		return enc.WriteToken(jsontext.String(printable.Cut(text, maxTextRunes)))
	})
	return json.Marshal(stored{version, time.Now(), sessions}, jsonx.Options, json.WithMarshalers(cut))
}

// openToRead opens a regular file. It follows no link, which could lead to a device, and waits on no pipe.
func openToRead(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		file.Close()
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	return file, nil
}

// isClaimed asks about the lock without taking it, which would turn away a DSH that starts meanwhile.
func isClaimed(home string) bool {
	file, err := openToRead(filepath.Join(home, lockName))
	if err != nil {
		return false
	}
	defer file.Close()
	lock := unix.Flock_t{Type: unix.F_RDLCK, Start: runningByte, Len: 1}
	return unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK
}

// lock takes one of the two locks with command, [unix.F_OFD_SETLK] or its waiting form. Closing the file frees it.
func lock(home string, at int64, command int) (*os.File, error) {
	file, err := os.OpenFile(filepath.Join(home, lockName), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.FcntlFlock(file.Fd(), command, &unix.Flock_t{Type: unix.F_WRLCK, Start: at, Len: 1}); err != nil {
		file.Close()
		return nil, fmt.Errorf("lock %s: %w", file.Name(), err)
	}
	return file, nil
}

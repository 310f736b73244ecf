package statefile

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/internal/fileio"
	"github.com/subgate/subgate/internal/jsonx"
	"github.com/subgate/subgate/internal/printable"
)

// A [Reader] refuses a file or a line that would take more memory than this to decode.
const (
	maxFileWeight = 64 << 20
	maxLineWeight = 2 << 20
	// maxWholeWeight is for a file of an earlier version, all of which is in memory at once.
	maxWholeWeight = 16 << 20
)

// maxErrorRunes is how much of a decoder's error is shown, since it may quote the file.
const maxErrorRunes = 200

// Reader follows a state file that another user may control. It follows no link and waits on no pipe,
// its memory is bounded, and it returns every text as one printable line.
type Reader[V any] struct {
	// Modified is the time of the file's last change, as of the last read.
	Modified time.Time
	// Owner, if set, is the uid that must own the file. Its folder may be a link to another user's.
	Owner *int
	// MaxWeight bounds the file, as [jsonx.Weigh] measures it. A caller that keeps all that it reads should lower it.
	MaxWeight int

	format  Format[V]
	path    string
	options json.Options
	// isBounded is false for a [Table], which must be able to read whatever it wrote.
	isBounded bool

	header header
	// offset is the end of the last whole line that was read, and weight is that of all the lines before it.
	offset int64
	weight int
	// hasLines is false while not even the header's line has an end.
	hasLines bool
}

// NewReader returns a reader of the format's file in dir.
func (f Format[V]) NewReader(dir string) *Reader[V] {
	asLine := json.UnmarshalFromFunc(func(dec *jsontext.Decoder, text *string) error {
		if dec.PeekKind() != '"' {
			return errors.ErrUnsupported // The usual decoding reports it.
		}
		token, err := dec.ReadToken()
		*text = printable.Line(token.String())
		return err
	})
	options := json.JoinOptions(jsonx.Options, json.WithUnmarshalers(asLine))
	return &Reader[V]{format: f, path: filepath.Join(dir, f.Name), options: options, isBounded: true, MaxWeight: maxFileWeight}
}

// Read calls visit for each change since the last read, with a nil value for a deleted key.
// If it has to start from the beginning, as it does the first time, it calls reset first.
// After an [ErrDamaged], visit has seen every line that could be decoded.
func (r *Reader[V]) Read(reset func(), visit func(key string, value *V)) error {
	return r.read(reset, func(c change[V], _ []byte) { visit(c.Key, c.Value) })
}

// Version returns the version of the file as of the last read, or 0 if it has never been read.
func (r *Reader[V]) Version() int { return r.header.Version }

func (r *Reader[V]) read(reset func(), visit func(c change[V], line []byte)) error {
	file, info, err := fileio.OpenRegular(r.path)
	if err != nil {
		return err
	}
	defer file.Close()
	if r.Owner != nil && int(info.Sys().(*syscall.Stat_t).Uid) != *r.Owner {
		return fmt.Errorf("%s belongs to another user, and is not read", r.path)
	}
	if r.isBounded && info.Size() > int64(r.MaxWeight) {
		return r.tooLarge()
	}
	r.Modified = info.ModTime()
	head, start, err := readHeader(r.whole(file, info.Size()), r.format.ImpliedVersion)
	switch {
	case errors.As(err, new(*fs.PathError)):
		return err
	case errors.Is(err, jsonx.ErrTooHeavy):
		return r.tooLarge()
	case err != nil:
		return r.damaged(err)
	case head.Version > r.format.Version:
		return fmt.Errorf("%s has version %d, which needs a newer subgate", r.path, head.Version)
	case head.Version < r.format.Version:
		upgraded, err := r.upgrade(head.Version, r.whole(file, info.Size()))
		if err != nil {
			return err
		}
		r.header, r.weight = head, 0
		reset()
		return r.readLines(bytes.NewReader(upgraded), visit)
	case head != r.header || info.Size() < r.offset:
		r.header, r.offset, r.weight, r.hasLines = head, start, 0, false
		reset()
	}
	return r.readLines(io.NewSectionReader(file, r.offset, info.Size()-r.offset), visit)
}

// whole returns a reader for what can't be decoded line by line: the header, or a file of an earlier version.
func (r *Reader[V]) whole(file io.ReaderAt, size int64) io.Reader {
	if !r.isBounded {
		return io.NewSectionReader(file, 0, size)
	}
	return jsonx.LimitWeight(io.NewSectionReader(file, 0, size), min(r.MaxWeight, maxWholeWeight))
}

// readHeader decodes a file's first value, and returns the offset of its end.
func readHeader(file io.Reader, impliedVersion int) (head header, end int64, err error) {
	head.Version = impliedVersion
	dec := jsontext.NewDecoder(file, jsonx.Options)
	if err = json.UnmarshalDecode(dec, &head); err == nil && head.Version < 1 {
		err = errors.New("it has no version")
	}
	return head, dec.InputOffset(), err
}

// upgrade returns the lines that a file of an earlier version would have in the current one.
func (r *Reader[V]) upgrade(version int, file io.Reader) (lines []byte, err error) {
	data, err := io.ReadAll(file)
	switch {
	case errors.Is(err, jsonx.ErrTooHeavy):
		return nil, r.tooLarge()
	case err != nil:
		return nil, err
	case r.format.Upgrade == nil:
		return nil, r.damaged(fmt.Errorf("it has the unknown version %d", version))
	}
	entries, err := r.format.Upgrade(version, data)
	if err != nil {
		return nil, r.damaged(err)
	}
	for key, value := range entries {
		line, err := encodeLine(change[V]{key, &value})
		if err != nil {
			return nil, r.damaged(err)
		}
		lines = append(lines, line...)
	}
	return lines, nil
}

func (r *Reader[V]) readLines(file io.Reader, visit func(c change[V], line []byte)) (damage error) {
	lines := bufio.NewScanner(file)
	lines.Split(wholeLines)
	if r.isBounded {
		lines.Buffer(nil, maxLineWeight)
	} else {
		lines.Buffer(nil, maxFileWeight)
	}
	for lines.Scan() {
		line := lines.Bytes()
		weight := jsonx.Weigh(line)
		if r.isBounded && (weight > maxLineWeight || r.weight+weight > r.MaxWeight) {
			return r.tooLarge()
		}
		r.offset, r.weight, r.hasLines = r.offset+int64(len(line)), r.weight+weight, true
		if len(bytes.TrimSpace(line)) == 0 {
			continue
		}
		var c change[V]
		if err := json.Unmarshal(line, &c, r.options); err == nil {
			visit(c, line)
		} else if damage == nil {
			damage = r.damaged(err)
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return r.tooLarge()
	}
	return cmp.Or(lines.Err(), damage)
}

// wholeLines is a [bufio.SplitFunc] that keeps each line's end, and leaves out a last line that has none.
func wholeLines(data []byte, _ bool) (advance int, line []byte, err error) {
	if end := bytes.IndexByte(data, '\n') + 1; end > 0 {
		return end, data[:end], nil
	}
	return 0, nil, nil
}

func (r *Reader[V]) damaged(cause error) error {
	return fmt.Errorf("%s %w: %s", r.path, ErrDamaged, printable.Line(printable.Cut(cause.Error(), maxErrorRunes)))
}

func (r *Reader[V]) tooLarge() error {
	return fmt.Errorf("%s holds more than subgate ever writes there, and is not read", r.path)
}

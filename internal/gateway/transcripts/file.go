package transcripts

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/subgate/subgate/internal/gateway/engine"
	"github.com/subgate/subgate/internal/gateway/history"
)

const (
	// formatVersion is stored in the first line of each file.
	formatVersion = 1
	// closedMode is the mode of a file whose last line has been written. It
	// distinguishes a truncated file from that of a killed run.
	closedMode = 0o400
)

// name is a file's name, in the form BLOCKS.DIGEST.ID.PARENT. The first two fields are the request's mark. IDs sort by time.
// PARENT is the ID of the file that this one continues, so that a sweep doesn't have to open any file.
type name struct {
	blocks       int
	digest       string
	id, parentID string
}

func nameFor(request history.Mark, id, parentID string) name {
	return name{request.Blocks, fmt.Sprintf("%x", request.Digest[:16]), id, cmp.Or(parentID, "0")}
}

func parseName(text string) (name, bool) {
	const hexDigits = 32
	fields := strings.Split(text, ".")
	blocks, err := strconv.Atoi(fields[0])
	if err != nil || len(fields) != 4 || len(fields[1]) != hexDigits || len(fields[2]) != hexDigits {
		return name{}, false
	}
	return name{blocks, fields[1], fields[2], fields[3]}, true
}

func (n name) String() string {
	return fmt.Sprintf("%d.%s.%s.%s", n.blocks, n.digest, n.id, n.parentID)
}

// Point is a position in a stored transcript. The zero Point is the start of a conversation.
type Point struct {
	// File is a path relative to the store's root, and Entries is how many of that file's entries precede the point.
	File    string `json:"file,omitzero"`
	Entries int    `json:"entries,omitzero"`
	// HostLacksResults means that a tool result precedes the point which would be lost if the conversation were rebuilt.
	HostLacksResults bool `json:"hostLacksResults,omitzero"`
}

func (p Point) fileID() string {
	n, _ := parseName(path.Base(p.File))
	return n.id
}

// fileLine is one line of a file. Exactly one of its fields is set.
type fileLine struct {
	Head  *head         `json:"head,omitzero"`
	Entry *engine.Entry `json:"entry,omitzero"`
	Part  *history.Part `json:"part,omitzero"`
	End   Ending        `json:"end,omitzero"`
}

// head is the first line of a file.
type head struct {
	Version int `json:"version"`
	// File is the file's own path, which reveals a file that has been moved.
	File          string         `json:"file"`
	EngineVersion string         `json:"engineVersion"`
	Engine        Engine         `json:"engine"`
	Binding       string         `json:"binding"`
	From          Point          `json:"from,omitzero"`
	Request       history.Mark   `json:"request"`
	Earlier       []history.Part `json:"earlier,omitempty"`
}

// Ending says how a run ended. A file has none while its run is in progress, or if its gateway was killed.
type Ending string

// The ways for a run to end.
const (
	Finished Ending = "finished" // the model ended the turn
	CutShort Ending = "cut"      // it was stopped or held, or failed
	Rejected Ending = "rejected" // the vendor rejected its first call, possibly because of the transcript
)

// file holds the parsed contents of one file.
type file struct {
	head
	entries  []engine.Entry
	answer   history.Answer
	ending   Ending
	running  bool
	modified time.Time
}

// read parses the file at a path relative to the root.
func (s *Store) read(relative string, mask mask) (*file, error) {
	if !filepath.IsLocal(relative) {
		return nil, fmt.Errorf("%s lies outside the store", relative)
	}
	source, err := os.Open(filepath.Join(s.root, relative))
	if err != nil {
		return nil, err
	}
	defer source.Close()
	// The writer holds the lock until it has written the last line.
	f := &file{running: unix.Flock(int(source.Fd()), unix.LOCK_SH|unix.LOCK_NB) != nil}
	info, err := source.Stat()
	if err != nil {
		return nil, err
	}
	f.modified = info.ModTime()
	data := bytes.NewBuffer(make([]byte, 0, info.Size()+bytes.MinRead))
	if _, err := data.ReadFrom(source); err != nil {
		return nil, err
	}
	lines := codec{mask: mask}
	for line := range bytes.Lines(data.Bytes()) {
		line, whole := bytes.CutSuffix(line, []byte("\n"))
		if !whole {
			break // The line is still being written, or its writer was killed.
		}
		r, err := lines.decode(line)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", relative, err)
		}
		switch {
		case r.Head != nil:
			f.head = *r.Head
		case r.Entry != nil:
			f.entries = append(f.entries, *r.Entry)
		case r.Part != nil:
			f.answer.Parts = append(f.answer.Parts, *r.Part)
		default:
			f.ending, f.running = r.End, false
		}
	}
	if f.Version != formatVersion || f.File != relative {
		return nil, fmt.Errorf("%s is not a transcript of version %d by that name", relative, formatVersion)
	}
	if f.ending == "" && info.Mode() == closedMode {
		return nil, fmt.Errorf("%s has been truncated", relative)
	}
	f.answer.Request, f.answer.Earlier, f.answer.Finished = f.Request, f.Earlier, f.ending == Finished
	return f, nil
}

package transcripts

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/engine"
	"github.com/subgate/subgate/internal/gateway/history"
)

const (
	// maxTwins limits how many runs of the same request are compared.
	maxTwins = 16
	// UnnamedRetryWindow is how long a run with no conversation ID can be continued by posting its messages again.
	// After that, the same words are more likely a new task, such as a daily script's.
	UnnamedRetryWindow = time.Hour
)

// Past is the longest stored prefix of a request's conversation, together with the part of the request that follows it.
type Past struct {
	From Point
	// Entries is the transcript up to From, which only an engine of EngineVersion can resume.
	Entries       []engine.Entry
	EngineVersion string
	// Added holds the entries that complete the last step. They belong in the next file.
	Added []engine.Entry
	// Rest holds the messages that no engine has seen. It is empty if the model is to continue from its tool results.
	Rest []agentstream.Message
	// Earlier becomes [history.Answer.Earlier] of the next run.
	Earlier []history.Part
}

// Find returns the stored part of a request's conversation. If nothing is stored, the whole conversation is in Rest.
func (s *Store) Find(request *Request) *Past { return s.find(request, true) }

// Rebuild is like Find, for an engine that can't resume the stored transcript. Rest holds the whole
// conversation, including the tool calls of unfinished runs, which the host may lack.
func (s *Store) Rebuild(request *Request) *Past { return s.find(request, false) }

func (s *Store) find(request *Request, resumable bool) *Past {
	if !s.keeps() {
		return &Past{Rest: request.History.Replay()}
	}
	search := search{store: s, Request: request, resumable: resumable, mask: newMask(request.Secrets), files: map[string]*file{}}
	candidates := search.candidates()
	search.readAhead(candidates)
	past := search.find(request.History, candidates)
	if search.passedOver != nil {
		s.log.Warn("a kept transcript was skipped", "reason", search.passedOver)
	}
	return past
}

// search holds the state of one call of Find.
type search struct {
	*Request
	store *Store
	// resumable is false if no file's entries can be used.
	resumable bool
	mask      mask
	files     map[string]*file // the files that have been read, by path; nil for an unusable one
	// passedOver is the first reason why a file had to be skipped.
	passedOver error
}

// candidate is a file whose request is a prefix of the history.
type candidate struct {
	name
	path string
	// own is false for a file of the conversation that the request forks.
	own bool
}

// candidates returns the matching files, sorted by longest request and then by newest.
func (s *search) candidates() (found []candidate) {
	for _, folder := range []string{s.Folder(), s.ForkFolder()} {
		if folder == "" {
			continue
		}
		entries, _ := os.ReadDir(filepath.Join(s.store.root, folder)) // A new conversation has none.
		for _, entry := range entries {
			if n, ok := parseName(entry.Name()); ok && entry.Type().IsRegular() && n == nameFor(s.History.MarkAt(n.blocks), n.id, n.parentID) {
				found = append(found, candidate{n, path.Join(folder, entry.Name()), folder != s.ForkFolder()})
			}
		}
	}
	slices.SortFunc(found, func(a, b candidate) int { return cmp.Or(b.blocks-a.blocks, cmp.Compare(b.id, a.id)) })
	return found
}

// readAhead reads the first candidate and its ancestors in parallel, because a long conversation has hundreds of them.
func (s *search) readAhead(candidates []candidate) {
	var chain []candidate
	for _, c := range candidates {
		if len(chain) == 0 || c.id == chain[len(chain)-1].parentID {
			chain = append(chain, c)
		}
	}
	files := make([]*file, len(chain))
	var readers errgroup.Group
	readers.SetLimit(runtime.GOMAXPROCS(0))
	for i, c := range chain {
		readers.Go(func() (err error) {
			files[i], err = s.store.read(c.path, s.mask)
			return err
		})
	}
	_ = readers.Wait() // If a file that failed is needed, it is read again, which reports the reason.
	for _, f := range files {
		if f != nil {
			s.files[f.File] = f
		}
	}
}

func (s *search) find(h *history.History, candidates []candidate) *Past {
	for len(candidates) > 0 {
		twins := 1
		for twins < len(candidates) && candidates[twins].blocks == candidates[0].blocks {
			twins++
		}
		f, match, rejected := s.choose(h, candidates[:min(twins, maxTwins)])
		if rejected {
			break
		}
		if match != nil {
			if s.resumable {
				past, err := s.restore(f, match)
				if err == nil {
					return past
				}
				s.passOver(err)
			}
			if f.ending != Finished {
				// The run's tools have still run, and the model must be told which.
				candidates = slices.DeleteFunc(candidates, func(c candidate) bool { return c.path == f.File })
				past := s.find(h.With(f.Request, append(retell(match.Steps, match.Results), match.Rest...)), candidates)
				past.Earlier = match.Unechoed
				return past
			}
		}
		candidates = candidates[twins:]
	}
	return &Past{Rest: h.Replay()}
}

// choose returns the run, among those of one request, that h builds on most. rejected means that the
// vendor rejected the latest of them, so that rebuilding the conversation is safer.
func (s *search) choose(h *history.History, twins []candidate) (best *file, bestMatch *history.Match, rejected bool) {
	mayResume, tied := true, false
	for i, twin := range twins {
		f := s.file(twin.path)
		if f == nil {
			break // The unreadable run may have superseded the older ones.
		}
		if i == 0 && twin.own && f.ending == Rejected && f.Binding == s.Binding {
			return nil, nil, true
		}
		// Once a run has finished, the same messages are a retry.
		mayResume = mayResume && f.ending != Finished
		if !mayResume && f.Request == h.End() {
			break
		}
		resume := mayResume && twin.own && !f.running && (s.ConversationID != "" || time.Since(f.modified).Abs() < UnnamedRetryWindow)
		switch match := h.Match(&f.answer, resume); {
		case match == nil:
		case resume:
			return f, match, false
		case best == nil || match.Covers(bestMatch):
			best, bestMatch, tied = f, match, false
		case !bestMatch.Covers(match):
			tied = true
		}
	}
	// Without an ID, two runs with the same text may belong to different conversations, and may have made different tool calls.
	if tied && s.ConversationID+s.ForkOf == "" {
		return nil, nil, false
	}
	return best, bestMatch, false
}

func (s *search) file(relative string) *file {
	f, read := s.files[relative]
	if !read {
		var err error
		if f, err = s.store.read(relative, s.mask); err != nil {
			s.passOver(err)
		}
		s.files[relative] = f
	}
	return f
}

func (s *search) passOver(reason error) {
	if !errors.Is(reason, fs.ErrNotExist) {
		s.passedOver = cmp.Or(s.passedOver, reason)
	}
}

// transcript returns the entries up to a point.
func (s *search) transcript(point Point) ([]engine.Entry, error) {
	var chain []Point
	for point.File != "" {
		f := s.file(point.File)
		if f == nil || point.Entries > len(f.entries) || f.From.fileID() >= point.fileID() {
			return nil, fmt.Errorf("%s is missing or truncated", point.File)
		}
		chain, point = append(chain, point), f.From
	}
	var stretches [][]engine.Entry
	for _, point := range slices.Backward(chain) {
		f := s.files[point.File]
		entries := f.entries[:point.Entries]
		if f.Binding != s.Binding {
			var err error
			if entries, err = engine.WithoutThinking(entries); err != nil {
				return nil, fmt.Errorf("%s: %w", point.File, err)
			}
		}
		stretches = append(stretches, entries)
	}
	return slices.Concat(stretches...), nil
}

package transcripts

import (
	"context"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	sweepEvery = 5 * time.Minute
	// cacheLife is the longest that the vendor keeps a prompt in its cache after a conversation's last run. That is an
	// hour, and then as many renewals as cost less than writing the prompt again. It doesn't depend on whether a host
	// makes those renewals, so that they change nothing of what the model later sees.
	cacheLife = 14 * time.Hour
	// blockBytes is the unit in which a file takes room.
	blockBytes = 4096
)

// listed is a file as a sweep sees it.
type listed struct {
	name
	path     string // from the root
	bytes    int64
	modified time.Time
}

func (s *Store) sweepUntil(ctx context.Context) {
	for s.sweep(); s.keeps(); s.sweep() {
		select {
		case <-ctx.Done():
			return
		case <-s.full:
		case <-time.After(min(sweepEvery, max(s.config.Keep, time.Second))):
		}
	}
}

// expireWithCache dates back a file that only saves the vendor from reading a prompt again.
// So it goes when the vendor's cache does, and first if room is short.
func (s *Store) expireWithCache(relative string) {
	if s.config.Keep > cacheLife {
		_ = os.Chtimes(filepath.Join(s.root, relative), time.Time{}, time.Now().Add(cacheLife-s.config.Keep)) // Else it stays longer.
	}
}

// grew counts a new file, and asks for a sweep if the store is now too large.
func (s *Store) grew(bytes int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.bytes += room(bytes); s.bytes > s.config.MaxBytes {
		select {
		case s.full <- struct{}{}:
		default:
		}
	}
}

func room(bytes int64) int64 { return (bytes + blockBytes - 1) / blockBytes * blockBytes }

// sweep keeps the files that were written within the time to keep, with all that they continue from,
// newest first as long as there is room. It removes the rest, and leaves a tenth of the room free.
func (s *Store) sweep() {
	s.mu.Lock()
	s.bytes = 0
	s.mu.Unlock()

	files := s.list()
	byID := make(map[string]*listed, len(files))
	for _, file := range files {
		byID[file.id] = file
	}
	slices.SortFunc(files, func(a, b *listed) int { return b.modified.Compare(a.modified) })
	kept, total := map[*listed]bool{}, int64(0)
	for _, file := range files {
		if !s.keeps() || time.Since(file.modified) > s.config.Keep {
			break
		}
		var chain []*listed
		size := int64(0)
		// A parent is older than its child, so even a foreign file's name makes no loop.
		for link := file; link != nil && !kept[link] && (len(chain) == 0 || link.id < chain[len(chain)-1].id); link = byID[link.parentID] {
			chain, size = append(chain, link), size+room(link.bytes)
		}
		if total+size <= s.config.MaxBytes/10*9 {
			total += size
			for _, link := range chain {
				kept[link] = true
			}
		}
	}
	for _, file := range files {
		if !kept[file] {
			// The next sweep tries again. The folder goes with its last file.
			full := filepath.Join(s.root, file.path)
			_, _ = os.Remove(full), os.Remove(filepath.Dir(full))
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.bytes += total
}

func (s *Store) list() (files []*listed) {
	root := os.DirFS(s.root)
	paths, _ := fs.Glob(root, "*/*") // It fails only for a bad pattern.
	for _, relative := range paths {
		n, ours := parseName(path.Base(relative))
		if info, err := fs.Lstat(root, relative); ours && err == nil && info.Mode().IsRegular() {
			files = append(files, &listed{n, relative, info.Size(), info.ModTime()})
		}
	}
	return files
}

// LastEngine returns the engine that the newest kept run had, or false if there is none.
func (s *Store) LastEngine() (Engine, bool) {
	if !s.keeps() {
		return Engine{}, false
	}
	files := s.list()
	if len(files) == 0 {
		return Engine{}, false
	}
	newest, err := s.read(slices.MaxFunc(files, func(a, b *listed) int { return strings.Compare(a.id, b.id) }).path, nil)
	if err != nil {
		return Engine{}, false
	}
	return newest.Engine, true
}

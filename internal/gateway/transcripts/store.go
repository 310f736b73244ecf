// Package transcripts stores the engines' transcripts on disk, so that a conversation outlives its engine.
//
// Each run adds a file to its conversation's folder. The file is named after the request's digest. It holds the entries that
// the run added to the transcript, the part of them that the host could see, and the position in an earlier file from which the
// run continued. The files thus form a tree, in which an edit, a retry or a fork is a branch.
//
// The store is only a cache, and a missing or untrustworthy file is skipped. Each file has one
// writer and never changes afterwards, so gateways can share a store.
package transcripts

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"time"

	"github.com/subgate/subgate/internal/gateway/engine"
	"github.com/subgate/subgate/internal/gateway/history"
	"github.com/subgate/subgate/internal/gateway/redact"
)

// Config says where transcripts are stored, for how long after their last use, and up to what total size.
type Config struct {
	StateDir string
	Keep     time.Duration
	MaxBytes int64
}

// Store holds the transcripts of one user's gateway.
type Store struct {
	config Config
	root   string
	log    *slog.Logger

	stop    context.CancelFunc
	sweeper sync.WaitGroup
	full    chan struct{} // requests a sweep

	mu sync.Mutex // guards the rest
	// bytes is the size of the store at the last sweep, plus what has been written since.
	bytes int64
	// problem is why the last file could not be written.
	problem string
}

// Open returns a store, which the caller must close. If StateDir is empty or Keep is 0, it stores nothing.
func Open(config Config, log *slog.Logger) *Store {
	ctx, stop := context.WithCancel(context.Background())
	s := &Store{config: config, root: filepath.Join(config.StateDir, "transcripts"), log: log, stop: stop, full: make(chan struct{}, 1)}
	if config.StateDir != "" {
		s.sweeper.Go(func() { s.sweepUntil(ctx) })
	}
	return s
}

// Close stops the store's background work. Every [Writer] must have been closed first.
func (s *Store) Close() {
	s.stop()
	s.sweeper.Wait()
}

func (s *Store) keeps() bool { return s.config.StateDir != "" && s.config.Keep > 0 }

// Problem says why transcripts are failing to be stored. It returns "" if they aren't failing.
func (s *Store) Problem() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.problem
}

// report records the outcome of writing a file.
func (s *Store) report(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		s.problem = ""
		return
	}
	if s.problem == "" {
		s.log.Warn("a conversation could not be kept, and will be rebuilt when its engine is gone", "reason", err)
	}
	s.problem = "conversations aren't being kept: " + err.Error()
}

// Request holds the parts of a request that the store uses.
type Request struct {
	// Owner and ConversationID select the transcripts that the request may read and extend. It may also read those of ForkOf.
	Owner, ConversationID, ForkOf string
	History                       *history.History
	// Binding is a digest of everything that precedes the messages in the prompt.
	// Thinking is valid only under its original binding.
	Binding string
	// Secrets are kept out of the files.
	Secrets redact.Secrets
	Engine  Engine
}

// Engine describes the kind of engine that can resume a conversation.
type Engine struct {
	BuiltinTools bool `json:"builtinTools"`
	engine.Place
}

// Folder names the folder of the request's conversation. Conversations with no
// ID share a folder if their first block is the same.
func (r *Request) Folder() string {
	if r.ConversationID == "" {
		return folderName(r.Owner, "opening", r.History.MarkAt(1).Digest)
	}
	return folderName(r.Owner, "id", r.ConversationID)
}

// ForkFolder names the folder of the conversation that the request forks. It returns "" if the request is not a fork.
func (r *Request) ForkFolder() string {
	if r.ForkOf == "" || r.ForkOf == r.ConversationID {
		return ""
	}
	return folderName(r.Owner, "id", r.ForkOf)
}

func folderName(owner, kind string, key any) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%x %s %x", owner, kind, key))
	return hex.EncodeToString(sum[:16])
}

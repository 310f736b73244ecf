// Package transcripts keeps engines' transcripts on disk, so that a conversation outlives its engine.
//
// Each run adds a file to its conversation's folder. The file is named after the request's digest, and
// holds what the run added to the transcript, what its host could see of that, and the point of an earlier
// file that it went on from. The files so make a tree, in which an edit, a retry or a fork is a branch.
//
// The store is only a cache. A file that is missing or can't be trusted is passed over, and a file has one
// writer and never changes after it, so gateways may share a store.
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

// Config says where transcripts are kept, for how long after their last use, and in how much room.
type Config struct {
	StateDir string
	Keep     time.Duration
	MaxBytes int64
}

// Store is the kept transcripts of one user's gateway.
type Store struct {
	config Config
	root   string
	log    *slog.Logger

	stop    context.CancelFunc
	sweeper sync.WaitGroup
	full    chan struct{} // asks for a sweep

	mu sync.Mutex // guards the rest
	// bytes is the size of the store at the last sweep, and what has been written since.
	bytes int64
	// problem is why the last file could not be written.
	problem string
}

// Open returns a store, which must be closed. With no StateDir, or no time to keep, it keeps nothing.
func Open(config Config, log *slog.Logger) *Store {
	ctx, stop := context.WithCancel(context.Background())
	s := &Store{config: config, root: filepath.Join(config.StateDir, "transcripts"), log: log, stop: stop, full: make(chan struct{}, 1)}
	if config.StateDir != "" {
		s.sweeper.Go(func() { s.sweepUntil(ctx) })
	}
	return s
}

// Close ends the store's background work. Every [Writer] must have been closed.
func (s *Store) Close() {
	s.stop()
	s.sweeper.Wait()
}

func (s *Store) keeps() bool { return s.config.StateDir != "" && s.config.Keep > 0 }

// Problem says why transcripts aren't being kept, if they should be.
func (s *Store) Problem() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.problem
}

// report notes how the writing of a file went.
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

// Request is a request as the store knows it.
type Request struct {
	// Owner and ConversationID say whose transcripts it may use and add to. It may also use those of ForkOf.
	Owner, ConversationID, ForkOf string
	History                       *history.History
	// Binding is a digest of all that the model gets ahead of the messages. Thinking is good only under the one that it had.
	Binding string
	// Secrets are kept out of the files.
	Secrets redact.Secrets
	Engine  Engine
}

// Engine is what a spare must be to resume a conversation.
type Engine struct {
	BuiltinTools bool `json:"builtinTools"`
	engine.Place
}

// Folder names the folder of the request's conversation. Those with no ID share one if they open alike.
func (r *Request) Folder() string {
	if r.ConversationID == "" {
		return folderName(r.Owner, "opening", r.History.MarkAt(1).Digest)
	}
	return folderName(r.Owner, "id", r.ConversationID)
}

// ForkFolder names the folder of the conversation that the request forks, if it does.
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

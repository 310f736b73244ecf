// Package inflight bounds the memory that large bodies take at one time.
package inflight

import (
	"context"
	"errors"
	"io"
	"net/http"

	"golang.org/x/sync/semaphore"

	"github.com/subgate/subgate/agentstream"
)

const (
	// FreeBytes is the size up to which a body takes no share, and so never waits behind a large one.
	FreeBytes = 1 << 20
	// copies is about how many times a body is in memory while it is decoded and passed on.
	copies = 4
)

// ErrFull means that a body's turn didn't come in time.
var ErrFull = errors.New("other large bodies are using the memory that is set aside for them")

// Budget is memory that bodies share. The first to ask is the first to get it.
type Budget struct{ bytes *semaphore.Weighted }

// New returns a budget under which so many bodies of the largest size can be decoded at once.
func New(largestAtOnce int) Budget {
	return Budget{semaphore.NewWeighted(int64(largestAtOnce) * copies * agentstream.MaxBodyBytes)}
}

// Body reads a body, and waits for its share before it reads past [FreeBytes]. It is for one goroutine.
type Body struct {
	io.ReadCloser
	budget Budget
	ctx    context.Context
	// length is the most that may come, read what has, and share what is taken from the budget.
	length, read, share int64
}

// Admit wraps a body of that length, which is negative if unknown. If ctx ends
// while the body waits for its share, reading it fails with [ErrFull].
func (b Budget) Admit(ctx context.Context, body io.ReadCloser, length int64) *Body {
	if length < 0 || length > agentstream.MaxBodyBytes {
		length = agentstream.MaxBodyBytes
	}
	return &Body{ReadCloser: body, budget: b, ctx: ctx, length: length}
}

func (b *Body) Read(p []byte) (int, error) {
	if b.read > FreeBytes && b.share == 0 {
		if b.budget.bytes.Acquire(b.ctx, copies*b.length) != nil {
			return 0, ErrFull
		}
		b.share = copies * b.length
	}
	n, err := b.ReadCloser.Read(p[:min(len(p), FreeBytes)])
	b.read += int64(n)
	return n, err
}

// Settle gives back all of the share but that for one copy. The body must have been read and passed on.
func (b *Body) Settle() { b.keep(min(b.share, b.read)) }

// Release gives back the share. Unlike Close, it never waits for the rest of a body.
func (b *Body) Release() { b.keep(0) }

// Close gives back the share, and closes the body.
func (b *Body) Close() error {
	b.Release()
	return b.ReadCloser.Close()
}

func (b *Body) keep(share int64) {
	b.budget.bytes.Release(b.share - share)
	b.share = share
}

// Transport puts the bodies of a client's responses under the budget, until each is closed.
func (b Budget) Transport(next http.RoundTripper) http.RoundTripper { return transport{next, b} }

type transport struct {
	next   http.RoundTripper
	budget Budget
}

func (t transport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(request)
	if err == nil {
		response.Body = t.budget.Admit(request.Context(), response.Body, response.ContentLength)
	}
	return response, err
}

// Package inflight limits the total memory that large HTTP bodies use at one time.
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
	// FreeBytes is the size up to which a body needs no share of the budget, and so never waits behind a large one.
	FreeBytes = 1 << 20
	// copies is roughly how many copies of a body are in memory while it is decoded and forwarded.
	copies = 4
)

// ErrFull means that a body didn't get its share of the budget in time.
var ErrFull = errors.New("other large bodies are using the memory that is set aside for them")

// Budget is memory that bodies share. It is granted in the order of asking.
type Budget struct{ bytes *semaphore.Weighted }

// New returns a budget under which the given number of maximum-size bodies can be decoded at once.
func New(largestAtOnce int) Budget {
	return Budget{semaphore.NewWeighted(int64(largestAtOnce) * copies * agentstream.MaxBodyBytes)}
}

// Body reads a body, and waits for its share of the budget before it reads past [FreeBytes]. It is not safe for concurrent use.
type Body struct {
	io.ReadCloser
	budget Budget
	ctx    context.Context
	// length is the body's maximum size, read is how much has been read, and share is how much of the budget it holds.
	length, read, share int64
}

// Admit wraps a body of the given length, which is negative if it is unknown. If ctx ends
// while the body waits for its share, the read fails with [ErrFull].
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

// Settle releases the share, except for the size of one copy. Call it after the body has been read and forwarded.
func (b *Body) Settle() { b.keep(min(b.share, b.read)) }

// Release releases the whole share. Unlike Close, it never waits for the rest of a body.
func (b *Body) Release() { b.keep(0) }

// Close releases the share, and closes the body.
func (b *Body) Close() error {
	b.Release()
	return b.ReadCloser.Close()
}

func (b *Body) keep(share int64) {
	b.budget.bytes.Release(b.share - share)
	b.share = share
}

// Transport charges the bodies of a client's responses to the budget, until each is closed.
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

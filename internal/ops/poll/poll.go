// Package poll waits for changes that another process makes without announcing them.
package poll

import (
	"cmp"
	"context"
	"time"
)

// Interval is the first delay between two attempts. Later delays grow to five times that.
const Interval = 50 * time.Millisecond

// Until calls try until that says it is done, and returns its last error.
// It gives up after limit, or when ctx ends; if try gave no error, it then returns the context's.
func Until(ctx context.Context, limit time.Duration, try func(context.Context) (done bool, err error)) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for pause := Interval; ; pause = min(pause+Interval, 5*Interval) {
		done, err := try(ctx)
		if done {
			return err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return cmp.Or(err, ctx.Err())
		}
	}
}

package fileio

import "context"

// ReadInterruptibly returns when read does, or when ctx is done. A read of standard input can't be
// cancelled, so in the second case its goroutine remains until the process exits.
func ReadInterruptibly[T any](ctx context.Context, read func() (T, error)) (T, error) {
	var value, none T
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

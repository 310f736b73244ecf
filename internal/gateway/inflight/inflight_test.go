package inflight

import (
	"bytes"
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/subgate/subgate/agentstream"
)

func TestLargeBodiesTakeTurnsAndSmallOnesNeverWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := New(1)
		read := func(size int, length int64) (*Body, time.Duration, error) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			started := time.Now()
			body := budget.Admit(ctx, io.NopCloser(bytes.NewReader(make([]byte, size))), length)
			_, err := io.Copy(io.Discard, body)
			return body, time.Since(started), err
		}
		const large = 3 * FreeBytes

		// With no length given, it might have been of the largest size.
		first, _, err := read(large, -1)
		if err != nil {
			t.Fatal(err)
		}
		if _, waited, err := read(FreeBytes, -1); waited != 0 || err != nil {
			t.Errorf("a small body waited %s: %v", waited, err)
		}
		if _, waited, err := read(large, large); waited != time.Minute || !errors.Is(err, ErrFull) {
			t.Errorf("a body with no room got %v after %s", err, waited)
		}

		time.AfterFunc(time.Second, first.Settle)
		second, waited, err := read(large, large)
		if waited != time.Second || err != nil {
			t.Errorf("a body waited %s for the first to be passed on: %v", waited, err)
		}

		synctest.Wait()
		first.Release()
		second.Close()
		if _, waited, err := read(large, agentstream.MaxBodyBytes); waited != 0 || err != nil {
			t.Errorf("the whole budget isn't back: %v after %s", err, waited)
		}
	})
}

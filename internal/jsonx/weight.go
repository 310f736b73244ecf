package jsonx

import (
	"bytes"
	"errors"
	"io"
)

// ErrTooHeavy means that some JSON would take more memory to decode than its reader allows.
var ErrTooHeavy = errors.New("it is too large")

// Weigh estimates the memory that JSON takes once it is decoded. Its size is no guide, since "{}" can be a large struct.
func Weigh(data []byte) int {
	const object, member = 128, 16
	return len(data) + object*bytes.Count(data, []byte("{")) + member*bytes.Count(data, []byte(","))
}

// LimitWeight returns a reader that fails with [ErrTooHeavy] once what it has read weighs more than limit.
func LimitWeight(r io.Reader, limit int) io.Reader { return &weighingReader{r, limit} }

type weighingReader struct {
	io.Reader
	left int
}

func (r *weighingReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if r.left -= Weigh(p[:n]); r.left < 0 {
		return 0, ErrTooHeavy
	}
	return n, err
}

package transcripts

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/internal/gateway/redact"
	"github.com/subgate/subgate/internal/jsonx"
)

// codec encodes or decodes the lines of one file, in order. A line consists of a checksum, a space and a
// [fileLine]. The checksum also covers the preceding lines, so that a missing line is detected.
type codec struct {
	mask mask
	sum  uint32
}

func (c *codec) checksum(data []byte) []byte {
	c.sum = crc32.Update(c.sum, crc32.IEEETable, data)
	return fmt.Appendf(nil, "%08x", c.sum)
}

func (c *codec) encode(r fileLine) ([]byte, error) {
	data, err := json.Marshal(r, jsonx.Options)
	data = c.mask.hide(data)
	return slices.Concat(c.checksum(data), []byte(" "), data, []byte("\n")), err
}

func (c *codec) decode(line []byte) (r fileLine, err error) {
	sum, data, _ := bytes.Cut(line, []byte(" "))
	if !bytes.Equal(sum, c.checksum(data)) {
		return r, errors.New("a line is damaged or missing")
	}
	if data = c.mask.restore(data); bytes.IndexByte(data, maskByte) >= 0 {
		return r, errors.New("it quotes a secret that has since been replaced")
	}
	err = json.Unmarshal(data, &r, jsonx.Options)
	return r, err
}

// maskByte starts the placeholder for a secret. It never occurs in JSON.
const maskByte = 1

// mask keeps the secrets that a tool or the user has quoted out of a file. They are restored when the file is read, so that the
// model sees the same bytes again. A placeholder is too short to reveal anything useful about its secret.
type mask []struct{ secret, placeholder []byte }

func newMask(secrets redact.Secrets) (m mask) {
	// The longest secrets come first, because one secret may contain another.
	for _, secret := range slices.SortedFunc(slices.Values(secrets), func(a, b string) int { return len(b) - len(a) }) {
		if secrets.Hide(secret) == secret {
			continue // The value is too short to be a secret.
		}
		quoted, _ := jsontext.AppendQuote(nil, secret) // This replaces invalid UTF-8, as the engine would.
		sum := sha256.Sum256(quoted)
		m = append(m, struct{ secret, placeholder []byte }{quoted[1 : len(quoted)-1], fmt.Appendf([]byte{maskByte}, "%x", sum[:3])})
	}
	return m
}

func (m mask) hide(data []byte) []byte {
	for _, pair := range m {
		if bytes.Contains(data, pair.secret) {
			data = bytes.ReplaceAll(data, pair.secret, pair.placeholder)
		}
	}
	return data
}

func (m mask) restore(data []byte) []byte {
	for _, pair := range m {
		if bytes.Contains(data, pair.placeholder) {
			data = bytes.ReplaceAll(data, pair.placeholder, pair.secret)
		}
	}
	return data
}

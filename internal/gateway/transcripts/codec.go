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

// codec writes or reads the lines of one file, in order. A line is a checksum, a space and a [record].
// The checksum covers the lines before it too, so that a missing one shows.
type codec struct {
	mask mask
	sum  uint32
}

func (c *codec) checksum(data []byte) []byte {
	c.sum = crc32.Update(c.sum, crc32.IEEETable, data)
	return fmt.Appendf(nil, "%08x", c.sum)
}

func (c *codec) encode(r record) ([]byte, error) {
	data, err := json.Marshal(r, jsonx.Options)
	data = c.mask.hide(data)
	return slices.Concat(c.checksum(data), []byte(" "), data, []byte("\n")), err
}

func (c *codec) decode(line []byte) (r record, err error) {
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

// maskByte opens the stand-in for a secret. JSON never holds it.
const maskByte = 1

// mask keeps secrets that a tool or the user has quoted out of a file. They are put back as it is read,
// so that the model sees the same bytes again. A stand-in is too short to tell anything of use about its secret.
type mask []struct{ secret, standIn []byte }

func newMask(secrets redact.Secrets) (m mask) {
	// A secret may hold another.
	for _, secret := range slices.SortedFunc(slices.Values(secrets), func(a, b string) int { return len(b) - len(a) }) {
		if secrets.Hide(secret) == secret {
			continue // It is too short to be one.
		}
		quoted, _ := jsontext.AppendQuote(nil, secret) // It mends bytes that aren't UTF-8, as the engine would.
		sum := sha256.Sum256(quoted)
		m = append(m, struct{ secret, standIn []byte }{quoted[1 : len(quoted)-1], fmt.Appendf([]byte{maskByte}, "%x", sum[:3])})
	}
	return m
}

func (m mask) hide(data []byte) []byte {
	for _, pair := range m {
		if bytes.Contains(data, pair.secret) {
			data = bytes.ReplaceAll(data, pair.secret, pair.standIn)
		}
	}
	return data
}

func (m mask) restore(data []byte) []byte {
	for _, pair := range m {
		if bytes.Contains(data, pair.standIn) {
			data = bytes.ReplaceAll(data, pair.standIn, pair.secret)
		}
	}
	return data
}

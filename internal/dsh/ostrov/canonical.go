package ostrov

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// canonical returns compact JSON with the keys sorted at every level, and with only the escapes that JSON
// requires. That follows RFC 8785, except for numbers, which the RFC would round.
func canonical(value any) (jsontext.Value, error) {
	text, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	return jsontext.AppendFormat(nil, text, jsontext.ReorderRawObjects(true))
}

// normalizeNumbers rewrites 2.50 as 2.5 and 3.0 as 3, so that equal writes get equal keys. It never changes a number's value.
func normalizeNumbers(text string) (jsontext.Value, error) {
	var normal bytes.Buffer
	decoder, encoder := jsontext.NewDecoder(strings.NewReader(text)), jsontext.NewEncoder(&normal)
	for {
		token, err := decoder.ReadToken()
		if errors.Is(err, io.EOF) {
			return normal.Bytes(), nil
		}
		if err != nil {
			return nil, err
		}
		if token.Kind() == '0' {
			token = shortest(token)
		}
		if err := encoder.WriteToken(token); err != nil {
			return nil, err
		}
	}
}

// shortest returns the shortest form of a number. It leaves an integer as written,
// and likewise a number that a float64 can't hold exactly.
func shortest(number jsontext.Token) jsontext.Token {
	written := number.String()
	if !strings.ContainsAny(written, ".eE") {
		return number
	}
	value, err := strconv.ParseFloat(written, 64)
	if short := jsontext.Float(value); err == nil && significantDigits(short.String()) == significantDigits(written) {
		return short
	}
	return number
}

func significantDigits(number string) string {
	mantissa, _, _ := strings.Cut(strings.ToLower(number), "e")
	return strings.Trim(strings.Replace(mantissa, ".", "", 1), "-0")
}

func hexSHA256(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

func lines(parts ...string) []byte { return []byte(strings.Join(parts, "\n")) }

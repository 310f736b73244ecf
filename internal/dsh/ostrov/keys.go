package ostrov

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"
)

const (
	minSigningKeyBytes = 32
	nonceBytes         = 24
	requestKeyDigits   = 48
)

// readSigningKey returns the key that the file holds. Its errors never quote the file.
func readSigningKey(path string) ([]byte, error) {
	text, err := readSmallFile(path)
	if err != nil {
		return nil, err
	}
	key := strings.TrimSpace(text)
	if len(key) < minSigningKeyBytes {
		return nil, fmt.Errorf("%s holds a key of %d bytes; it must have at least %d", path, len(key), minSigningKeyBytes)
	}
	return []byte(key), nil
}

// sign adds the headers with which the service verifies a request's origin, integrity and freshness.
func sign(r *http.Request, body, key []byte) {
	now := strconv.FormatInt(time.Now().Unix(), 10)
	nonce := base64.RawURLEncoding.EncodeToString(randomBytes(nonceBytes))
	mac := hmac.New(sha256.New, key)
	mac.Write(lines(now, nonce, r.Method, r.URL.Path, hexSHA256(body)))
	r.Header.Set("X-Ostrov-Time", now)
	r.Header.Set("X-Ostrov-Nonce", nonce)
	r.Header.Set("X-Ostrov-Signature", hex.EncodeToString(mac.Sum(nil)))
}

// requestKey derives a write's key from the digest of its identity.
func requestKey(epoch, digest string) string {
	return "vp-" + hexSHA256(lines("ostrov-request-v1", epoch, digest))[:requestKeyDigits]
}

func randomBytes(n int) []byte {
	random := make([]byte, n)
	rand.Read(random)
	return random
}

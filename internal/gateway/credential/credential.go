// Package credential loads the gateway's credential, and tracks whether the vendor accepts it.
package credential

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/jsonx"
)

// Kind is a way of paying for the model.
type Kind string

// These are the kinds, by their names in GATEWAY_AUTH.
const (
	Token  Kind = "token"   // a plan token, in a file
	Login  Kind = "login"   // the engine's own sign-in
	APIKey Kind = "api-key" // an API key, in a file
)

// The engine stores its own sign-in in LoginFile, inside its configuration
// folder. By default that is EngineDir in the user's home.
const (
	EngineDir = ".claude"
	LoginFile = ".credentials.json"
)

// Credential is the credential with which one request is paid for.
type Credential struct {
	Kind Kind
	// Secret is empty for [Login], because the engine reads its sign-in by itself.
	Secret string
	// Account distinguishes plans in stored state, and reveals nothing about the secret. For a
	// sign-in, it stays the same when the engine refreshes its tokens.
	Account string

	fingerprint [sha256.Size]byte
}

func accountID(identity []byte) string {
	digest := sha256.Sum256(identity)
	sum := sha256.Sum256(append([]byte("subgate state "), digest[:]...))
	return hex.EncodeToString(sum[:8])
}

// Token returns the secret if it is a plan token, and otherwise "".
func (c Credential) Token() string { return c.secretIf(Token) }

// APIKey returns the secret if it is an API key, and otherwise "".
func (c Credential) APIKey() string { return c.secretIf(APIKey) }

func (c Credential) secretIf(kind Kind) string {
	if c.Kind != kind {
		return ""
	}
	return c.Secret
}

// Source provides the current credential. It reads its file on every call, so rotating the credential needs no restart.
type Source struct {
	kind    Kind
	path    string
	held    *os.File
	profile profile

	mu sync.Mutex // guards the fields below
	// rejected is the fingerprint of the credential that the vendor last rejected, and rejection says why.
	rejected  [sha256.Size]byte
	rejection string
}

// NewSource returns a source that reads the file at path: the token file or, for [Login], the
// engine's own file. If held is an open descriptor of the same file, it is read instead, so that a
// service manager can pass in a file that the gateway's user may not open.
func NewSource(kind Kind, path string, held *os.File) *Source {
	return &Source{kind: kind, path: path, held: held}
}

// Current returns the credential, or an error that says how to provide one.
func (s *Source) Current() (Credential, error) {
	if s.kind == Login {
		return s.login()
	}
	secret, err := readSecret(s.path, s.held)
	if err != nil {
		return Credential{Kind: s.kind}, fmt.Errorf("no %s: %w; put one there with `subgate token set`", s.kind, err)
	}
	return Credential{Kind: s.kind, Secret: secret, Account: accountID([]byte(secret)), fingerprint: sha256.Sum256([]byte(secret))}, nil
}

func (s *Source) login() (Credential, error) {
	// Only the engine uses the tokens. It clears them when the vendor ends a sign-in.
	var file struct {
		SignIn struct {
			Access  string `json:"accessToken"`
			Refresh string `json:"refreshToken"`
		} `json:"claudeAiOauth"`
	}
	data, err := os.ReadFile(s.path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Credential{Kind: Login}, fmt.Errorf("the engine's sign-in can't be read: %w", err)
	}
	if json.Unmarshal(data, &file, jsonx.Options) != nil || strings.TrimSpace(file.SignIn.Access+file.SignIn.Refresh) == "" {
		return Credential{Kind: Login}, errors.New("the engine is not signed in; run `subgate login` as the gateway's user")
	}
	return Credential{Kind: Login, Account: s.profile.account(filepath.Dir(s.path)), fingerprint: sha256.Sum256(data)}, nil
}

// Reject records that the vendor rejected c. rejection says why, and what to do about it.
func (s *Source) Reject(c Credential, rejection string) {
	// A slow run may report on a credential that has since been replaced.
	if current, err := s.Current(); err != nil || current.Secret != c.Secret {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rejected, s.rejection = c.fingerprint, rejection
}

// Accepted records that a request which used c has succeeded.
func (s *Source) Accepted(c Credential) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.rejected == c.fingerprint {
		clear(s.rejected[:])
	}
}

// Status describes the current credential.
func (s *Source) Status() agentstream.CredentialStatus {
	status := agentstream.CredentialStatus{Kind: string(s.kind), State: agentstream.CredentialPresent}
	current, err := s.Current()
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case err != nil:
		status.State, status.Problem = agentstream.CredentialMissing, err.Error()
	case current.fingerprint == s.rejected:
		status.State, status.Problem = agentstream.CredentialRejected, s.rejection
	}
	return status
}

// Remedy says how to replace a credential of this kind.
func (k Kind) Remedy() string {
	if k == Login {
		return "sign in again with `subgate login`"
	}
	return "replace it with `subgate token set`"
}

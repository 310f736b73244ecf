package ostrov_test

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"
)

const signingKey = "a-made-up-key-that-has-32-bytes."

// mock is a fake of the service that shares no code with the client, not even a JSON library. It
// stores plans and cards, and answers a known request key with its first result.
type mock struct {
	URL string

	mu       sync.Mutex
	key      string
	requests []received
	nonces   map[string]bool
	results  map[string]any
	plans    map[string]planDocument
	cards    []*clientCard
	// faults replace the next replies to any operation except identity, after the operation has taken effect.
	faults []http.HandlerFunc
}

type received struct {
	Body          string `json:"-"`
	SchemaVersion int
	Operation     string
	RequestKey    string
	Context       struct{ Route, SenderID, UpdateID, MessageID string }
	Params        struct {
		ID, Kind, DocumentVersion, StaffID, ClientID string
		Plan, Profile                                json.RawMessage
	}
}

// These are the senders whose role isn't "guest".
const (
	manager = 100
	auditor = 200
)

var roles = map[string]string{fmt.Sprint(manager): "manager", fmt.Sprint(auditor): "auditor"}

type clientCard struct {
	ID          string          `json:"id"`
	Version     int             `json:"version"`
	Profile     json.RawMessage `json:"profile"`
	Responsible string          `json:"responsible"`
	// sender is the Telegram user to whom the card belongs.
	sender string
}

type planDocument struct {
	ID              string          `json:"id"`
	Kind            string          `json:"kind"`
	DocumentVersion string          `json:"documentVersion"`
	Plan            json.RawMessage `json:"plan"`
}

func startMock(t testing.TB) *mock {
	m := &mock{key: signingKey, nonces: map[string]bool{}, results: map[string]any{}, plans: map[string]planDocument{}}
	server := httptest.NewServer(m)
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	m.URL = server.URL
	return m
}

func (m *mock) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	m.answer(r, body)(w, r)
}

func (m *mock) answer(r *http.Request, body []byte) http.HandlerFunc {
	m.mu.Lock()
	defer m.mu.Unlock()
	call := received{Body: string(body)}
	err := json.Unmarshal(body, &call)
	m.requests = append(m.requests, call)
	switch {
	case r.Method != http.MethodPost || r.RequestURI != "/internal/v1/assistant/call":
		return reply(404, `{"error":"no such route"}`)
	case r.Header.Get("Content-Type") != "application/json":
		return reply(415, `{"error":"not JSON"}`)
	case !m.authentic(r.Header, body):
		return reply(403, `{"error":"bad signature"}`)
	case err != nil || call.SchemaVersion != 1:
		return reply(400, `{"error":"bad body"}`)
	}

	result := m.results[call.RequestKey]
	if result == nil {
		if result = m.perform(call); result == nil {
			return reply(409, `{"error":"the plan has changed"}`)
		}
	}
	if call.RequestKey != "" {
		m.results[call.RequestKey] = result
	}
	if len(m.faults) > 0 && call.Operation != "identity" {
		fault := m.faults[0]
		m.faults = m.faults[1:]
		return fault
	}
	return func(w http.ResponseWriter, _ *http.Request) { _ = json.NewEncoder(w).Encode(result) }
}

func (m *mock) authentic(header http.Header, body []byte) bool {
	stamp, nonce := header.Get("X-Ostrov-Time"), header.Get("X-Ostrov-Nonce")
	seconds, _ := strconv.ParseInt(stamp, 10, 64)
	random, err := base64.RawURLEncoding.Strict().DecodeString(nonce)
	if err != nil || len(random) != 24 || m.nonces[nonce] || time.Since(time.Unix(seconds, 0)).Abs() > 5*time.Minute {
		return false
	}
	m.nonces[nonce] = true
	mac := hmac.New(sha256.New, []byte(m.key))
	fmt.Fprintf(mac, "%s\n%s\nPOST\n/internal/v1/assistant/call\n%x", stamp, nonce, sha256.Sum256(body))
	return header.Get("X-Ostrov-Signature") == fmt.Sprintf("%x", mac.Sum(nil))
}

// perform returns nil for an edit of a stale version.
func (m *mock) perform(call received) any {
	params := call.Params
	switch call.Operation {
	case "quote":
		return map[string]any{"plan": params.Plan, "total": 4200}
	case "plan.create":
		id := fmt.Sprint("p", len(m.plans)+1)
		m.plans[id] = planDocument{ID: id, Kind: params.Kind, DocumentVersion: "v", Plan: params.Plan}
		return m.plans[id]
	case "plan.edit":
		document := m.plans[params.ID]
		if document.DocumentVersion != params.DocumentVersion {
			return nil
		}
		document.Plan, document.DocumentVersion = params.Plan, document.DocumentVersion+"+"
		m.plans[params.ID] = document
		return document
	case "plan.read":
		return m.plans[params.ID]
	case "identity":
		return map[string]string{"role": cmp.Or(roles[call.Context.SenderID], "guest")}
	case "plan.link":
		return map[string]string{"plan": m.plans[params.ID].ID, "client": params.ClientID}
	case "client.list":
		return append([]*clientCard{}, m.cards...)
	case "client.read", "client.create", "client.save", "client.assign":
		return m.performOnCard(call)
	default:
		return []string{"lodge"}
	}
}

func (m *mock) performOnCard(call received) any {
	params, own := call.Params, call.Params.ID == "" && call.Operation != "client.create"
	i := slices.IndexFunc(m.cards, func(c *clientCard) bool { return c.ID == params.ID || own && c.sender == call.Context.SenderID })
	if i < 0 && call.Operation == "client.read" {
		return json.RawMessage("null")
	}
	if i < 0 {
		i, m.cards = len(m.cards), append(m.cards, &clientCard{ID: fmt.Sprint("c", len(m.cards)+1)})
	}
	card := m.cards[i]
	if own {
		card.sender = call.Context.SenderID
	}
	if params.Profile != nil {
		card.Profile, card.Version = params.Profile, card.Version+1
	}
	if params.StaffID != "" {
		card.Responsible, card.Version = params.StaffID, card.Version+1
	}
	return *card
}

func (m *mock) failNext(fault http.HandlerFunc) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.faults = append(m.faults, fault)
}

func (m *mock) setKey(key string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.key = key
}

// received returns every request so far, including invalid ones.
func (m *mock) received() []received {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.requests)
}

func (m *mock) last() received {
	all := m.received()
	return all[len(all)-1]
}

func (m *mock) wantRequests(t *testing.T, want int) {
	t.Helper()
	if got := len(m.received()); got != want {
		t.Fatalf("the service has had %d requests, want %d", got, want)
	}
}

func reply(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func stall(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

func redirect(status int) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Location", r.RequestURI)
		reply(status, `{"error":"moved"}`)(w, r)
	}
}

// rawReply writes text instead of an HTTP response, and closes the connection.
func rawReply(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			_, _ = io.WriteString(conn, text)
			conn.Close()
		}
	}
}

package scripted

import (
	"cmp"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/jsonx"
)

// accepted holds what is needed to answer a request that broke no rule.
type accepted struct {
	positions []position
	thinks    bool
	// binding is the digest with which the answer's thinking is signed.
	binding digest
}

func (m *Model) serveCall(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	call := &Call{Header: r.Header, Body: body, ctx: r.Context()}
	var request accepted
	request, call.Breach = m.judge(call)

	m.mu.Lock()
	script, held := m.admitLocked(call, request)
	m.mu.Unlock()

	a := answer{Reply: script(call), call: call, binding: request.binding}
	if a.Fault == NoHeaders {
		<-call.Done()
		return
	}
	if a.Status == 0 {
		if request.thinks {
			a.Reply = a.withThought()
		}
		planHeaders := m.bill(&a, request, held)
		// Plan headers that the script sets take precedence over the model's plan.
		if !slices.ContainsFunc(slices.Collect(maps.Keys(a.Header)), isPlanHeader) {
			maps.Copy(w.Header(), planHeaders)
		}
	}
	a.write(w)
}

func isPlanHeader(name string) bool {
	return strings.HasPrefix(http.CanonicalHeaderKey(name), planHeader)
}

// judge fills in call from its body, and checks it against the rules.
func (m *Model) judge(call *Call) (accepted, *Breach) {
	r := &request{bytes: len(call.Body), userAgent: call.Header.Get("User-Agent")}
	if err := cmp.Or(json.Unmarshal(call.Body, call, jsonx.Options), json.Unmarshal(call.Body, r, jsonx.Options)); err != nil {
		return accepted{}, breach(RuleJSON, "The request body is not valid JSON: %v", err)
	}
	prompt := r.prompt(&m.pictures)
	binding, unsigned := checkSignatures(prompt)
	if fault := cmp.Or(checkSize(r), checkModel(r), checkThinkingType(r), checkTools(r, &m.schemas), checkRoles(r),
		checkBlocks(r), checkResults(prompt), checkMedia(r, &m.pictures), checkMarks(prompt), unsigned); fault != nil {
		return accepted{}, fault
	}
	return accepted{positions(r, prompt), r.thinks(), binding}, nil
}

// admitLocked records a call. It returns the script that answers it, and how many of its positions are cached.
func (m *Model) admitLocked(call *Call, request accepted) (script Script, held int) {
	m.calls = append(m.calls, call)
	for _, tool := range call.Tools {
		if len(tool.Name) > documentedToolName {
			m.longNames[tool.Name] = true
		}
	}
	if call.Breach != nil {
		m.breaches = append(m.breaches, call.Breach)
		return Steps(call.Breach.reply()), 0
	}
	if plan := m.planOfLocked(call); plan != nil {
		if reply, refused := plan.refusal(call.Model); refused {
			return Steps(reply), 0
		}
	}
	return m.script, m.cache.read(request.positions)
}

func (m *Model) planOfLocked(call *Call) *Plan {
	if call.Header.Get("X-Api-Key") != "" {
		return nil
	}
	return m.plan
}

// bill charges for an answer that is starting, sets its usage, and returns the plan's headers for it.
func (m *Model) bill(a *answer, request accepted, held int) http.Header {
	m.mu.Lock()
	defer m.mu.Unlock()
	tokens, cost := m.cache.write(request.positions, held)
	if a.Usage == (agentstream.Usage{}) {
		a.longWriteTokens = int64(tokens.longWrite)
		a.Usage = agentstream.Usage{
			InputTokens: int64(tokens.plain), OutputTokens: OutputTokens,
			CacheReadTokens: int64(tokens.read), CacheWriteTokens: int64(tokens.shortWrite + tokens.longWrite),
		}
	} else if a.Usage.CacheSeconds == int64(longLife.Seconds()) {
		a.longWriteTokens = a.Usage.CacheWriteTokens
	}
	a.call.bill.Store(&bill{cost, a.Usage})
	if plan := m.planOfLocked(a.call); plan != nil {
		return plan.charge(a.call.Model, cost.Price+outputPrice*float64(a.Usage.OutputTokens))
	}
	return nil
}

package scripted

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
)

const (
	planHeader = "Anthropic-Ratelimit-Unified-"
	// warnAt is how full a window is when the vendor starts to warn.
	warnAt = 0.9
)

// Plan is a subscription. It belongs to the model, so all the gateways on one model share it.
// A call with an API key neither uses nor sees it.
type Plan struct {
	// SevenDayOpus counts only Opus. As with the vendor, no header says how full it is.
	FiveHour, SevenDay, SevenDayOpus Window
	// Scopes has the use of the weekly limits that models have to themselves, by a part of the model's name.
	// A header reports them. They don't fill, and refuse nothing.
	Scopes map[string]float64
	// ClockBehind is how far the vendor's clock is behind the machine's, which moves every reset that it reports.
	ClockBehind time.Duration
	// ExtraUsage answers, as paid extra usage, the calls that the plan doesn't cover. Without it they get a 429.
	ExtraUsage bool
	// Uncovered lists the models that the plan doesn't cover even while it has room.
	Uncovered []string
	// ExtraCalls counts the calls that were answered as extra usage.
	ExtraCalls int
}

// Window is a limit that fills as calls are answered, and is emptied when it resets.
type Window struct {
	// Used is how full the window is, from 0 to 1.
	Used float64
	// PerCall is what each call adds to Used.
	PerCall float64
	// Tokens, if set, is the window's size in plain input tokens, and each call also adds its share of that.
	Tokens float64
	// Resets defaults to Length from now, and Length to five hours or seven days. The headers round Resets up to a second.
	Resets time.Time
	Length time.Duration
}

// claim is a window under its name in the headers.
type claim struct {
	name string
	*Window
}

func (p *Plan) claims() []claim {
	return []claim{{"five_hour", &p.FiveHour}, {"seven_day", &p.SevenDay}, {"seven_day_opus", &p.SevenDayOpus}}
}

// settle fills in the defaults, and empties the windows whose time has come.
func (p *Plan) settle() {
	p.FiveHour.Length = cmp.Or(p.FiveHour.Length, 5*time.Hour)
	now := time.Now()
	for _, w := range p.claims() {
		w.Length = cmp.Or(w.Length, 7*24*time.Hour)
		if w.Resets.After(now) {
			continue
		}
		if !w.Resets.IsZero() {
			w.Used = 0
		}
		w.Resets = now.Add(w.Length)
	}
}

// limits returns the windows that apply to a model, and the fullest of them.
func (p *Plan) limits(model string) (all []claim, fullest claim) {
	p.settle()
	if all = p.claims(); traitsOf(model).family != "opus" {
		all = all[:2]
	}
	return all, slices.MaxFunc(all, func(a, b claim) int { return cmp.Compare(a.Used, b.Used) })
}

// covers reports whether the plan has room for a call to model.
func (p *Plan) covers(model string) bool {
	_, fullest := p.limits(model)
	return fullest.Used < 1 && !slices.Contains(p.Uncovered, model)
}

// refusal returns the answer to a call that nothing pays for.
func (p *Plan) refusal(model string) (reply Reply, refused bool) {
	if p.ExtraUsage || p.covers(model) {
		return Reply{}, false
	}
	reply = Fail(http.StatusTooManyRequests, "This request would exceed your account's rate limit. Please try again later.")
	reply.Header = p.headers(model, false)
	reply.Header.Set(planHeader+"Status", "rejected")
	if slices.Contains(p.Uncovered, model) {
		reply.Header.Set(planHeader+"Representative-Claim", "overage")
	}
	return reply, true
}

// charge counts a call whose answer starts, and returns the headers for that answer.
func (p *Plan) charge(model string, price float64) http.Header {
	covered := p.covers(model)
	if covered {
		windows, _ := p.limits(model)
		for _, w := range windows {
			w.Used += w.PerCall
			if w.Tokens > 0 {
				w.Used += price / w.Tokens
			}
			// Ten calls of 0.1 fill a window, though their sum in floating point falls short of 1.
			if w.Used > 1-1e-9 {
				w.Used = 1
			}
		}
	} else {
		p.ExtraCalls++
	}
	return p.headers(model, covered)
}

func (p *Plan) headers(model string, covered bool) http.Header {
	header := http.Header{}
	set := func(name, value string) { header.Set(planHeader+name, value) }
	resets := func(w *Window) string { return strconv.FormatInt(p.resetOf(*w), 10) }
	for prefix, w := range map[string]*Window{"5h-": &p.FiveHour, "7d-": &p.SevenDay} {
		set(prefix+"Utilization", strconv.FormatFloat(w.Used, 'f', 4, 64))
		set(prefix+"Reset", resets(w))
		if w.Used >= warnAt {
			set(prefix+"Surpassed-Threshold", strconv.FormatFloat(warnAt, 'f', -1, 64))
		}
	}

	if len(p.Scopes) > 0 {
		set("Usage-Scopes", p.scopesHeader(model))
	}

	_, fullest := p.limits(model)
	set("Representative-Claim", fullest.name)
	set("Reset", resets(fullest.Window))
	switch {
	case fullest.Used >= 1 && !covered:
		set("Status", "rejected")
	case fullest.Used >= warnAt:
		set("Status", "allowed_warning")
	default:
		set("Status", "allowed")
	}
	set("Overage-Status", "rejected")
	if p.ExtraUsage {
		set("Overage-Status", "allowed")
		set("Overage-In-Use", strconv.FormatBool(!covered))
	}
	return header
}

// resetOf returns a window's reset in Unix seconds by the vendor's clock, rounded up.
func (p *Plan) resetOf(w Window) int64 { return w.Resets.Add(time.Second - 1 - p.ClockBehind).Unix() }

func (p *Plan) scopesHeader(model string) string {
	others := map[string]any{}
	scopes := map[string]any{"others": others}
	for name, used := range p.Scopes {
		scope := map[string]any{"usage_scope": name, "utilization": used, "resets_at": p.resetOf(p.SevenDay), "at_limit": used >= 1}
		if strings.Contains(model, name) {
			scopes["claimed"] = scope
		} else {
			others[name] = scope
		}
	}
	text, _ := json.Marshal(scopes) // These types always encode.
	return string(text)
}

// SetPlan gives the model a plan. Until then it reports no windows, and limits nothing.
func (m *Model) SetPlan(plan Plan) {
	m.mu.Lock()
	defer m.mu.Unlock()
	plan.settle()
	m.plan = &plan
}

// Plan returns the plan as it stands. It may be changed, and given back to [Model.SetPlan].
func (m *Model) Plan() Plan {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.plan == nil {
		return Plan{}
	}
	m.plan.settle()
	return *m.plan
}

// Advance lets time pass for the cache and the plan. The clocks of the engine and the gateway don't move.
func (m *Model) Advance(d time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.cache.ahead += d
	if m.plan != nil {
		for _, w := range m.plan.claims() {
			w.Resets = w.Resets.Add(-d)
		}
	}
}

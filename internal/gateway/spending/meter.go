package spending

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/engine"
	"github.com/subgate/subgate/internal/gateway/ledger"
	"github.com/subgate/subgate/internal/gateway/reserve"
)

// reportDelay is ample for the engine to report on the plan after a call, if it is going to.
// A run keeps its slot for that long, so that the next is judged by the report.
const reportDelay = 100 * time.Millisecond

// Meter follows one run's spending. It is not safe for concurrent use.
type Meter struct {
	accountant *Accountant
	run        Run
	account    *reserve.Account
	tab        *ledger.Tab
	// model is the full name of the model that was asked for, and answeredAs the vendor's name for it.
	model, answeredAs string

	freeSlot         func()
	unattended       bool      // as of the last call that was judged
	calls            int       // how many calls have been admitted
	permitted        time.Time // when the last call was admitted
	awaiting         bool      // nothing of its answer has come yet
	last             lastCall
	stream           *engine.StreamStarted // the stream in progress, if any
	counted          map[string]bool       // the IDs of the messages that are in the ledger, or streaming
	warned, reported bool
}

// lastCall is the last model call that was answered, to which the engine's next report belongs.
type lastCall struct {
	model     string
	began     time.Time
	usesTools bool
}

// nameOf returns the name by which holds know a model. The vendor's answers leave out the size of
// the context, on which extra usage can depend, so the run's own model keeps the name that was asked for.
func (m *Meter) nameOf(model string) string {
	if model == "" || model == m.answeredAs || ledger.ModelName(model) == ledger.ModelName(m.model) {
		return m.model
	}
	return m.accountant.fullName(model)
}

// Observe takes each of the engine's outputs.
func (m *Meter) Observe(output engine.Output) {
	switch output := output.(type) {
	case engine.StreamStarted:
		m.cutStream()
		m.stream, m.answeredAs, m.counted[output.MessageID] = &output, output.Model, true
		m.last, m.awaiting = lastCall{model: m.model, began: m.permitted}, false
	case engine.Block:
		m.block(output)
	case engine.StreamEnded:
		m.streamEnded(output)
	case engine.SubagentAnswered:
		m.account.Correct(m.tab.Complete(cmp.Or(output.Model, m.model), output.Rest))
	case engine.DelegationEnded:
		m.awaitTools()
	case engine.PlanLimits:
		m.learn(output)
	case engine.Result:
		m.cutStream()
		m.awaiting = false
		bills := map[string]ledger.Bill{}
		for model, usage := range output.UsageByModel {
			bills[model] = ledger.Bill{Usage: usage.Tokens(), USD: usage.CostUSD}
		}
		m.account.Correct(m.tab.Settle(bills))
	}
}

func (m *Meter) block(block engine.Block) {
	if !m.counted[block.MessageID] {
		extent := ledger.Whole
		if block.Subagent {
			extent = ledger.Opening
		}
		m.counted[block.MessageID] = true
		m.last, m.awaiting = lastCall{model: m.nameOf(block.Model), began: m.permitted}, false
		m.record(block.Model, block.Usage, extent)
	}
	if block.Type == agentstream.BlockToolUse && !m.last.usesTools {
		m.last.usesTools = true
		if m.stream == nil { // A call that isn't streamed has no sooner sign of its end.
			m.awaitTools()
		}
	}
}

func (m *Meter) streamEnded(ended engine.StreamEnded) {
	if m.stream == nil {
		return
	}
	extent := ledger.Whole
	if ended.Cut {
		extent = ledger.Cut
	}
	m.record(m.stream.Model, ended.Usage, extent)
	m.stream = nil
	if m.last.usesTools {
		m.awaitTools()
	}
}

// awaitTools frees the run's slot, since its next model call must wait for tools, which may take hours.
func (m *Meter) awaitTools() {
	if m.unattended {
		time.AfterFunc(reportDelay, m.freeSlot)
	}
}

// cutStream records the stream in progress, if there is one, as broken off.
func (m *Meter) cutStream() {
	if m.stream != nil {
		m.record(m.stream.Model, m.stream.Usage, ledger.Cut)
		m.stream = nil
	}
}

func (m *Meter) record(model string, usage agentstream.Usage, extent ledger.Extent) {
	m.accountant.ledger.SetWeekUSD(m.account.WeekUSD())
	if usd := m.tab.Call(cmp.Or(model, m.model), usage, extent); extent == ledger.Cut {
		m.account.Correct(usd)
	} else {
		m.account.Confirm(usd)
	}
}

func (m *Meter) learn(limits engine.PlanLimits) {
	if limits.Name == "" && len(limits.Windows) == 0 && limits.Status == "rejected" {
		return // A plain 429 says nothing of the plan.
	}
	report := reserve.Report{
		Model: cmp.Or(m.last.model, m.model), Began: cmp.Or(m.last.began, m.permitted), Windows: map[string]reserve.Window{},
		Billed: limits.IsUsingOverage || limits.OverageInUse, Refused: limits.Status == "rejected",
	}
	report.ExtraUsage = limits.IsUsingOverage || limits.OverageStatus == "allowed" || limits.OverageStatus == "allowed_warning"
	report.Nearest, report.NearestReset = limits.Name, limits.Reset()
	for name, window := range limits.Windows {
		report.Windows[name] = reserve.Window{Utilization: window.Utilization, ResetsAt: window.Reset()}
	}
	// A scope of an unknown family says which model it limits only when a call counts toward it.
	if scope := limits.Scopes.Claimed; scope != nil && agentstream.ModelFamily(scope.Name) == "" {
		window := report.Windows[scope.WindowName()]
		window.Model = cmp.Or(agentstream.ModelFamily(report.Model), report.Model)
		report.Windows[scope.WindowName()] = window
	}
	m.account.Learn(report)
	m.reported = true
	if report.Billed || !report.Refused {
		// The report is about the call in progress or, if there is none, about the last one recorded.
		if m.tab.SetExtraUsage(report.Billed); m.stream == nil && !m.awaiting {
			m.tab.Rebill()
		}
	}
	if report.Billed {
		m.warnOfExtraUsage()
	}
}

// End takes the run's error, or nil if it succeeded.
func (m *Meter) End(err error) {
	defer m.freeSlot()
	if m.cutStream(); m.awaiting {
		m.record(m.model, agentstream.Usage{}, ledger.Cut) // The vendor may have read the request.
	}
	if m.run.IsProbe && err == nil && !m.reported {
		m.account.Learn(reserve.Report{Model: m.model, Began: m.permitted})
	}
	outcome := string(agentstream.CodeEngineFailed)
	if failure, ok := errors.AsType[*agentstream.Error](err); ok {
		outcome = string(failure.Code)
	} else if errors.Is(err, context.Canceled) {
		outcome = ledger.Cancelled
	} else if err == nil {
		outcome = ledger.Done
	}
	m.tab.Close(cmp.Or(m.answeredAs, m.model), outcome)
}

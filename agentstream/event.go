package agentstream

import (
	"fmt"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/internal/jsonx"
)

// Event is one line of an answer: a [Text], [Thinking], [Retract], [ToolCall],
// [Usage], [Warning] or [Ping], and at the end one [Done] or one [*Error].
type Event interface {
	eventType() string
}

// Text is a piece of the main agent's answer.
type Text struct {
	Text string `json:"text"`
}

// Thinking is a piece of the main agent's reasoning.
type Thinking struct {
	Text string `json:"text"`
}

// Retract takes back the ends of the text and the thinking streamed so far,
// because the engine is starting a cut block again.
type Retract struct {
	Text     string `json:"text"`
	Thinking string `json:"thinking"`
}

// ToolCall says that the model called a tool, built-in or bridged.
type ToolCall struct {
	CallID string `json:"callId"`
	// Name is the name that the model used, such as "Bash" or "mcp__dsh__echo".
	Name string `json:"name"`
	// Brief is the call's command, path, pattern, URL or query, cut to 200 characters.
	Brief string `json:"brief"`
	// Subagent marks a call made by one of the engine's own sub-agents.
	Subagent bool `json:"subagent,omitzero"`
	// Bridged is true if the call's [Invocation] is on its way to the host. It is false
	// for a built-in tool, and for a call that is refused before the host hears of it.
	// The text and the [Usage] of the model call that made it have been sent.
	Bridged bool `json:"bridged,omitzero"`
	// More says that another bridged call follows without waiting for this one's reply.
	// It is set only with [Bridge.Parallel].
	More bool `json:"more,omitzero"`
}

// Usage counts the tokens of one model call or, in [Done], of the whole run.
type Usage struct {
	// InputTokens leaves out the tokens read from the cache or written to it.
	InputTokens      int64 `json:"inputTokens"`
	OutputTokens     int64 `json:"outputTokens"`
	CacheReadTokens  int64 `json:"cacheReadTokens"`
	CacheWriteTokens int64 `json:"cacheWriteTokens"`
	// CacheSeconds is how long the vendor keeps what one call wrote to its cache: 300 or 3600.
	// It is 0 for a call that wrote nothing, and in a sum of calls.
	CacheSeconds int64 `json:"cacheSeconds,omitzero"`
}

// Add adds the tokens of more to u.
func (u *Usage) Add(more Usage) {
	u.InputTokens += more.InputTokens
	u.OutputTokens += more.OutputTokens
	u.CacheReadTokens += more.CacheReadTokens
	u.CacheWriteTokens += more.CacheWriteTokens
}

// Warning reports something that went wrong without ending the run.
type Warning struct {
	Message string `json:"message"`
}

// Ping shows that a silent run is still going.
type Ping struct{}

// Done ends a run that succeeded.
type Done struct {
	Model  string `json:"model"`
	TookMs int64  `json:"tookMs"`
	// Usage includes the engine's sub-agents.
	Usage  Usage  `json:"usage"`
	Engine Warmth `json:"engine"`
}

// Warmth says where a run's engine came from.
type Warmth string

// The sources of an engine.
const (
	EngineLive  Warmth = "live"  // it gave this conversation's last answer
	EngineSpare Warmth = "spare" // it was started ahead of the request
	EngineCold  Warmth = "cold"  // it was started for the request
)

// Error ends a run that failed.
type Error struct {
	Message string `json:"message"`
	Code    Code   `json:"code"`
	// Reason says why the run was held, if Code is [CodeHeld].
	Reason HoldReason `json:"reason,omitzero"`
	// Passing means that the failure is transient, so that waiting can end it.
	Passing bool `json:"passing,omitzero"`
	// Retryable means that the failure is transient and that no tool has run.
	Retryable bool `json:"retryable"`
	// Kept means that the gateway kept the run up to its last whole model call.
	// The same messages then resume from there, and repeat no tool.
	Kept              bool  `json:"kept,omitzero"`
	RetryAfterSeconds int64 `json:"retryAfterSeconds,omitzero"`
}

func (e *Error) Error() string { return fmt.Sprintf("%s: %s", e.Code, e.Message) }

// Code is the kind of an [Error].
type Code string

// The error codes.
const (
	CodeAuth            Code = "auth"
	CodeRateLimit       Code = "rate_limit"
	CodeOverloaded      Code = "overloaded"
	CodeContextOverflow Code = "context_overflow"
	CodeInvalidRequest  Code = "invalid_request"
	CodeMaxTurns        Code = "max_turns"
	CodeUpstream        Code = "upstream"
	CodeEngineFailed    Code = "engine_failed"
	CodeShuttingDown    Code = "shutting_down"
	CodeHeld            Code = "held"

	CodeMaxTokens       Code = "max_tokens"
	CodeRefusal         Code = "refusal"
	CodeCreditsRequired Code = "credits_required"
	CodeEngineOutdated  Code = "engine_outdated"
)

func (Text) eventType() string     { return "text" }
func (Thinking) eventType() string { return "thinking" }
func (Retract) eventType() string  { return "retract" }
func (ToolCall) eventType() string { return "tool" }
func (Usage) eventType() string    { return "usage" }
func (Warning) eventType() string  { return "warning" }
func (Ping) eventType() string     { return "ping" }
func (Done) eventType() string     { return "done" }
func (*Error) eventType() string   { return "error" }

// AppendEvent appends the event's line, with its newline, to dst.
func AppendEvent(dst []byte, event Event) ([]byte, error) {
	fields, err := json.Marshal(event, jsonx.Options)
	if err != nil {
		return dst, err
	}
	dst = append(append(append(dst, `{"type":"`...), event.eventType()...), '"')
	if len(fields) > len("{}") {
		dst = append(dst, ',')
	}
	return append(append(dst, fields[1:]...), '\n'), nil
}

// ParseEvent reads one line of an answer.
// It returns nil for a type of event that this package doesn't know.
func ParseEvent(line []byte) (Event, error) {
	var head struct {
		Type string `json:"type"`
	}
	if err := json.Unmarshal(line, &head, jsonx.Options); err != nil {
		return nil, err
	}
	if parse := parsers[head.Type]; parse != nil {
		return parse(line)
	}
	return nil, nil
}

var parsers = map[string]func([]byte) (Event, error){
	"text":     parse[Text],
	"thinking": parse[Thinking],
	"retract":  parse[Retract],
	"tool":     parse[ToolCall],
	"usage":    parse[Usage],
	"warning":  parse[Warning],
	"ping":     parse[Ping],
	"done":     parse[Done],
	"error":    parse[*Error],
}

func parse[E Event](line []byte) (Event, error) {
	var event E
	err := json.Unmarshal(line, &event, jsonx.Options)
	return event, err
}

package ledger

import (
	"bytes"
	"cmp"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/subgate/subgate/agentstream"
)

const (
	// RenewalCause is the cause of a call that is made only to keep a prompt in the vendor's cache.
	RenewalCause = "warm"

	// promptMemory is how far back a gateway that starts looks for each conversation's last call.
	promptMemory = 8 * 24 * time.Hour
	// maxPrompts bounds each of the two generations of a [promptTable].
	maxPrompts = 5000
	// minRewriteTokens is the smallest loss that counts. A resumed engine always rewords the last few lines.
	minRewriteTokens = 1024
)

// Prompt describes what a run sends to the model, so that the ledger can tell why the cache missed it.
type Prompt struct {
	// ConversationID and ForkOf are the request's.
	ConversationID, ForkOf string
	// Continues means that the history has an earlier answer, which the cache could hold.
	Continues      bool
	BuiltinTools   bool
	Tools          []agentstream.Tool
	System, Effort string
}

// fingerprint returns short checksums of the tools and of the rest of the prompt's settings, with a dot between them.
func (p Prompt) fingerprint() []byte {
	tools := crc32.NewIEEE()
	fmt.Fprint(tools, p.BuiltinTools)
	for _, tool := range p.Tools {
		fmt.Fprintf(tools, "%s\x00%s\x00%s", tool.Name, tool.Description, []byte(tool.InputSchema))
	}
	return fmt.Appendf(nil, "%x.%x", tools.Sum32(), crc32.ChecksumIEEE([]byte(p.Effort+"\x00"+p.System)))
}

// cachedPrompt is what a conversation's last call left in the vendor's cache. The zero value is nothing.
type cachedPrompt struct {
	tokens             int64
	model, fingerprint string
	// lifetime is 0 until a call has said how long its entry lasts.
	lifetime time.Duration
	// usedAt is the time of the last call, and neededAt that of the last one that was not a renewal.
	usedAt, neededAt time.Time
}

// after returns what is cached once the call of a record has been made.
func (c cachedPrompt) after(call *usageRecord) cachedPrompt {
	c.tokens, c.usedAt = call.amount[numberCacheRead]+call.amount[numberCacheWrite], call.at
	c.model, c.fingerprint = string(call.text[fieldModel]), string(call.text[fieldFingerprint])
	c.lifetime = cmp.Or(time.Duration(call.cacheSeconds)*time.Second, c.lifetime)
	if !call.is(fieldCause, RenewalCause) {
		c.neededAt = call.at
	}
	return c
}

// assess adds to the record of the conversation's next call what it spent on rewriting, and what renewals saved it.
func (c cachedPrompt) assess(call *usageRecord, rate rates) {
	read, written := call.amount[numberCacheRead], call.amount[numberCacheWrite]
	if read+written < c.tokens/2 {
		return // The history was replaced by a summary, and that is new text.
	}
	if rewritten := min(written, c.tokens-read); rewritten >= minRewriteTokens {
		call.amount[numberRewriteCost] = costOfTokens(rewritten, rate.cacheWrite(time.Duration(call.cacheSeconds)*time.Second))
		call.text[fieldRewrite] = []byte(c.missReason(call))
		return
	}
	if c.usedAt.After(c.neededAt) && c.expiredSince(c.neededAt, call.at) && !call.is(fieldCause, RenewalCause) {
		call.amount[numberSavedCost] = costOfTokens(min(read, c.tokens), rate.cacheWrite(c.lifetime)-rate.cacheRead)
	}
}

func (c cachedPrompt) expiredSince(used, now time.Time) bool {
	return !used.IsZero() && now.Sub(used) >= cmp.Or(c.lifetime, time.Hour)
}

func (c cachedPrompt) missReason(call *usageRecord) agentstream.RewriteReason {
	tools, _, _ := bytes.Cut(call.text[fieldFingerprint], []byte("."))
	switch {
	case c.expiredSince(c.usedAt, call.at):
		return agentstream.RewriteExpired
	case !call.is(fieldModel, c.model):
		return agentstream.RewriteModel
	case !bytes.HasPrefix([]byte(c.fingerprint), fmt.Appendf(nil, "%s.", tools)):
		return agentstream.RewriteTools
	case !call.is(fieldFingerprint, c.fingerprint):
		return agentstream.RewritePrompt
	default:
		return agentstream.RewriteOther
	}
}

// promptTable holds the cached prompts of the conversations that were used last. When the
// recent generation is full it becomes the older one, which bounds the table's memory.
type promptTable struct{ recent, older map[string]cachedPrompt }

func promptKey(caller, conversation []byte) string {
	return string(caller) + "\t" + string(conversation)
}

func (t *promptTable) get(key string) cachedPrompt { return cmp.Or(t.recent[key], t.older[key]) }

// note takes each record. Only those of a conversation's own calls have a fingerprint.
func (t *promptTable) note(r *usageRecord) {
	if len(r.text[fieldFingerprint]) == 0 {
		return
	}
	key := promptKey(r.text[fieldCaller], r.text[fieldConversation])
	cached := t.get(key).after(r)
	if t.recent == nil || len(t.recent) >= maxPrompts {
		t.recent, t.older = map[string]cachedPrompt{}, t.recent
	}
	t.recent[key] = cached
}

// cachedFor returns what the cache last held of the history that a prompt continues.
func (l *Ledger) cachedFor(caller []byte, prompt Prompt) cachedPrompt {
	if !prompt.Continues {
		return cachedPrompt{}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	own, parent := l.prompts.get(promptKey(caller, escape(prompt.ConversationID))), l.prompts.get(promptKey(caller, escape(prompt.ForkOf)))
	parent.neededAt = parent.usedAt // What renewals saved is credited once, to the parent's own next call.
	return cmp.Or(own, parent)
}

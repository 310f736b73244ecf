package doctor

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/subgate/subgate/internal/dsh/dshtest"
	"github.com/subgate/subgate/internal/rig/testbed"
)

// laterLog is a plugin that shows a stored log as later versions write it: the prompt is a message, which
// replaces an earlier one, and a further message adds a section.
const laterLog = `export const inject = ['sessionPersistence']
	export function apply(ctx) {
		const prototype = Object.getPrototypeOf(ctx.sessionPersistence), { inspect } = prototype
		const prompt = (seq, surfaceOp, text) => ({ type: 'system/message', seq, surfaceOp, data: { message: { role: 'system', content: [{ type: 'text', text }] } } })
		const replace = (seq) => ({ op: 'replace', startSeq: seq, endSeq: seq })
		prototype.inspect = async function (...args) {
			const { events, ...stored } = await inspect.apply(this, args)
			return { ...stored, events: events.flatMap((event) => {
				if (event.type !== 'request/header') return event
				const { system, ...header } = event.data.header
				return [prompt(9001, 'append', 'Oldest.'), prompt(9002, 'append', 'A section.'), prompt(9003, replace(9001), 'Older.'),
					prompt(9004, replace(9003), system), { ...event, data: { header } }]
			}) }
		}
	}`

func TestTheLivePromptIsThatOfTheOwnersNewestSession(t *testing.T) {
	d := dshtest.Start(t, dshtest.Options{Model: func(request dshtest.Request) dshtest.Answer {
		if last := request.Messages[len(request.Messages)-1]; last.Content.Text() == "Delegate." && len(request.Tools) > 0 {
			return dshtest.Answer{Tool: "subagent", Args: object{"description": "Help", "prompt": "Help.", "run_in_background": false}}
		}
		return dshtest.Answer{Text: "Done."}
	}})
	d.NewSession("older").Prompt("Hello.")
	mine := d.NewSession("mine")
	mine.Prompt("Hello.")
	const helpers = 4
	for range helpers {
		mine.Prompt("Delegate.")
	}
	d.NewSession(guestPrefix + "1").Prompt("Hello.")
	type logged struct {
		Header loggedRequest `json:"header"`
	}
	prompt := dshtest.Data[logged](mine.Events(), "request/header")[0].Header.System
	d.Stop()

	// The guest and each sub-agent wrote their logs after the owner did.
	for id, age := range map[string]time.Duration{"older": 2 * time.Hour, "mine": time.Hour} {
		logs, _ := filepath.Glob(filepath.Join(d.Home, sessionsFolder, "*", id, "*"))
		for _, log := range logs {
			testbed.Must(t, os.Chtimes(log, time.Time{}, time.Now().Add(-age)))
		}
	}
	p := profileIn(d.Home)
	testbed.Equal(t, "the sessions that aren't a guest's", len(p.ownSessions()), helpers+2)

	plugin := filepath.Join(t.TempDir(), "later.mjs")
	put(t, plugin, laterLog, 0o644)
	useDSH(t, fmt.Sprintf("[{insert: [{id: later, name: %s}]}]", plugin))
	command, _, err := p.findDSH()
	testbed.Must(t, err)
	scratch := &scratchDSH{minRepeat: 900}
	defer scratch.close()
	testbed.Must(t, scratch.start(t.Context(), p, command))
	request, source, err := p.realRequest(t.Context(), scratch)
	testbed.Must(t, err)
	testbed.Equal(t, "the source", source, "the session mine")
	testbed.Equal(t, "the prompt", strings.ReplaceAll(request.System, prompt, "Newest."), "Newest.\n\nA section.")
}

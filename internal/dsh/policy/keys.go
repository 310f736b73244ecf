package policy

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"
)

// The headings of a file. Any key may stand under any of them.
const (
	headingLimits = "limits"
	headingRules  = "rules"
)

var headings = []string{headingLimits, headingRules, "predely", "politiki"}

// key is one setting of a policy file.
type key struct {
	name    string
	oldName string // as dsh-tool-bridge spelled it, where that differs
	heading string // where a new file has it
	example string // what a new file shows, as a comment, for a key that has no fixed default
	meaning string
	field   func(*Policy) field
}

// keys is the one list of settings. Parsing, the new file, the log and the manual's test all read it.
var keys = []key{
	{
		name: "minIntervalSeconds", heading: headingLimits,
		meaning: "The least interval of a repeating reminder, and the ladder's step.",
		field:   func(p *Policy) field { return span{&p.MinInterval, time.Second} },
	},
	{
		name: "maxConsecutiveCount", heading: headingLimits,
		meaning: "Wake-ups in a row with no message from a person.",
		field:   func(p *Policy) field { return count{&p.MaxStreak, 1} },
	},
	{
		name: "streakGapSeconds", heading: headingLimits,
		meaning: "A wake-up that comes at least this long after the previous one doesn't add to the streak; with 0, every wake-up does.",
		field:   func(p *Policy) field { return spanOrZero{span{&p.StreakGap, time.Second}} },
	},
	{
		name: "maxPerDayCount", heading: headingLimits,
		meaning: "Wake-ups for each session in a calendar day.",
		field:   func(p *Policy) field { return count{&p.MaxPerDay, 1} },
	},
	{
		name: "maxPerHourCount", oldName: "maxVChasCount", heading: headingLimits,
		meaning: "Wake-ups for each session in any 60 minutes; 0 sets no limit.",
		field:   func(p *Policy) field { return count{&p.MaxPerHour, 0} },
	},
	{
		name: "maxAutoTurnsCount", heading: headingLimits,
		meaning: "Unattended turns other than wake-ups since your last message, for a session and its sub-agents together.",
		field:   func(p *Policy) field { return count{&p.MaxAutoTurns, 1} },
	},
	{
		name: "attendedMinutes", heading: headingLimits,
		meaning: "How long a turn counts as attended after your last message, answer or approval.",
		field:   func(p *Policy) field { return span{&p.Presence, time.Minute} },
	},
	{
		name: "firstDelaySeconds", heading: headingLimits, example: "60",
		meaning: "The least delay of a one-shot reminder that is set while a human waits; the usual floor if left out.",
		field:   func(p *Policy) field { return span{&p.FirstDelay, time.Second} },
	},
	{
		name: "createLimitCount", heading: headingLimits,
		meaning: "Goals that a session may create within the window.",
		field:   func(p *Policy) field { return count{&p.GoalsPerWindow, 1} },
	},
	{
		name: "createWindowMinutes", heading: headingLimits,
		meaning: "The length of that sliding window.",
		field:   func(p *Policy) field { return span{&p.GoalWindow, time.Minute} },
	},
	{
		name: "blockAfterRoundsCount", heading: headingLimits,
		meaning: "The first round in which the model may declare its goal blocked.",
		field:   func(p *Policy) field { return count{&p.RoundsBeforeBlock, 1} },
	},
	{
		name: "dayZone", heading: headingRules, example: "Europe/Berlin",
		meaning: "The IANA time zone in which a day starts; the machine's if left out.",
		field:   func(p *Policy) field { return zone{&p.DayZone} },
	},
	{
		name: "humanKinds", heading: headingRules,
		meaning: "The kinds of message source that count as a person's message.",
		field:   func(p *Policy) field { return kinds{&p.HumanKinds} },
	},
	{
		name: "intervalMode", oldName: "rezhimIntervala", heading: headingRules,
		meaning: "With ladder, each wake-up in a row delays the next by one more step; with even, it doesn't.",
		field:   func(p *Policy) field { return mode{&p.Mode} },
	},
	{
		name: "evenIntervalSeconds", oldName: "ravnomernoIntervalSeconds", heading: headingRules,
		meaning: "The least delay of a one-shot reminder in even mode.",
		field:   func(p *Policy) field { return span{&p.EvenInterval, time.Second} },
	},
	{
		name: "summarizeStreak", oldName: "rezyumirovatPolosu", heading: headingRules,
		meaning: "Whether to write a notice of a streak's length and times when a human ends it.",
		field:   func(p *Policy) field { return flag{&p.SummarizeStreak} },
	},
	{
		name: "compactBeforeSleep", oldName: "szhimatIstoriyuPeredUdarom", heading: headingRules,
		meaning: "Whether to compact a long session while its cache is warm, if it next wakes after the cache expires.",
		field:   func(p *Policy) field { return flag{&p.CompactBeforeSleep} },
	},
	{
		name: "keepWarm", heading: headingRules,
		meaning: "Whether to renew a sleeping session's prompt cache, when that costs less than writing it again.",
		field:   func(p *Policy) field { return flag{&p.KeepWarm} },
	},
}

// in returns the key's value in p, as a file would have it.
func (k key) in(p Policy) string { return k.field(&p).String() }

func isHeading(name string) bool { return slices.Contains(headings, strings.ToLower(name)) }

// findKey returns the key with the given name or old name, in any letter case.
func findKey(name string) (key, error) {
	const maxTypos = 4
	hint, fewest := "the keys are listed by `subgate policy explain`", min(maxTypos, len(name)/2)+1
	suggest := func(known string) {
		if typos := levenshtein.ComputeDistance(strings.ToLower(name), strings.ToLower(known)); typos < fewest {
			hint, fewest = "did you mean "+known+"?", typos
		}
	}
	for _, k := range keys {
		if strings.EqualFold(name, k.name) || k.oldName != "" && strings.EqualFold(name, k.oldName) {
			return k, nil
		}
	}
	for _, k := range keys {
		suggest(k.name)
		suggest(k.oldName)
	}
	for _, heading := range headings {
		suggest(heading)
	}
	return key{}, fmt.Errorf("unknown key; %s", hint)
}

package alert

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/printable"
)

const (
	// maxListed is how many findings an alert lists, unless it is about more agents than that.
	maxListed = 5
	// maxListedBytes leaves room within [maxTextBytes] for the prefix and the last line.
	maxListedBytes = 3300
)

// paragraph is the part of an alert for the findings that share their words.
type paragraph struct {
	text, advice string
	details      []string
}

// compose words findings of one kind as one alert.
func compose(findings []*Finding) Message {
	m := Message{Kind: findings[0].Kind, Severity: findings[0].Severity}
	for _, f := range findings {
		if f.Severity == Urgent {
			m.Severity = Urgent
		}
		if f.Agent != "" {
			m.Agents = append(m.Agents, f.Agent)
		}
		if f.Session != nil {
			m.Sessions = append(m.Sessions, f.Session.ID)
		}
	}
	m.Agents, m.Sessions = sortedSet(m.Agents), sortedSet(m.Sessions)

	var paragraphs []*paragraph
	// The findings of one event share a paragraph even if their words differ a little, as two gateways' figures may.
	byEvent, listed, size, unlisted := map[string]*paragraph{}, 0, 0, 0
	for _, f := range byTurns(findings) {
		unlisted += f.omitted
		detail, p := f.describe(len(m.Agents) > 1), byEvent[f.Event()]
		if at := slices.IndexFunc(paragraphs, func(p *paragraph) bool { return p.text == f.Text && p.advice == f.Advice }); p == nil && at >= 0 {
			p = paragraphs[at]
		}
		added := len(detail)
		if p == nil {
			added += len(f.Text) + len(f.Advice)
		} else if detail == "" || slices.Contains(p.details, detail) {
			continue
		}
		if listed > 0 && (listed >= max(maxListed, len(m.Agents)) || size+added > maxListedBytes) {
			unlisted++
			continue
		}
		if p == nil {
			p = &paragraph{text: f.Text, advice: f.Advice}
			paragraphs = append(paragraphs, p)
		}
		byEvent[f.Event()], p.details, listed, size = p, append(p.details, detail), listed+1, size+added
	}
	for _, p := range paragraphs {
		m.Lines = slices.Concat(m.Lines, []string{p.text}, p.details, []string{p.advice})
	}
	if unlisted > 0 {
		m.Lines = append(m.Lines, fmt.Sprintf("There are %d more, which `subgate agenda` lists.", unlisted))
	}
	m.Lines = slices.DeleteFunc(m.Lines, func(line string) bool { return line == "" })
	return m
}

// byTurns orders findings so that each agent's first comes before any agent's second, and so none crowds out another's.
func byTurns(findings []*Finding) []*Finding {
	turn, counts := map[*Finding]int{}, map[string]int{}
	for _, f := range findings {
		turn[f] = counts[f.Agent]
		counts[f.Agent]++
	}
	return slices.SortedStableFunc(slices.Values(findings), func(a, b *Finding) int { return cmp.Compare(turn[a], turn[b]) })
}

// describe returns the line for what is particular to a finding, or "" if nothing is.
func (f *Finding) describe(withAgent bool) string {
	if f.Session == nil {
		return f.Detail
	}
	line := NameSession(f.Session)
	if withAgent {
		line += " of " + f.Agent
	}
	return strings.TrimSuffix(line+": "+f.Detail, ": ")
}

// Summary returns a finding as one line.
func (f *Finding) Summary() string { return strings.TrimSpace(f.Text + " " + f.describe(false)) }

// NameSession names a session as its owner knows it. The title is quoted, since the model wrote it.
func NameSession(s *agenda.Session) string {
	if s.Title == "" {
		return "Session " + printable.Excerpt(s.ID, maxIDRunes)
	}
	return fmt.Sprintf("Session %q (%s)", printable.Cut(s.Title, maxTitleRunes), printable.Excerpt(s.ID, maxIDRunes))
}

// sentence joins a statement of ours and its reason, which is someone else's text.
func sentence(statement, reason string) string {
	return strings.TrimSuffix(statement+": "+strings.TrimSuffix(printable.Excerpt(reason, maxDetailRunes), "."), ": ") + "."
}

func sortedSet(list []string) []string { return slices.Compact(slices.Sorted(slices.Values(list))) }

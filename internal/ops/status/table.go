package status

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/printable"
)

const (
	barCells = 10
	unknown  = "-"
	day      = 24 * time.Hour
)

var windowNames = strings.NewReplacer("five_hour", "5h", "seven_day", "7d", "_", " ")

// WriteTable writes a row for each gateway, and below them what is wrong with any.
func WriteTable(w io.Writer, gateways []*Gateway, now time.Time) error {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "AGENT\tPORT\tHEALTH\tACTIVE\tDONE\tFAILED\tCACHE\tPLAN")
	var notes []string
	for _, g := range gateways {
		cells := []string{cmp.Or(g.Agent, unknown), cmp.Or(portOf(g.URL), unknown), g.healthWord(), unknown, unknown, unknown, unknown, unknown}
		if s := g.Status; s != nil {
			copy(cells[3:], []string{
				strconv.Itoa(s.Runs.Active), strconv.FormatInt(s.Runs.Done, 10), strconv.FormatInt(s.Runs.Failed, 10), cacheShare(s), windows(s.Windows, now),
			})
		}
		for i, cell := range cells {
			cells[i] = OneLine(cell)
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
		for _, note := range g.notes(now) {
			notes = append(notes, OneLine(cmp.Or(g.Agent, g.URL)+": "+note))
		}
	}
	table.Flush()
	if len(notes) > 0 {
		fmt.Fprintf(&text, "\n%s\n", strings.Join(notes, "\n"))
	}
	_, err := io.WriteString(w, text.String())
	return err
}

// Verdict returns an error unless every gateway answers, and can work.
func Verdict(gateways []*Gateway) error {
	if slices.ContainsFunc(gateways, func(g *Gateway) bool { return g.Health == nil || !g.Health.OK }) {
		return errors.New("not every gateway is healthy; `subgate doctor` says what to do")
	}
	return nil
}

func (g *Gateway) healthWord() string {
	switch {
	case g.Health == nil:
		return "DOWN"
	case g.Health.OK:
		return "ok"
	case !g.Health.SDK:
		return "NO ENGINE"
	default:
		return "token " + string(g.Health.Token)
	}
}

func (g *Gateway) notes(now time.Time) (notes []string) {
	s := g.Status
	if s == nil {
		return []string{g.Problem}
	}
	for _, problem := range []string{s.Credential.Problem, s.Engines.Problem} {
		if problem != "" {
			notes = append(notes, problem)
		}
	}
	if n := len(s.LastErrors); n > 0 {
		last := s.LastErrors[n-1]
		notes = append(notes, fmt.Sprintf("last error, %s ago: %s: %.200s", span(now.Sub(last.At)), last.Code, last.Message))
	}
	return notes
}

func cacheShare(s *agentstream.Status) string {
	if s.Tokens == (agentstream.Usage{}) {
		return unknown
	}
	return percent(s.CacheShare)
}

func windows(all []agentstream.PlanWindow, now time.Time) string {
	var shown []string
	for _, window := range all {
		text := windowNames.Replace(window.Name) + " "
		switch {
		case window.ResetsAt.IsZero():
			text += bar(window.Utilization)
		case window.ResetsAt.After(now):
			text += bar(window.Utilization) + " resets " + moment(window.ResetsAt.In(now.Location()), now)
		default:
			// The vendor reports only with an answer, so the new figure isn't known.
			text += "has reset"
		}
		shown = append(shown, text)
	}
	return cmp.Or(strings.Join(shown, "  "), unknown)
}

func bar(share float64) string {
	full := int(math.Round(min(max(share, 0), 1) * barCells))
	return fmt.Sprintf("%s%s %4s", strings.Repeat("█", full), strings.Repeat("░", barCells-full), percent(share))
}

func percent(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }

func moment(at, now time.Time) string {
	if at.Sub(now) < day {
		return at.Format("15:04")
	}
	return at.Format("Mon 15:04")
}

func span(d time.Duration) string {
	switch {
	case d < time.Minute:
		return fmt.Sprintf("%d s", max(0, d/time.Second))
	case d < time.Hour:
		return fmt.Sprintf("%d min", d/time.Minute)
	case d < 2*day:
		return fmt.Sprintf("%d h", d/time.Hour)
	default:
		return fmt.Sprintf("%d days", d/day)
	}
}

// OneLine makes another process's text safe to show on one line of a terminal.
func OneLine(text string) string { return printable.Line(text) }

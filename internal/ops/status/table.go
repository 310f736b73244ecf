package status

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/printable"
)

const unknown = "-"

var agentInCommand = regexp.MustCompile("(`sudo subgate (?:resume|agent add)) [^ `]+")

// WriteText writes the plan's windows, a row for each agent, and below them what is wrong or held.
func (r *Report) WriteText(w io.Writer) error {
	parts := slices.DeleteFunc([]string{r.plan(), r.agents(), r.notes()}, func(part string) bool { return part == "" })
	_, err := io.WriteString(w, strings.Join(parts, "\n"))
	return err
}

// plan shows each window as the gateway that heard of it last has it, since all agents share one plan.
func (r *Report) plan() string {
	type figure struct {
		agentstream.PlanWindow
		at time.Time
	}
	latest := map[string]figure{}
	for _, row := range r.Rows {
		if row.Status == nil {
			continue
		}
		for _, window := range row.Status.Windows {
			if old, seen := latest[window.Name]; !seen || row.Status.WindowsAt.After(old.at) {
				latest[window.Name] = figure{window, row.Status.WindowsAt}
			}
		}
	}
	if len(latest) == 0 {
		return ""
	}
	lines := [][]string{{"PLAN", "USED", "RESETS", "AS OF"}}
	for _, name := range slices.Sorted(maps.Keys(latest)) {
		f := latest[name]
		used, resets, age := printable.Bar(f.Utilization), unknown, unknown
		if f.Full {
			used += " FULL"
		}
		if hasReset(f.PlanWindow, r.At) {
			used = "has reset" // The vendor reports only with an answer, so the new figure isn't known.
		} else if !f.ResetsAt.IsZero() {
			resets = printable.Time(f.ResetsAt, r.At)
		}
		if !f.at.IsZero() {
			age = printable.Span(r.At.Sub(f.at)) + " ago"
		}
		lines = append(lines, []string{printable.Window(name), used, resets, age})
	}
	text := table(lines)
	if weeks := r.weeks(); len(weeks) > 0 {
		newest := slices.MaxFunc(weeks, func(a, b *agentstream.Status) int { return a.WindowsAt.Compare(b.WindowsAt) })
		text += printable.Week(newest.Week, r.At) + "\n"
	}
	return text
}

// weeks returns the status of each gateway that knows the current week.
func (r *Report) weeks() (statuses []*agentstream.Status) {
	for _, row := range r.Rows {
		if row.Status != nil && row.Status.Week != nil {
			statuses = append(statuses, row.Status)
		}
	}
	return statuses
}

// weekPerUSD returns the best of the gateways' estimates, which is the lowest, or 0 if none has one.
func (r *Report) weekPerUSD() (lowest float64) {
	for _, s := range r.weeks() {
		if s.Week.PerUSD > 0 && (lowest == 0 || s.Week.PerUSD < lowest) {
			lowest = s.Week.PerUSD
		}
	}
	return lowest
}

func (r *Report) agents() string {
	lines := [][]string{{"AGENT", "PORT", "HEALTH", "DSH", "ACTIVE", "DONE", "FAILED", "CACHE", "TODAY", "BUDGET", "HOLDS"}}
	perUSD := r.weekPerUSD()
	if perUSD > 0 {
		lines[0] = append(lines[0], "WEEK")
	}
	for _, row := range r.Rows {
		figures := slices.Repeat([]string{unknown}, 7)
		if s := row.Status; s != nil {
			figures = []string{
				strconv.Itoa(s.Runs.Active), strconv.FormatInt(s.Runs.Done, 10), strconv.FormatInt(s.Runs.Failed, 10),
				cacheShare(s), fmt.Sprintf("$%.2f", s.Today.USD), budget(s.Today), holdReasons(s.Holds),
			}
		}
		if perUSD > 0 {
			figures = append(figures, partOfWeek(row.Status, perUSD))
		}
		lines = append(lines, append([]string{cmp.Or(row.Agent, unknown), cmp.Or(portOf(row.URL), unknown), cmp.Or(row.Blocked, "ok"), row.DSH.word()}, figures...))
	}
	return table(lines)
}

func table(lines [][]string) string {
	var text strings.Builder
	columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, cells := range lines {
		for i, cell := range cells {
			cells[i] = printable.Line(cell)
		}
		fmt.Fprintln(columns, strings.Join(cells, "\t"))
	}
	columns.Flush()
	return text.String()
}

func (d *DSH) word() string {
	switch {
	case d == nil:
		return unknown
	case d.Running:
		return "running"
	default:
		return "stopped"
	}
}

func budget(today agentstream.Today) string {
	if today.BudgetUSD == 0 {
		return unknown
	}
	return fmt.Sprintf("%s of $%g", printable.Percent(today.UnattendedUSD/today.BudgetUSD), today.BudgetUSD)
}

func partOfWeek(s *agentstream.Status, perUSD float64) string {
	if s == nil || s.Week == nil {
		return unknown
	}
	return "~" + printable.Percent(min(s.Week.USD*perUSD, s.Week.Utilization))
}

func holdReasons(holds []agentstream.Hold) string {
	var reasons []string
	for _, hold := range holds {
		if !slices.Contains(reasons, string(hold.Reason)) {
			reasons = append(reasons, string(hold.Reason))
		}
	}
	return cmp.Or(strings.Join(reasons, ","), unknown)
}

// notes gives each note once, after the agents that it is about.
func (r *Report) notes() string {
	var order []string
	about, wording := map[string][]string{}, map[string]string{}
	add := func(subject string, notes []string) {
		for _, note := range slices.Compact(notes) {
			// Notes that differ only in the agent that their command names are one note.
			general := agentInCommand.ReplaceAllString(note, "$1 AGENT")
			if note != "" && about[general] == nil {
				order, wording[general] = append(order, general), note
			} else {
				wording[general] = general
			}
			about[general] = append(about[general], subject)
		}
	}
	for _, row := range r.Rows {
		add(cmp.Or(row.Agent, "port "+portOf(row.URL)), slices.Concat(row.notes(r.At), row.DSH.notes(), urgentNotes(row.Urgent)))
	}
	if r.Unmatched != nil {
		add(r.Unmatched.Home, append(r.Unmatched.notes(), urgentNotes(r.Unmatched.Urgent)...))
	}
	var text strings.Builder
	for _, note := range order {
		fmt.Fprintln(&text, printable.Line(strings.Join(about[note], ", ")+": "+wording[note]))
	}
	return text.String()
}

// notes may have empty entries.
func (g *Gateway) notes(now time.Time) (notes []string) {
	if g.Health != nil {
		notes = append(notes, g.Health.Problem)
	}
	s := g.Status
	if s == nil {
		return append(notes, g.Problem)
	}
	notes = append(notes, s.Credential.Problem, s.Engines.Problem, s.StateProblem, s.ClockProblem, s.Engines.KeepProblem)
	for _, hold := range s.Holds {
		notes = append(notes, hold.Message)
	}
	if s.Week != nil && !s.Week.UnpacedUntil.IsZero() {
		notes = append(notes, "the pace is lifted until "+printable.Time(s.Week.UnpacedUntil, now))
	}
	if s.ExtraUsage.InUse {
		notes = append(notes, "the vendor now bills calls as extra usage")
	}
	if n := len(s.LastErrors); n > 0 {
		last := s.LastErrors[n-1]
		notes = append(notes, fmt.Sprintf("last error, %s ago: %s: %s", printable.Span(now.Sub(last.At)), last.Code, printable.Cut(last.Message, 200)))
	}
	return notes
}

// notes may have empty entries.
func (d *DSH) notes() []string {
	if d == nil {
		return nil
	}
	notes := []string{d.Unknown}
	if d.Problem != "" {
		notes = append(notes, d.Problem+"; "+d.Remedy)
	}
	if d.Held > 0 {
		notes = append(notes, fmt.Sprintf("work is held in %s; `subgate agenda` says why", printable.Count(d.Held, "session")))
	}
	return notes
}

func urgentNotes(conditions []string) (notes []string) {
	for _, condition := range conditions {
		notes = append(notes, "URGENT: "+condition)
	}
	return notes
}

func cacheShare(s *agentstream.Status) string {
	if s.Tokens == (agentstream.Usage{}) {
		return unknown
	}
	return printable.Percent(s.CacheShare)
}

package usage

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/printable"
)

const (
	// shownRows is how many rows a table has, unless they are hours or days.
	shownRows  = 20
	labelChars = 44
	// idChars is how much of the end of a session's ID tells it from another with its title.
	idChars = 8

	timeLayout = "Mon 2 Jan 2006 15:04"
)

var rewriteReasons = []struct {
	reason agentstream.RewriteReason
	words  string
}{
	{agentstream.RewriteExpired, "the cache had expired"},
	{agentstream.RewriteModel, "the model changed"},
	{agentstream.RewriteTools, "the tools changed"},
	{agentstream.RewritePrompt, "the prompt changed"},
	{agentstream.RewriteOther, "the history was edited or the vendor dropped it"},
}

// WriteTable prints the report for a person: one table for the plan's weight, and another for billed money.
func (r *Report) WriteTable(out io.Writer) error {
	period := "since " + r.Since.Format(timeLayout)
	if !r.Until.IsZero() {
		period = "from " + r.Since.Format(timeLayout) + " until " + r.Until.Format(timeLayout)
	}
	text := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	hasPlan, hasBill := !isEmpty(r.Plan.Spent), !isEmpty(r.Billed.Spent)
	if !hasPlan && !hasBill {
		fmt.Fprintf(text, "Nothing was spent %s.\n", period)
	}
	if hasPlan {
		fmt.Fprintf(text, "On the plan %s. Dollars are at list price: a weight, not a bill.\n", period)
		r.writeSection(text, r.Plan, false)
	}
	if hasPlan && hasBill {
		fmt.Fprintln(text)
	}
	if hasBill {
		fmt.Fprintf(text, "Billed %s, to an API key or as extra usage. This is real money.\n", period)
		r.writeSection(text, r.Billed, true)
	}
	if len(r.Stopped) > 0 {
		fmt.Fprintf(text, "Read from disk, because no gateway answered: %s.\n", strings.Join(r.Stopped, ", "))
	}
	if r.Unreadable > 0 {
		fmt.Fprintf(text, "Left out: %d of the ledger's lines, which are damaged.\n", r.Unreadable)
	}
	return text.Flush()
}

func (r *Report) writeSection(out io.Writer, total agentstream.UsageTotals, billed bool) {
	heading := "WEIGHT"
	if billed {
		heading = "BILLED"
	} else if total.WeekPercent > 0 {
		heading += "\tWEEK"
	}
	writeRow := func(label string, spent agentstream.Spent, last string) {
		if total.WeekPercent > 0 {
			last = fmt.Sprintf("~%.1f%%\t%s", spent.WeekPercent, last)
		}
		fmt.Fprintf(out, "%s\t%s\t%s\n", label, cells(spent), last)
	}

	fmt.Fprintf(out, "%s\tCALLS\tINPUT\tCACHED\tOUTPUT\tUNATTENDED\tREWRITES\t%s\tSHARE\n", strings.ToUpper(r.By), heading)
	rest, shown := total.Spent, 0
	for _, row := range r.Rows {
		if row.Billed != billed {
			continue
		}
		if shown++; shown <= shownRows || r.isByTime() {
			writeRow(r.label(row), row.Spent, bar(row.USD, total.USD))
			subtract(&rest, row.Spent)
		}
	}
	if shown > shownRows && !r.isByTime() {
		writeRow("all others", rest, bar(rest.USD, total.USD))
	}
	writeRow("total", total.Spent, runs(total.Spent))
	writeNotes(out, total)
}

// writeNotes prints the lines under a table.
func writeNotes(out io.Writer, total agentstream.UsageTotals) {
	if total.WeekPercent > 0 {
		fmt.Fprintln(out, "WEEK is an estimate of the percent of the plan's weekly limit.")
	}
	if total.RewriteUSD > 0 {
		fmt.Fprintf(out, "Writing history to the cache again took %s (%s):\n", dollars(total.RewriteUSD), percent(total.RewriteUSD, total.USD))
		for _, why := range rewriteReasons {
			if usd := total.Rewrites[why.reason]; usd > 0 {
				fmt.Fprintf(out, "  %s because %s\n", dollars(usd), why.words)
			}
		}
	}
	if total.RenewalUSD > 0 || total.SavedUSD > 0 {
		verdict := "so they saved " + dollars(total.SavedUSD-total.RenewalUSD)
		if total.SavedUSD < total.RenewalUSD {
			verdict = "so they have yet to pay for themselves"
		}
		fmt.Fprintf(out, "Cache renewals took %s and avoided %s of rewrites, %s.\n", dollars(total.RenewalUSD), dollars(total.SavedUSD), verdict)
	}
	if total.CutCalls > 0 {
		fmt.Fprintf(out, "≥ marks a lower bound: %d of the calls were cut short.\n", total.CutCalls)
	}
}

// subtract takes away the figures that a row shows. The other rows can't be summed, since a gateway sends only the most expensive.
func subtract(whole *agentstream.Spent, part agentstream.Spent) {
	whole.Add(agentstream.Spent{
		Calls: -part.Calls, CutCalls: -part.CutCalls,
		USD: -part.USD, UnattendedUSD: -part.UnattendedUSD, RewriteUSD: -part.RewriteUSD, WeekPercent: -part.WeekPercent,
		Usage: agentstream.Usage{
			InputTokens: -part.InputTokens, OutputTokens: -part.OutputTokens, CacheReadTokens: -part.CacheReadTokens, CacheWriteTokens: -part.CacheWriteTokens,
		},
	})
	whole.WeekPercent = max(whole.WeekPercent, 0) // Rounding may leave it just below.
}

func (r *Report) label(row *Row) string {
	label := cmp.Or(row.Title, row.Key, "(none)")
	if r.isByTime() && strings.Contains(label, "T") {
		label = strings.Replace(label, "T", " ", 1) + ":00"
	}
	label = printable.Cut(label, labelChars)
	if row.Title != "" && slices.ContainsFunc(r.Rows, func(other *Row) bool {
		return (other.Key != row.Key || other.Agent != row.Agent) && other.Title == row.Title
	}) {
		id := []rune(row.Key)
		label += " (" + string(id[max(0, len(id)-idChars):]) + ")"
	}
	if row.Agent != "" && len(r.Agents) > 1 {
		label = row.Agent + ": " + label
	}
	return printable.Line(label)
}

func cells(spent agentstream.Spent) string {
	input := spent.InputTokens + spent.CacheReadTokens + spent.CacheWriteTokens
	cost := dollars(spent.USD)
	if spent.CutCalls > 0 {
		cost = "≥" + cost
	}
	return fmt.Sprintf("%d\t%s\t%s\t%s\t%s\t%s\t%s", spent.Calls, tokens(input), percent(float64(spent.CacheReadTokens), float64(input)),
		tokens(spent.OutputTokens), percent(spent.UnattendedUSD, spent.USD), dollars(spent.RewriteUSD), cost)
}

// runs counts the runs, and those among them that didn't finish.
func runs(spent agentstream.Spent) string {
	var text strings.Builder
	fmt.Fprintf(&text, "runs: %d", spent.Runs)
	for _, part := range []struct {
		count int64
		word  string
	}{{spent.HeldRuns, "held"}, {spent.CancelledRuns, "stopped"}, {spent.FailedRuns, "failed"}} {
		if part.count > 0 {
			fmt.Fprintf(&text, ", %d %s", part.count, part.word)
		}
	}
	return text.String()
}

func dollars(usd float64) string {
	if usd >= 0.0001 && usd < 0.01 {
		return fmt.Sprintf("$%.4f", usd)
	}
	return fmt.Sprintf("$%.2f", max(usd, 0))
}

func tokens(count int64) string {
	switch n := float64(count); {
	case n >= 1e9:
		return fmt.Sprintf("%.1fG", n/1e9)
	case n >= 1e6:
		return fmt.Sprintf("%.1fM", n/1e6)
	case n >= 1e3:
		return fmt.Sprintf("%.1fk", n/1e3)
	default:
		return fmt.Sprint(count)
	}
}

func share(part, whole float64) float64 {
	if whole <= 0 {
		return 0
	}
	return min(max(part/whole, 0), 1)
}

func percent(part, whole float64) string { return printable.Percent(share(part, whole)) }

func bar(part, whole float64) string { return printable.Bar(share(part, whole)) }

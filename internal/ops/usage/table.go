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
)

// WriteTable prints the report for a person.
func (r *Report) WriteTable(out io.Writer) error {
	since := r.Since.Format("Mon 2 Jan 2006 15:04")
	if r.Total == (agentstream.Spent{}) && r.Unreadable == 0 {
		_, err := fmt.Fprintf(out, "Nothing was spent since %s.\n", since)
		return err
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "Since %s\n", since)
	fmt.Fprintf(table, "%s\tCALLS\tINPUT\tCACHED\tOUTPUT\tUNATTENDED\tCOST\tSHARE\n", strings.ToUpper(r.By))
	rows := r.Rows
	if !r.isByTime() {
		rows = rows[:min(len(rows), shownRows)]
	}
	rest := r.Total
	for _, row := range rows {
		fmt.Fprintf(table, "%s\t%s\t%s\n", r.label(row), cells(row.Spent), bar(row.USD, r.Total.USD))
		takeAway(&rest, row.Spent)
	}
	if len(rows) < len(r.Rows) {
		fmt.Fprintf(table, "all others\t%s\t%s\n", cells(rest), bar(rest.USD, r.Total.USD))
	}
	fmt.Fprintf(table, "total\t%s\t%s\n\n", cells(r.Total), runs(r.Total))
	fmt.Fprintln(table, "Costs are at list price. On a plan they are a weight, not a bill.")
	if r.Total.CutCalls > 0 {
		fmt.Fprintf(table, "≥ is a lower bound: %d of the calls were cut short.\n", r.Total.CutCalls)
	}
	if r.Unreadable > 0 {
		fmt.Fprintf(table, "Left out: %d of the ledger's lines, which are damaged.\n", r.Unreadable)
	}
	return table.Flush()
}

// takeAway subtracts the figures that a row shows. The other rows can't be summed, since a gateway sends only the dearest.
func takeAway(whole *agentstream.Spent, part agentstream.Spent) {
	whole.Add(agentstream.Spent{Calls: -part.Calls, CutCalls: -part.CutCalls, USD: -part.USD, UnattendedUSD: -part.UnattendedUSD, Usage: agentstream.Usage{
		InputTokens: -part.InputTokens, OutputTokens: -part.OutputTokens, CacheReadTokens: -part.CacheReadTokens, CacheWriteTokens: -part.CacheWriteTokens,
	}})
	whole.USD = max(whole.USD, 0) // Rounding may leave it just below.
}

func (r *Report) label(row *Row) string {
	label := cmp.Or(row.Title, row.Key, "(none)")
	if r.isByTime() && strings.Contains(label, "T") {
		label = strings.Replace(label, "T", " ", 1) + ":00"
	}
	label = printable.Cut(label, labelChars)
	if row.Title != "" && slices.ContainsFunc(r.Rows, func(other *Row) bool { return other != row && other.Title == row.Title }) {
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
	return fmt.Sprintf("%d\t%s\t%s\t%s\t%s\t%s", spent.Calls, tokens(input), percent(float64(spent.CacheReadTokens), float64(input)),
		tokens(spent.OutputTokens), percent(spent.UnattendedUSD, spent.USD), cost)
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
	if usd > 0 && usd < 0.01 {
		return fmt.Sprintf("$%.4f", usd)
	}
	return fmt.Sprintf("$%.2f", usd)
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

package policy

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

// DSH's own floors, as of the tested version. They decide nothing here: DSH enforces them.
const (
	dshMinRepeat         = 300 * time.Second
	dshRoundsBeforeBlock = 3
)

// maxRungsShown is how much of a long ladder is printed.
const maxRungsShown = 12

// Setting is a key's value in force, and its origin: a file and line, "default" or "strict".
type Setting struct{ Key, Value, Origin string }

// Settings lists the policy's values.
func (l Loaded) Settings() []Setting {
	var settings []Setting
	for _, k := range keys {
		s := Setting{k.name, k.in(l.Policy), "default"}
		place, set := l.origins[k.name]
		switch {
		case set:
			s.Origin = place.String()
		case l.IsStrict():
			s.Origin = "strict"
		case k.name == "dayZone":
			s.Value = "the machine's (" + time.Now().Format("MST") + ")"
		}
		settings = append(settings, s)
	}
	return settings
}

// Remarks lists the values that are valid, yet won't do what they seem to say.
func (p Policy) Remarks() []string {
	var remarks []string
	if p.MinInterval < dshMinRepeat {
		remarks = append(remarks, fmt.Sprintf("DSH's own floor of %s s between repeats is higher than minIntervalSeconds %s, so it decides for repeating reminders",
			seconds(dshMinRepeat), seconds(p.MinInterval)))
	}
	if p.RoundsBeforeBlock < dshRoundsBeforeBlock {
		remarks = append(remarks, fmt.Sprintf("DSH's own floor of %d rounds before blocked is higher than blockAfterRoundsCount %d, so it decides",
			dshRoundsBeforeBlock, p.RoundsBeforeBlock))
	}
	if !slices.Contains(p.HumanKinds, KindUser) {
		remarks = append(remarks, "humanKinds leaves out user, so a message typed in DSH doesn't end a streak")
	}
	return remarks
}

// Explain writes each value with its origin, the delays that follow, and the remarks.
func (l Loaded) Explain(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if l.IsStrict() {
		fmt.Fprint(table, "The strict policy applies.\n\n")
	}
	fmt.Fprintln(table, "KEY\tVALUE\tORIGIN")
	for _, s := range l.Settings() {
		fmt.Fprintf(table, "%s\t%s\t%s\n", s.Key, s.Value, s.Origin)
	}

	fmt.Fprintf(table, "\nWAKE-UPS IN A ROW\tLEAST DELAY OF THE NEXT (%s)\n", l.Mode)
	rung := func(streak int) {
		fmt.Fprintf(table, "%d\t%s s (%s)\n", streak, seconds(l.Floor(streak)), Brief(l.Floor(streak)))
	}
	for streak := range min(l.MaxStreak-1, maxRungsShown) {
		rung(streak)
	}
	if l.MaxStreak-1 > maxRungsShown {
		fmt.Fprintln(table, "...\t...")
	}
	rung(l.MaxStreak - 1)
	fmt.Fprintf(table, "%d\tnone is allowed until a human speaks\n", l.MaxStreak)

	for _, remark := range l.Remarks() {
		fmt.Fprintf(table, "\nNote: %s.\n", remark)
	}
	return table.Flush()
}

func seconds(d time.Duration) string { return decimal(d.Seconds()) }

// Brief writes 1h30m for 1h30m0s, and 2h for 2h0m0s.
func Brief(d time.Duration) string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String())
}

package doctor

import (
	"fmt"
	"io"
	"strings"

	"github.com/subgate/subgate/internal/printable"
)

// Outcome is the result of a check.
type Outcome string

// These are the outcomes. Only Failed makes the report fail.
const (
	Passed  Outcome = "ok"
	Warned  Outcome = "warn" // it works, with a risk that may have been chosen
	Skipped Outcome = "skip" // it can't be checked from here
	Failed  Outcome = "fail"
)

// Check is the result of one check. docs/doctor.md describes each by name.
type Check struct {
	// Subject is the gateway, engine or profile that was checked.
	Subject string  `json:"subject"`
	Name    string  `json:"name"`
	Outcome Outcome `json:"status"`
	Detail  string  `json:"detail"`
	Fix     string  `json:"fix,omitzero"`
}

// Report holds every check, grouped by subject.
type Report struct {
	OK     bool    `json:"ok"`
	Checks []Check `json:"checks"`
}

// Count returns the number of checks with an outcome.
func (r *Report) Count(outcome Outcome) (n int) {
	for _, check := range r.Checks {
		if check.Outcome == outcome {
			n++
		}
	}
	return n
}

// Verdict returns an error if any check failed.
func (r *Report) Verdict() error {
	if r.OK {
		return nil
	}
	return fmt.Errorf("%d of the checks failed", r.Count(Failed))
}

// WriteText writes a line for each check, with its fix below it.
func (r *Report) WriteText(w io.Writer) error {
	var text strings.Builder
	subject := ""
	for _, check := range r.Checks {
		if check.Subject != subject {
			if subject != "" {
				text.WriteByte('\n')
			}
			subject = check.Subject
			fmt.Fprintln(&text, printable.Line(subject))
		}
		outcome := string(check.Outcome)
		if check.Outcome == Failed {
			outcome = "FAIL"
		}
		fmt.Fprintf(&text, "  %-4s  %-14s  %s\n", outcome, check.Name, printable.Line(check.Detail))
		if check.Fix != "" {
			fmt.Fprintf(&text, "%24sfix: %s\n", "", printable.Line(check.Fix))
		}
	}
	fmt.Fprintf(&text, "\nOf %d checks: %d ok, %d warn, %d skip, %d fail.\n",
		len(r.Checks), r.Count(Passed), r.Count(Warned), r.Count(Skipped), r.Count(Failed))
	_, err := io.WriteString(w, text.String())
	return err
}

// finding is a [Check] that has yet to be given its subject and name.
type finding struct {
	outcome     Outcome
	detail, fix string
}

func pass(format string, args ...any) finding { return find(Passed, format, args...) }
func warn(format string, args ...any) finding { return find(Warned, format, args...) }
func skip(format string, args ...any) finding { return find(Skipped, format, args...) }
func fail(format string, args ...any) finding { return find(Failed, format, args...) }

func find(outcome Outcome, format string, args ...any) finding {
	return finding{outcome: outcome, detail: fmt.Sprintf(format, args...)}
}

func (f finding) withFix(format string, args ...any) finding {
	f.fix = fmt.Sprintf(format, args...)
	return f
}

// section gathers the checks of one subject.
type section struct {
	subject string
	checks  []Check
}

func (s *section) add(name string, f finding) {
	s.checks = append(s.checks, Check{s.subject, name, f.outcome, f.detail, f.fix})
}

// skip records checks that an earlier failure has made impossible.
func (s *section) skip(reason string, names ...string) {
	for _, name := range names {
		s.add(name, skip("%s", reason))
	}
}

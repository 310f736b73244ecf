package usage_test

import (
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/ops/instance"
	"github.com/subgate/subgate/internal/ops/usage"
	"github.com/subgate/subgate/internal/peer"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

func TestParseSince(t *testing.T) {
	now := time.Date(2027, 3, 1, 15, 4, 0, 0, time.FixedZone("", 7200))
	for text, want := range map[string]string{
		"24h": "02-28 15:04", "90M": "03-01 13:34", " 7d": "02-22 15:04", "today": "03-01 00:00", "Yesterday": "02-28 00:00",
		"2027-01-05": "01-05 00:00", "2027-01-05 08:30": "01-05 08:30", "2027-01-05T08:30:00Z": "01-05 10:30",
		"": "", "24": "", "-1h": "", "0d": "", "-2d": "", "d": "", "monday": "", "2027-02-30": "",
	} {
		since, err := usage.ParseSince(text, now)
		if got := since.In(now.Location()).Format("01-02 15:04"); (err != nil) != (want == "") || err == nil && got != want {
			t.Errorf("%q gives %s and %v, want %q", text, got, err, want)
		}
	}
}

func matches(t *testing.T, got, pattern string) {
	t.Helper()
	if !regexp.MustCompile("(?s)" + pattern).MatchString(got) {
		t.Errorf("got\n%s\nwant a match of %s", got, pattern)
	}
}

func TestALongTableShowsTheMostExpensive(t *testing.T) {
	report := usage.Report{Query: usage.Query{By: usage.BySession}}
	for i := range 30 {
		spent := agentstream.Spent{Calls: 1, USD: float64(30 - i), CutCalls: int64(i / 29)}
		report.Rows = append(report.Rows, &usage.Row{UsageRow: agentstream.UsageRow{Key: fmt.Sprint("id\t\x1b", i, strings.Repeat("x", 99)), Spent: spent}})
		report.Plan.Spent.Add(spent)
	}
	report.Rows = report.Rows[:25] // A gateway leaves out the cheapest.
	var table strings.Builder
	testbed.Must(t, report.WriteTable(&table))
	matches(t, table.String(), `\nid  0x+… +1 .*\nid  19x+… [^\n]*\nall others +10 [^\n]*≥\$55.00 .*total +30 .*lower bound: 1 of`)
}

func TestSessionsWithOneTitleAreToldApart(t *testing.T) {
	report := usage.Report{Query: usage.Query{By: usage.BySession}, Plan: agentstream.UsageTotals{Spent: agentstream.Spent{Calls: 3}}}
	for _, session := range [][2]string{{"session-1111-aaaaaaaa", "Trip"}, {"b", "Trip"}, {"c", "Taxes"}} {
		report.Rows = append(report.Rows, &usage.Row{Title: session[1], UsageRow: agentstream.UsageRow{Key: session[0]}})
	}
	var table strings.Builder
	testbed.Must(t, report.WriteTable(&table))
	matches(t, table.String(), `\nTrip \(aaaaaaaa\) .*\nTrip \(b\) .*\nTaxes  `)
}

// spend makes a call of that many dollars.
func spend(t *testing.T, g *trial.Gateway, session, cause string, dollars int64) error {
	reply := scripted.Say("ok")
	reply.Usage = agentstream.Usage{InputTokens: 5, OutputTokens: dollars*40_000 - 1}
	g.Model.Play(scripted.Steps(reply))
	_, err := g.Client.Ask(t.Context(), &agentstream.Request{
		Messages: []agentstream.Message{agentstream.UserText("hi")}, BuiltinTools: new(false), Model: "claude-opus-5",
		ConversationID: session, Cause: cause, Unattended: cause != "human",
	})
	return err
}

func TestSeveralAgents(t *testing.T) {
	t.Parallel()
	one, two := testbed.Start(t, trial.Options{}), testbed.Start(t, trial.Options{})
	testbed.Must(t, errors.Join(spend(t, one, "s1", "human", 1), spend(t, one, "s2", "goal", 3), spend(t, two, "s1", "goal", 6)))
	agents := []*instance.Agent{{URL: one.URL, DSHHome: t.TempDir()}, {URL: two.URL}, {User: "stopped"}}
	published := agenda.Open(agents[0].DSHHome, slog.New(slog.DiscardHandler))
	published.Set(agenda.Session{ID: "s1", Title: "Plan the trip"})
	published.Close()

	name := peer.User(one.UID).String()
	for by, pattern := range map[string]string{
		"session": name + `: s1 +1 [^\n]* 100% +\$0.00 +\$6.00 +█+░+ +60%\n` + name + `: s2 [^\n]*\n` + name + `: Plan the trip [^\n]* 0% +\$0.00 +\$1.00 `,
		"Agent":   name + ` +1 [^\n]*\n` + name + ` +2 [^\n]* 75% +\$0.00 +\$4.00 `,
		"cause":   `\ngoal +2 [^\n]*\$9.00 [^\n]*\nhuman +1 `,
		"hour":    `\n\d{4}-\d\d-\d\d \d\d:00 `,
	} {
		report, err := usage.Gather(t.Context(), agents, usage.Query{Since: time.Now().Add(-time.Hour), By: by})
		if report == nil || err == nil || !strings.HasPrefix(err.Error(), "stopped: ") {
			t.Fatalf("got %v and %v, want a report, and an error for the one agent", report, err)
		}
		var table strings.Builder
		testbed.Must(t, report.WriteTable(&table))
		matches(t, table.String(), `a weight, not a bill.*`+pattern+`.*total +3 [^\n]*\$10.00 `)
	}
}

func TestTheCommands(t *testing.T) {
	t.Parallel()
	g := testbed.Start(t, trial.Options{Env: []string{"GATEWAY_DAILY_USD=2"}})
	run := func(args ...string) string {
		output, err := g.Command(args...).CombinedOutput()
		return fmt.Sprintf("%s%v", output, err)
	}
	matches(t, run("usage"), `^Nothing was spent since .*<nil>$`)
	matches(t, run("pause", "--for", "2h"), `work is paused until \w+ \d+ .*<nil>$`)
	matches(t, fmt.Sprint(spend(t, g, "s", "goal", 3)), `^held: .*paused`)
	matches(t, run("resume"), `may resume\n<nil>$`)
	testbed.Must(t, spend(t, g, "s", "goal", 3))
	matches(t, run("resume"), `not paused, but .*\$3.00 today`)
	matches(t, run("usage", "--since", "yesterday", "--by", "model", "--json"), `"key": "claude-opus-5",\s+"calls": 1,.*"usd": 3,.*<nil>$`)
	for _, args := range []string{"usage --by colour", "usage --since soon", "usage --until soon", "usage --since 1h --until 2h", "pause --for 0", "pause --for="} {
		matches(t, run(strings.Fields(args)...), `^subgate: --\w+ must be .*exit status 1$`)
	}
	matches(t, run("usage", "--until", "1h"), `^Nothing was spent from .* until .*<nil>$`)
	testbed.Must(t, g.Stop())
	matches(t, run("usage"), `\ns +1 .*\$3.00 .*no gateway answered.*<nil>$`)
	matches(t, run("pause"), "`subgate serve`\nexit status 1$")
}

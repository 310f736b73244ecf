package dsh

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/agenda"
	"github.com/subgate/subgate/internal/dsh/host"
	"github.com/subgate/subgate/internal/dsh/rpc"
	"github.com/subgate/subgate/internal/printable"
)

const (
	commandUsage   = "Use /subgate, /subgate pause, /subgate pause 2h, /subgate resume or /subgate resume --unpaced 12h."
	commandTimeout = 10 * time.Second
)

// order matches a pause or a resume, as typed here or in a terminal, with its spaces removed.
var order = regexp.MustCompile(`^(?:(pause)(?:(?:--)?for=?)?(.*)|(resume)(?:(?:--)?unpaced=?(.+))?)$`)

var methodCommand = rpc.NewMethod[commandLine, commandResult](rpc.Bridge, "command/run")

// commandLine is a person's /subgate in a session, with the text that follows it.
type commandLine struct {
	Session host.Session `json:"session"`
	Text    string       `json:"text"`
}

// commandResult is shown to the person, and never to the model. DSH's page clips it to one row until that is opened.
type commandResult struct {
	Text   string `json:"text"`
	Failed bool   `json:"failed,omitzero"`
}

// connector returns a client of the owner's gateway.
type connector = func() (*agentstream.Client, error)

// startCommand registers /subgate.
func startCommand(dsh *host.Host, connect connector) {
	methodCommand.Handle(dsh.Conn, func(ctx context.Context, line commandLine) (commandResult, error) {
		if dsh.Guest(line.Session) != nil {
			return commandResult{"/subgate is not available in this session.", true}, nil
		}
		ctx, cancel := context.WithTimeout(ctx, commandTimeout)
		defer cancel()
		if words := strings.Fields(strings.ToLower(line.Text)); len(words) > 0 {
			return pauseOrResume(ctx, connect, words), nil
		}
		now := time.Now()
		lines := append(describeGateway(ctx, connect, now), describeSession(dsh.Config.Home, line.Session.ID, now)...)
		return commandResult{Text: strings.Join(lines, "\n")}, nil
	})
}

func pauseOrResume(ctx context.Context, connect connector, words []string) commandResult {
	parts := order.FindStringSubmatch(strings.Join(words, ""))
	if parts == nil {
		return commandResult{commandUsage, true}
	}
	verb, span := parts[1]+parts[3], parts[2]+parts[4]
	length, err := time.ParseDuration(cmp.Or(span, "0"))
	if err != nil || length < 0 || verb == "pause" && len(words) > 1 && length == 0 {
		return commandResult{commandUsage, true}
	}

	var spending agentstream.Spending
	client, err := connect()
	switch {
	case err != nil:
	case verb == "pause":
		spending, err = client.Pause(ctx, length)
	case span != "":
		spending, err = client.ResumeUnpaced(ctx, length)
	default:
		spending, err = client.Resume(ctx)
	}
	switch {
	case err != nil:
		return commandResult{fmt.Sprintf("The gateway did not %s: %v", verb, err), true}
	case verb == "pause":
		return commandResult{Text: "Paused. Your new messages are still answered.\n" + strings.Join(describeHolds(spending), "\n")}
	case len(spending.Holds) > 0:
		return commandResult{Text: "Resumed, but a hold remains.\n" + strings.Join(describeHolds(spending), "\n")}
	default:
		return commandResult{Text: "Resumed. Held work continues."}
	}
}

// describeGateway puts all the figures on its first line, since the page may show no more.
func describeGateway(ctx context.Context, connect connector, now time.Time) []string {
	var status agentstream.Status
	client, err := connect()
	if err == nil {
		status, err = client.Status(ctx)
	}
	if err != nil {
		return []string{fmt.Sprintf("The gateway doesn't answer: %v", err)}
	}
	var figures []string
	if len(status.Holds) > 0 {
		figures = append(figures, fmt.Sprintf("Held (%s)", status.Holds[0].Reason))
	}
	for _, w := range status.Windows {
		figure := fmt.Sprintf("%s %.0f%%", printable.Window(w.Name), 100*w.Utilization)
		if w.ResetsAt.After(now) {
			figure += " until " + printable.Time(w.ResetsAt, now)
		}
		figures = append(figures, figure)
	}
	if status.Week != nil && status.Week.PaceLine > 0 {
		figures = append(figures, "Pace line "+printable.Percent(status.Week.PaceLine))
	}
	today := fmt.Sprintf("Today: $%.2f at list price, $%.2f unattended", status.Today.USD, status.Today.UnattendedUSD)
	if status.Today.BudgetUSD > 0 {
		today += fmt.Sprintf(" of a budget of $%.2f", status.Today.BudgetUSD)
	}
	lines := []string{strings.Join(append(figures, today), " · ") + "."}
	if week := status.Week; week != nil {
		lines = append(lines, printable.Week(week, now))
		if week.Own > 0 {
			lines = append(lines, fmt.Sprintf("This agent has used about %s of it.", printable.Percent(week.Own)))
		}
	}
	lines = append(lines, describeHolds(status.Spending)...)
	if status.Credential.Problem != "" {
		lines = slices.Insert(lines, 0, "The credential doesn't work: "+status.Credential.Problem)
	}
	return lines
}

func describeHolds(spending agentstream.Spending) (lines []string) {
	for _, hold := range spending.Holds {
		lines = append(lines, "Held: "+hold.Message+".")
	}
	return lines
}

func describeSession(home, id string, now time.Time) []string {
	published, err := agenda.Read(home)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		published = &agenda.Agenda{}
	case err != nil:
		return []string{fmt.Sprintf("The agenda can't be read: %v", err)}
	}
	var session agenda.Session
	if at := slices.IndexFunc(published.Sessions, func(s agenda.Session) bool { return s.ID == id }); at >= 0 {
		session = published.Sessions[at]
	}
	if !session.HasWork() {
		return append([]string{"This session has no reminder, goal or held work."}, session.Describe(now)...)
	}
	return session.Describe(now)
}

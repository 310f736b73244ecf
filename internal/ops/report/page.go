package report

import (
	"cmp"
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/alert"
	"github.com/subgate/subgate/internal/printable"
)

const (
	// maxColors is how many agents the chart tells apart. The rest share one band.
	maxColors = 6
	// maxEntries bounds the list under the timeline.
	maxEntries = 100
	day        = 24 * time.Hour
)

//go:embed page.html
var pageText string

var pageTemplate = template.Must(template.New("page").Funcs(template.FuncMap{
	"percent": printable.Percent,
	"join":    strings.Join,
}).Parse(pageText))

// page is a report with the geometry of its drawings. Every position is a percentage, from the left or from the top.
type page struct {
	*Report
	// Chart is nil if there is no week.
	Chart    *chart
	Timeline timeline
	// Colors has the number of each agent's color, by name.
	Colors map[string]int
}

// WriteHTML writes the report as one page that has no scripts and loads nothing.
func (r *Report) WriteHTML(w io.Writer) error {
	p := &page{Report: r, Timeline: r.timeline(), Colors: map[string]int{}}
	if r.Week != nil {
		p.Chart = r.chart()
		for _, band := range p.Chart.Bands {
			p.Colors[band.Name] = band.Color
		}
	}
	return pageTemplate.Execute(w, p)
}

// When returns a time as briefly as a reader of the page needs it.
func (p *page) When(at time.Time) string {
	if at = at.In(p.Until.Location()); p.Until.Sub(at).Abs() < 6*day {
		return at.Format("Mon 15:04")
	}
	return at.Format("2 Jan 15:04")
}

// itemList shows the first few items, and the rest on request.
type itemList struct {
	First, Rest []shownItem
	Unlisted    int
}

type shownItem struct {
	Item
	When string
}

// List returns the list for some of a number of items.
func (p *page) List(items []Item, count int) itemList {
	const shownAtOnce = 3
	shown := make([]shownItem, len(items))
	for i, item := range items {
		shown[i] = shownItem{item, p.When(item.At)}
	}
	first := min(len(shown), shownAtOnce)
	return itemList{shown[:first], shown[first:], count - len(items)}
}

// Totals counts the work of all agents.
func (p *page) Totals() (totals struct{ Done, Waiting, Failed int }) {
	for _, a := range p.Agents {
		if w := a.Work; w != nil {
			totals.Done, totals.Waiting, totals.Failed = totals.Done+w.Guests.Answered, totals.Waiting+w.WaitingCount, totals.Failed+w.FailedCount
			for _, n := range w.Done {
				totals.Done += n
			}
		}
	}
	return totals
}

// scale places times along a drawing.
type scale struct{ start, end time.Time }

func (s scale) x(at time.Time) float64 {
	return round(min(max(100*float64(at.Sub(s.start))/float64(max(s.end.Sub(s.start), 1)), 0), 100))
}

func round(x float64) float64 { return float64(int(x*100+0.5)) / 100 }

// y places a part of the week.
func y(utilization float64) float64 { return round(100 - 100*min(max(utilization, 0), 1)) }

// point returns a point in the form that SVG's polygon and polyline take.
func (s scale) point(at time.Time, utilization float64) string {
	return fmt.Sprintf("%g,%g ", s.x(at), y(utilization))
}

type tick struct {
	X     float64
	Label string
}

// ticks returns a tick at each midnight, or at every few hours if the scale is short.
func (s scale) ticks(zone *time.Location) (ticks []tick) {
	const maxTicks = 8
	span, hours, layout := s.end.Sub(s.start), 24, "Mon"
	switch {
	case span > maxTicks*day:
		hours, layout = 24*int(span/(4*day)+1), "2 Jan"
	case span <= 2*day:
		steps := []int{1, 2, 4, 6, 12}
		hours, layout = steps[slices.IndexFunc(steps, func(step int) bool { return span <= 4*time.Duration(step)*time.Hour })], "15:04"
	}
	year, month, date := s.start.In(zone).Date()
	for n := 0; ; n += hours {
		at := time.Date(year, month, date, n, 0, 0, 0, zone)
		if !at.Before(s.end) {
			return ticks
		}
		// A label at the very edge would stick out.
		if x := s.x(at); x > 3 && x < 96 {
			ticks = append(ticks, tick{x, at.Format(layout)})
		}
	}
}

// chart is the week by agent, against the pace line.
type chart struct {
	// Bands are stacked from the bottom.
	Bands []band
	// Total, Pace and Forecast are the points of lines. The last two may be empty.
	Total, Pace, Forecast string
	ReserveY, NowX, NowY  float64
	Ticks                 []tick
}

type band struct {
	Name string
	// Color is 0 for the band that several agents share.
	Color  int
	Used   float64
	Points string
}

func (r *Report) chart() *chart {
	w := r.Week
	s := scale{w.Start(), w.ResetsAt}
	c := &chart{Bands: r.bands(s), ReserveY: y(w.ReserveLine), NowX: s.x(r.Until), NowY: y(w.Utilization), Ticks: s.ticks(r.Until.Location())}
	for _, p := range w.History {
		c.Total += s.point(p.At, p.Utilization)
	}
	c.Total += s.point(r.Until, w.Utilization)
	const paceStep = 6 * time.Hour
	for at := s.start; w.PaceLine > 0 && at.Before(s.end); at = at.Add(paceStep) {
		line := agentstream.PaceLine(w.ResetsAt, at)
		c.Pace += s.point(at, line) + s.point(at.Add(paceStep), line)
	}
	if w.ReserveAt.After(r.Until) {
		c.Forecast = s.point(r.Until, w.Utilization) + s.point(w.ReserveAt, w.ReserveLine)
	} else if w.Forecast > 0 && w.ReserveAt.IsZero() {
		c.Forecast = s.point(r.Until, w.Utilization) + s.point(w.ResetsAt, w.Forecast)
	}
	return c
}

// bands stacks the agents' estimated parts of the week, the largest at the bottom.
func (r *Report) bands(s scale) (bands []band) {
	var times []time.Time
	for at := s.start; at.Before(r.Until) && at.Before(s.end); at = at.Add(time.Hour) {
		times = append(times, at)
	}
	times = append(times, r.Until)
	agents := slices.DeleteFunc(slices.Clone(r.Agents), func(a *Agent) bool { return len(a.History) == 0 })
	slices.SortStableFunc(agents, func(a, b *Agent) int { return cmp.Compare(b.usedAt(r.Until), a.usedAt(r.Until)) })

	heights := make([]float64, len(times))
	for len(agents) > 0 {
		b, members := band{Name: agents[0].Name, Color: len(bands) + 1}, agents[:1]
		if len(bands) == maxColors {
			b, members = band{Name: printable.Count(len(agents), "other agent")}, agents
		}
		var bottom, top []string
		for i, at := range times {
			bottom, b.Used = append(bottom, s.point(at, heights[i])), 0
			for _, a := range members {
				b.Used += a.usedAt(at)
			}
			heights[i] += b.Used
			top = append(top, s.point(at, heights[i]))
		}
		slices.Reverse(bottom)
		b.Points = strings.Join(append(top, bottom...), "")
		bands, agents = append(bands, b), agents[len(members):]
	}
	return bands
}

// usedAt returns the agent's part of the week at a time.
func (a *Agent) usedAt(at time.Time) float64 {
	n := sort.Search(len(a.History), func(i int) bool { return a.History[i].At.After(at) })
	if n == 0 {
		return 0
	}
	return a.History[n-1].Utilization
}

// timeline shows the holds and the alerts of the period, as a lane for each agent that had any and as a list.
type timeline struct {
	Lanes []lane
	Ticks []tick
	// Entries has the newest first, and Omitted counts those that are left out.
	Entries []entry
	Omitted int
}

type lane struct {
	Name  string
	Marks []entry
}

// entry is a hold or an alert.
type entry struct {
	At time.Time
	// Class is "hold" or a severity.
	Class, Agents, Text string
	X, Width            float64
}

func (r *Report) timeline() (t timeline) {
	s := scale{r.Since, r.Until}
	t.Ticks = s.ticks(r.Until.Location())
	alerts := make([]entry, len(r.Alerts))
	for i, raised := range r.Alerts {
		class := alert.Warning
		if raised.Severity == alert.Urgent {
			class = alert.Urgent
		}
		alerts[i] = entry{At: raised.At, Class: string(class), Agents: cmp.Or(strings.Join(raised.Agents, ", "), "watcher"), Text: raised.Text, X: s.x(raised.At)}
	}
	for _, a := range r.ByUse() {
		l := lane{Name: a.Name}
		for _, h := range cmp.Or(a.Work, &Work{}).Holds {
			end, text := r.Until, fmt.Sprintf("Held (%s) for %s so far.", h.Reason, length(r.Until.Sub(h.Since)))
			if !h.Until.IsZero() {
				end, text = h.Until, fmt.Sprintf("Held (%s) for %s.", h.Reason, length(h.Until.Sub(h.Since)))
			}
			l.Marks = append(l.Marks, entry{At: h.Since, Class: "hold", Agents: a.Name, Text: text, X: s.x(h.Since), Width: round(s.x(end) - s.x(h.Since))})
		}
		t.Entries = append(t.Entries, l.Marks...)
		for i, raised := range r.Alerts {
			if slices.Contains(raised.Agents, a.Name) {
				l.Marks = append(l.Marks, alerts[i])
			}
		}
		if len(l.Marks) > 0 {
			t.Lanes = append(t.Lanes, l)
		}
	}
	t.Entries = append(t.Entries, alerts...)
	slices.SortStableFunc(t.Entries, func(a, b entry) int { return b.At.Compare(a.At) })
	t.Omitted = max(0, len(t.Entries)-maxEntries)
	t.Entries = t.Entries[:len(t.Entries)-t.Omitted]
	return t
}

// length is like [printable.Span], but doesn't round most of an hour away.
func length(d time.Duration) string {
	if minutes := d % time.Hour; d > time.Hour && d < day && minutes >= time.Minute {
		return printable.Span(d) + " " + printable.Span(minutes)
	}
	return printable.Span(d)
}

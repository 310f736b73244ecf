package ledger

import "cmp"

// Day is the spending of the present calendar day, in dollars at list price.
type Day struct {
	// USD is all of it, and UnattendedUSD the part that wasn't [Attended].
	USD, UnattendedUSD float64
	// ScheduledUSD and PacedUSD are what those audiences took from the plan. They leave out billed money.
	ScheduledUSD, PacedUSD float64
	// GuestsOver holds the cost of each guest conversation that has reached the limit, by its ID.
	GuestsOver map[string]float64
}

// Day returns today's spending. A guestLimit of 0 is no limit.
func (l *Ledger) Day(guestLimit float64) Day {
	l.mu.Lock()
	defer l.mu.Unlock()
	today := dayOf(l.now())
	l.catchUpLocked(today)
	saved, unsaved := &l.open.cost, cmp.Or(l.unsavedCost[today], &dayCost{})
	day := Day{
		USD: toUSD(saved.all + unsaved.all), UnattendedUSD: toUSD(saved.unattended + unsaved.unattended),
		ScheduledUSD: toUSD(saved.scheduled + unsaved.scheduled), PacedUSD: toUSD(saved.paced + unsaved.paced),
	}
	if guestLimit <= 0 {
		return day
	}
	day.GuestsOver = map[string]float64{}
	for _, guests := range []map[string]nanoUSD{saved.guests, unsaved.guests} {
		for id, cost := range guests {
			if len(unsaved.guests) > 0 {
				cost = saved.guests[id] + unsaved.guests[id]
			}
			if toUSD(cost) >= guestLimit {
				day.GuestsOver[unescape(id)] = toUSD(cost)
			}
		}
	}
	return day
}

// dayCost sums records for a [Day].
type dayCost struct {
	all, unattended, scheduled, paced nanoUSD
	// guests is by escaped conversation ID, and has no zeros.
	guests map[string]nanoUSD
}

// add adds a record's cost, or subtracts it if sign is -1.
func (c *dayCost) add(sign int64, r *usageRecord) {
	cost := sign * r.amount[numberCost]
	c.all += cost
	if !r.is(fieldAudience, string(Attended)) {
		c.unattended += cost
	}
	switch id := string(r.text[fieldConversation]); {
	case r.is(fieldAudience, string(Guest)) && id != "":
		if c.guests == nil {
			c.guests = map[string]nanoUSD{}
		}
		if c.guests[id] += cost; c.guests[id] == 0 {
			delete(c.guests, id)
		}
	case r.billed():
	case r.is(fieldAudience, string(Scheduled)):
		c.scheduled += cost
	case r.is(fieldAudience, string(Paced)):
		c.paced += cost
	}
}

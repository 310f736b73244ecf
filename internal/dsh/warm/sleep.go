// Package warm keeps the vendor's prompt cache alive while a session sleeps.
//
// The vendor forgets a prompt that nobody has read for an hour, or for five minutes with an API key, and
// writing it again costs at least twelve times as much as reading it. So when a session is known to need
// the model soon enough, a [Keeper] reads its prompt with a minimal model call just before it would expire.
package warm

import "time"

// Sleep says when an idle session will next call the model. The zero value means that nothing is due.
type Sleep struct {
	// Until is when a reminder, a hold or a back-off ends the sleep. It is zero if no such time is known.
	Until time.Time
	// AwaitsJob means that a background job or a sub-agent will end the sleep, at a time that nobody knows.
	AwaitsJob bool
}

package agentstream

import "fmt"

// Refusal is the gateway's answer to a request for which it starts no stream.
// On the wire it is the "error" member of the body.
type Refusal struct {
	// Status is the HTTP status.
	Status  int         `json:"-"`
	Type    RefusalType `json:"type"`
	Message string      `json:"message"`
}

func (r *Refusal) Error() string { return fmt.Sprintf("%s: %s", r.Type, r.Message) }

// RefusalType is the kind of a [Refusal].
type RefusalType string

// The kinds of refusal.
const (
	RefusedBadJSON      RefusalType = "bad_json"
	RefusedBadRequest   RefusalType = "bad_request"
	RefusedForbidden    RefusalType = "forbidden"
	RefusedGuest        RefusalType = "plan_not_for_guests"
	RefusedNotFound     RefusalType = "not_found"
	RefusedTooLarge     RefusalType = "too_large"
	RefusedBusy         RefusalType = "busy"
	RefusedNoCredential RefusalType = "no_credential"
	RefusedNoWorkDir    RefusalType = "no_work_dir"
	RefusedShuttingDown RefusalType = "shutting_down"
)

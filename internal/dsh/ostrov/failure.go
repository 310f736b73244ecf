package ostrov

import (
	"fmt"

	"github.com/subgate/subgate/internal/dsh/tools"
)

// Code says what is known about the effect of a failed call.
type Code string

const (
	// Refused means that nothing was changed: either the call was not sent, or the service rejected it.
	Refused Code = "OSTROV_API_REFUSED"
	// Unknown means that sending began, and the service may have acted.
	Unknown Code = "OSTROV_API_UNKNOWN"
	// RecoveryRequired means that a write was not sent, because the store of request keys is missing or damaged.
	RecoveryRequired Code = "OSTROV_API_RECOVERY_REQUIRED"
)

// Failure is the outcome of a call that produced no result.
type Failure struct {
	Code Code
	// reason is shown to the model, which may be talking to a guest.
	reason string
	// cause may contain paths and addresses, so it is only logged.
	cause error
}

// Message tells the model what happened and what to do. It ends with the reason.
func (f *Failure) Message() string {
	advice := "The call was refused and changed nothing."
	switch f.Code {
	case Unknown:
		advice = "The outcome is not established: the service may have acted. Do not repeat the call; tell the user."
	case RecoveryRequired:
		advice = "Nothing was sent. Reads still work, but writes wait for the operator to run `subgate ostrov init`; do not repair anything yourself."
	}
	return fmt.Sprintf("%s: %s Reason: %s", f.Code, advice, f.reason)
}

func (f *Failure) forDSH() *tools.Failure {
	return &tools.Failure{Code: string(f.Code), Message: f.Message()}
}

func refused(reason string, cause error) *Failure {
	return &Failure{Code: Refused, reason: reason, cause: cause}
}

func unknown(reason string, cause error) *Failure {
	return &Failure{Code: Unknown, reason: reason, cause: cause}
}

package ostrov

import (
	"fmt"

	"github.com/subgate/subgate/internal/dsh/tools"
)

// Code says what is known of a call that failed.
type Code string

const (
	// Refused means that nothing was changed: the call wasn't sent, or the service turned it down.
	Refused Code = "OSTROV_API_REFUSED"
	// Unknown means that sending began, and the service may have acted.
	Unknown Code = "OSTROV_API_UNKNOWN"
	// RecoveryRequired means that a write was not sent, for want of a sound store.
	RecoveryRequired Code = "OSTROV_API_RECOVERY_REQUIRED"
)

// Failure is the outcome of a call that brought no result.
type Failure struct {
	Code Code
	// reason is for the model, which may be talking to a guest.
	reason string
	// cause may name paths and addresses, so it is for the log alone.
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

// Package refusal is the error that the sidecar answers a call with. It is the
// same value in the rules, on the wire and in the SDK.
package refusal

import (
	"fmt"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// An Error says why a call failed and what to do next.
type Error struct {
	Reason  pb.Reason
	Message string
	// Park is why the workflow is parked, if that is the cause.
	Park pb.ParkReason
}

func (e *Error) Error() string { return e.Message }

// New returns an Error with a formatted message.
func New(reason pb.Reason, format string, args ...any) *Error {
	return &Error{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

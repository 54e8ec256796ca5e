package client

import (
	"errors"
	"strconv"

	"github.com/stepkeep/stepkeep/client/internal/transport"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
)

// Halts. Once [Run] has returned one, every later Run returns it, and [Execute]
// returns it whatever the workflow function does. None is recorded as the
// workflow's error. Match them with [errors.Is].
var (
	// ErrParked means that the workflow needs a person. The message says why.
	ErrParked = errors.New("the workflow is parked")
	// ErrUncertain means that a guarded step may or may not have had its effect.
	// The workflow is parked, so it matches ErrParked too.
	ErrUncertain = errors.New("a step is uncertain")
	// ErrMismatch means that the code asked for something other than what is
	// recorded, or has not reached an effect that is. If that parked the workflow,
	// it matches ErrParked too.
	ErrMismatch = errors.New("the code does not match the record")
	// ErrLeaseLost means that another execution has taken the workflow over.
	ErrLeaseLost = errors.New("the lease is lost")
	// ErrCanceled means that the workflow was canceled, which is final.
	ErrCanceled = errors.New("the workflow was canceled")
	// ErrSuspended means that a worker is unloading the workflow, because it has
	// only been waiting or because the worker is stopping. It goes on later.
	ErrSuspended = errors.New("the workflow is being unloaded")
	// ErrRewound means that the workflow is going back to a checkpoint. [Execute]
	// does not return it, but calls the workflow function again.
	ErrRewound = errors.New("the workflow is being rewound")
	// ErrNoSpace means that the sidecar's disk is too full to begin a step.
	ErrNoSpace = errors.New("the sidecar's disk is nearly full")
	// ErrDamaged means that a record that the workflow needs is damaged.
	ErrDamaged = errors.New("the journal is damaged")
	// ErrForbidden means that the sidecar does not admit the token or the user, that it
	// serves another store than the client's, or that the token does not allow the call.
	ErrForbidden = errors.New("the sidecar does not allow this")
	// ErrClosed means that the client was closed.
	ErrClosed = transport.ErrClosed
)

// Other errors. Match them with [errors.Is].
var (
	// ErrBusy is what [Execute] returns with [NoWait] if the workflow has an owner.
	ErrBusy = errors.New("another execution owns the workflow")
	// ErrConflict means that the workflow ID is bound to another name or input, or
	// that a write counted on a version that is gone.
	ErrConflict = errors.New("the request conflicts with what is on record")
	// ErrNotFound means that there is no such workflow, checkpoint or key.
	ErrNotFound = errors.New("not found")
	// ErrNoSidecar means that the client has never reached a sidecar.
	ErrNoSidecar = transport.ErrNoSidecar
	// ErrInvalid means that the SDK was misused, or that something is past a
	// limit. No body was run.
	ErrInvalid = errors.New("invalid use of Stepkeep")
	// ErrTimeout matches the recorded error of a step or a wait that ran out of time.
	ErrTimeout = errors.New("the step timed out")
	// ErrDenied matches the recorded error of a step to which a person said no.
	ErrDenied = errors.New("the approval was denied")
	// ErrExpired matches the recorded error of a step on which nobody decided in time.
	ErrExpired = errors.New("the approval expired")
	// ErrRejected matches the recorded error of an [Audit] that failed its checkpoint.
	ErrRejected = errors.New("the checkpoint was rejected")
	// ErrEffects matches the recorded error of a [Rewind] that has to be told what
	// becomes of the steps that [Effects] returns.
	ErrEffects = errors.New("there have been effects since the checkpoint")
	// ErrUnsettled matches the recorded error of a [Rewind] past a step that may or
	// may not have had its effect.
	ErrUnsettled = errors.New("an effect since the checkpoint is unsettled")
	// ErrRewindLimit matches the recorded error of a [Rewind] past [MaxRewinds].
	ErrRewindLimit = errors.New("the workflow has been rewound too often")
)

var errRestoring = errors.New("a restore must come first")

// ownSentinels are matched by a reason or a code, and never by their text.
var ownSentinels = []error{
	ErrParked, ErrUncertain, ErrMismatch, ErrLeaseLost, ErrCanceled, ErrSuspended, ErrRewound, ErrNoSpace, ErrDamaged, ErrForbidden, ErrClosed,
	ErrBusy, ErrConflict, ErrNotFound, ErrNoSidecar, ErrInvalid, ErrTimeout, ErrDenied, ErrExpired, ErrRejected, ErrEffects, ErrUnsettled,
	ErrRewindLimit, errDraining, errRestoring, errUnrecorded, errPanicked, errRaceLost, errRaceOff,
}

var reasons = map[pb.Reason]error{
	pb.Reason_REASON_INVALID:         ErrInvalid,
	pb.Reason_REASON_LIMIT:           ErrInvalid,
	pb.Reason_REASON_NOT_FOUND:       ErrNotFound,
	pb.Reason_REASON_CONFLICT:        ErrConflict,
	pb.Reason_REASON_BUSY:            ErrBusy,
	pb.Reason_REASON_LEASE_LOST:      ErrLeaseLost,
	pb.Reason_REASON_PARKED:          ErrParked,
	pb.Reason_REASON_UNCERTAIN:       ErrUncertain,
	pb.Reason_REASON_MISMATCH:        ErrMismatch,
	pb.Reason_REASON_CANCELED:        ErrCanceled,
	pb.Reason_REASON_NO_SPACE:        ErrNoSpace,
	pb.Reason_REASON_DAMAGED:         ErrDamaged,
	pb.Reason_REASON_REWOUND:         ErrRewound,
	pb.Reason_REASON_UNAUTHENTICATED: ErrForbidden,
	pb.Reason_REASON_WRONG_STORE:     ErrForbidden,
	pb.Reason_REASON_DENIED:          ErrForbidden,
	pb.Reason_REASON_RESTORING:       errRestoring,
}

var parkReasons = map[pb.ParkReason]error{
	pb.ParkReason_PARK_REASON_UNCERTAIN: ErrUncertain,
	pb.ParkReason_PARK_REASON_MISMATCH:  ErrMismatch,
}

// A refusedError has the sidecar's message, and matches the sentinels above.
type refusedError struct{ refusal *refusal.Error }

func refused(r *refusal.Error) error { return refusedError{r} }

func (e refusedError) Error() string { return e.refusal.Message }

func (e refusedError) Is(target error) bool {
	parked := e.refusal.Park != pb.ParkReason_PARK_REASON_UNSPECIFIED
	return target == reasons[e.refusal.Reason] || parked && (target == ErrParked || target == parkReasons[e.refusal.Park])
}

func invalid(format string, args ...any) error {
	return refused(refusal.New(pb.Reason_REASON_INVALID, format, args...))
}

// checked makes a refusal from package limit or package transport match the sentinels above.
// It returns any other error as it is.
func checked(err error) error {
	if r, ok := errors.AsType[*refusal.Error](err); ok {
		return refused(r)
	}
	return err
}

// An interruptedError says that a step was left without an outcome because the SDK
// ended its context. A workflow function that returns one has not failed.
type interruptedError struct {
	step  string
	cause error
}

func isInterruption(err error) bool {
	_, ok := errors.AsType[*interruptedError](err)
	return ok
}

func (e *interruptedError) Error() string {
	return "step " + strconv.Quote(e.step) + " was interrupted: " + e.cause.Error()
}

func (e *interruptedError) Unwrap() error { return e.cause }

package client

import (
	"errors"
	"strconv"

	"github.com/stepkeep/stepkeep/client/internal/transport"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
)

// These errors are halts. A halt ends the execution, and is never recorded as the workflow's error.
// Once [Run] has returned a halt, every later Run returns it too. [Execute] then returns it,
// whatever the workflow function does. Match them with [errors.Is].
var (
	// ErrParked means that the workflow needs a person. The message says why.
	ErrParked = errors.New("the workflow is parked")
	// ErrUncertain means that a guarded step may or may not have had its effect.
	// The workflow is parked, so it matches ErrParked too.
	ErrUncertain = errors.New("a step is uncertain")
	// ErrMismatch means that the code asked for something other than what is recorded, or has not
	// reached a recorded effect. If the mismatch parked the workflow, the error matches ErrParked
	// too.
	ErrMismatch = errors.New("the code does not match the record")
	// ErrLeaseLost means that another execution has taken the workflow over.
	ErrLeaseLost = errors.New("the lease is lost")
	// ErrCanceled means that the workflow was canceled, which is final.
	ErrCanceled = errors.New("the workflow was canceled")
	// ErrSuspended means that a worker is unloading the workflow, because the workflow has only
	// been waiting or because the worker is stopping. The workflow goes on later.
	ErrSuspended = errors.New("the workflow is being unloaded")
	// ErrRewound means that the workflow is going back to a checkpoint. [Execute] does not return
	// this error. It calls the workflow function again.
	ErrRewound = errors.New("the workflow is being rewound")
	// ErrNoSpace means that the sidecar's disk is too full to begin a step.
	ErrNoSpace = errors.New("the sidecar's disk is nearly full")
	// ErrDamaged means that a record that the workflow needs is damaged.
	ErrDamaged = errors.New("the journal is damaged")
	// ErrForbidden means that the sidecar refuses the caller. It does not accept the token or the
	// user, or the token does not allow the call, or it serves another store than the client's.
	ErrForbidden = errors.New("the sidecar does not allow this")
	// ErrClosed means that the client was closed.
	ErrClosed = transport.ErrClosed
)

// Other errors. Match them with [errors.Is].
var (
	// ErrBusy means that the workflow has an owner. [Execute] returns it only with [NoWait].
	ErrBusy = errors.New("another execution owns the workflow")
	// ErrConflict means that the workflow ID is bound to another name or input, or that a
	// conditional write found another version than it expected.
	ErrConflict = errors.New("the request conflicts with what is on record")
	// ErrNotFound means that there is no such workflow, checkpoint or key.
	ErrNotFound = errors.New("not found")
	// ErrNoSidecar means that the client has never reached a sidecar.
	ErrNoSidecar = transport.ErrNoSidecar
	// ErrInvalid means that the SDK was misused, or that something is over a limit. No body was
	// run.
	ErrInvalid = errors.New("invalid use of Stepkeep")
	// ErrTimeout matches the recorded error of a step or a wait that ran out of time.
	ErrTimeout = errors.New("the step timed out")
	// ErrDenied matches the recorded error of a step whose approval a person denied.
	ErrDenied = errors.New("the approval was denied")
	// ErrExpired matches the recorded error of a step whose approval nobody decided in time.
	ErrExpired = errors.New("the approval expired")
	// ErrRejected matches the recorded error of an [Audit] that rejected its checkpoint.
	ErrRejected = errors.New("the checkpoint was rejected")
	// ErrEffects matches the recorded error of a [Rewind] that would go back past effects, and was
	// not told to keep or redo them. [Effects] lists those steps.
	ErrEffects = errors.New("there have been effects since the checkpoint")
	// ErrUnsettled matches the recorded error of a [Rewind] past a step that may or
	// may not have had its effect.
	ErrUnsettled = errors.New("an effect since the checkpoint is unsettled")
	// ErrRewindLimit matches the recorded error of a [Rewind] past [MaxRewinds].
	ErrRewindLimit = errors.New("the workflow has been rewound too often")
)

var errRestoring = errors.New("a restore must come first")

// ownSentinels are the SDK's own errors. A recorded error matches one of them only by its code, and
// never by its text.
var ownSentinels = []error{
	ErrParked, ErrUncertain, ErrMismatch, ErrLeaseLost, ErrCanceled, ErrSuspended, ErrRewound, ErrNoSpace, ErrDamaged, ErrForbidden,
	ErrClosed,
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

// A refusedError is a refusal that has the sidecar's message, and matches the sentinels above.
type refusedError struct{ refusal *refusal.Error }

func refused(r *refusal.Error) error { return refusedError{r} }

func (e refusedError) Error() string { return e.refusal.Message }

func (e refusedError) Is(target error) bool {
	parked := e.refusal.Park != pb.ParkReason_PARK_REASON_UNSPECIFIED
	matchesPark := parked && (target == ErrParked || target == parkReasons[e.refusal.Park])
	return matchesPark || target == reasons[e.refusal.Reason]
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

package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"
	"unicode"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/credential"
	"github.com/stepkeep/stepkeep/internal/limit"
)

// The codes that the SDK gives to errors.
const (
	codeTimeout     = "timeout"
	codeCanceled    = "canceled"
	codeUnencodable = "unencodable"
	codeTooLarge    = "too_large"
	codeEffects     = "effects"
	codeUnsettled   = "unsettled"
	codeRewindLimit = "rewind_limit"
)

// A StepError is the recorded error of a step. [Run] returns it in place of the body's own error,
// on the first run as on a replay, so that both runs take the same branch.
//
// [errors.Is] and [errors.As] still match the error that the body returned, and the errors that it
// wrapped. errors.Is recognizes a sentinel by its type and message. errors.As recognizes a type by
// its name, and fills in the fields that are strings, numbers, booleans or times. Credentials are
// not recorded.
type StepError struct {
	// Step is the step's ID.
	Step string
	// Code is the code from [NewError] or [RegisterError], or one that Stepkeep gave, such as
	// "timeout". It is otherwise empty.
	Code    string
	Message string
	// Details is nil if the error had none.
	Details json.RawMessage

	chain  chain
	cutOff bool
}

func (e *StepError) Error() string { return fmt.Sprintf("step %q failed: %s", e.Step, e.Message) }

// Is reports whether target is registered under e's code, or was in the body's error. Only a step
// that the workflow itself canceled matches [context.Canceled].
func (e *StepError) Is(target error) bool {
	if e.cutOff && e.Code == codeCanceled && target == context.Canceled {
		return true
	}
	return isRegistered(e.Code, target) || e.chain.is(target)
}

// As rebuilds an error of the target's type, if the body's error had one.
func (e *StepError) As(target any) bool { return e.chain.as(target) }

// recorded returns the error in its recorded form.
func (e *StepError) recorded() *pb.Error {
	recorded := record(NewError(e.Code, e.Message, e.ErrorDetails()))
	recorded.Chain = e.chain
	return recorded
}

// ErrorCode returns e.Code. If e fails an enclosing step or the workflow, that failure then has the
// same code.
func (e *StepError) ErrorCode() string { return e.Code }

// ErrorDetails returns e.Details. If e fails an enclosing step or the workflow, that failure then
// has the same details.
func (e *StepError) ErrorDetails() any {
	if e.Details == nil {
		return nil
	}
	return e.Details
}

// A WorkflowError is the recorded error of a workflow. [Execute] returns it on the first run and on
// every later one. [errors.Is] and [errors.As] match it as they do a [StepError]. If a step's error
// caused it, it wraps that StepError.
type WorkflowError struct {
	// Workflow is the workflow's ID.
	Workflow string
	Code     string
	Message  string
	Details  json.RawMessage

	chain chain
	cause error
}

func (e *WorkflowError) Error() string {
	return fmt.Sprintf("workflow %q failed: %s", e.Workflow, e.Message)
}

// Is reports whether target is registered under e's code, or was in the function's error.
func (e *WorkflowError) Is(target error) bool {
	return isRegistered(e.Code, target) || e.chain.is(target)
}

// As rebuilds an error of the target's type, if the function's error had one.
func (e *WorkflowError) As(target any) bool { return e.chain.as(target) }

func (e *WorkflowError) Unwrap() error { return e.cause }

// NewError returns an error whose code and details are recorded with its message. details is nil,
// or a value that encodes to at most 64 KiB of JSON.
//
// An error type of your own is recorded in the same way if it has the method ErrorCode() string. It
// may also have ErrorDetails() any.
func NewError(code, message string, details any) error { return &codedError{code, message, details} }

type codedError struct {
	code, message string
	details       any
}

func (e *codedError) Error() string     { return e.message }
func (e *codedError) ErrorCode() string { return e.code }
func (e *codedError) ErrorDetails() any { return e.details }

type registration struct {
	code     string
	sentinel error
}

var registry = struct {
	sync.RWMutex
	all []registration
}{all: []registration{
	{codeTimeout, ErrTimeout}, {codeTimeout, context.DeadlineExceeded}, {"denied", ErrDenied}, {"expired", ErrExpired},
	{"conflict", ErrConflict},
	{"not_found", ErrNotFound}, {"rejected", ErrRejected}, {codeEffects, ErrEffects}, {codeUnsettled, ErrUnsettled},
	{codeRewindLimit, ErrRewindLimit},
}}

// RegisterError gives a sentinel error a code. An error that wraps the sentinel is recorded with
// that code, and a recorded error with that code matches the sentinel. Other languages can read the
// code, and it still matches after you change the sentinel's text.
//
// RegisterError returns sentinel, so that it can declare one:
//
//	var ErrDeclined = client.RegisterError("declined", errors.New("card declined"))
//
// It panics if code is empty, is over 256 bytes or has a control character.
func RegisterError(code string, sentinel error) error {
	if err := limit.ID("an error's code", code, limit.Name); err != nil {
		panic(err)
	}
	registry.Lock()
	defer registry.Unlock()
	registry.all = append(registry.all, registration{code, sentinel})
	return sentinel
}

func registrations() []registration {
	registry.RLock()
	defer registry.RUnlock()
	return registry.all // The slice is only ever appended to, so the caller needs no lock.
}

func isRegistered(code string, target error) bool {
	for _, r := range registrations() {
		if r.code == code && errors.Is(r.sentinel, target) {
			return true
		}
	}
	return false
}

// Permanent marks an error that [Retry] should not try again.
func Permanent(err error) error { return mark(err, func(m *markedError) { m.permanent = true }) }

// RetryAfter marks an error after which [Retry] waits exactly d.
func RetryAfter(err error, d time.Duration) error {
	return mark(err, func(m *markedError) { m.delay = new(max(d, 0)) })
}

// NotDone marks an error of a guarded step as proof that the step had no effect, as when a card is
// declined. [Retry] and a resume may then run the step again, and [Reconcile] is not asked.
func NotDone(err error) error { return mark(err, func(m *markedError) { m.notDone = true }) }

// A markedError is an error with the marks of Permanent, RetryAfter and NotDone.
type markedError struct {
	error
	permanent, notDone bool
	delay              *time.Duration
}

func (e *markedError) Unwrap() error { return e.error }

func mark(err error, set func(*markedError)) error {
	if err == nil {
		return nil
	}
	m := marks(err)
	m.error = err
	set(&m)
	return &m
}

// marks returns the marks of an error. It does not look inside errors.Join, because one of several
// joined errors cannot speak for the others.
func marks(err error) markedError {
	for ; err != nil; err = errors.Unwrap(err) {
		if m, ok := err.(*markedError); ok { //nolint:errorlint // see above
			return *m
		}
	}
	return markedError{}
}

type coder interface {
	error
	ErrorCode() string
}

// record returns the recorded form of an error, cut to fit the limits.
func record(err error) *pb.Error {
	links, secrets := chainOf(err)
	message := credential.HideInURLs(hide(err.Error(), secrets))
	e := &pb.Error{Message: limit.Clip(message, limit.ErrorMessage), Chain: links}
	if coded, ok := errors.AsType[coder](err); ok {
		e.Code = printable(coded.ErrorCode(), limit.Name)
		document, unfit := encodeDetails(coded)
		e.DetailsJson = document
		if unfit != nil {
			e.Message = limit.Clip(fmt.Sprintf("%s (its details were left out: %v)", e.GetMessage(), unfit), limit.ErrorMessage)
		}
	}
	for _, r := range registrations() {
		if e.GetCode() == "" && errors.Is(err, r.sentinel) {
			e.Code = r.code
		}
	}
	return e
}

// encodeDetails returns the JSON of an error's details, or "" if it has none.
func encodeDetails(coded coder) (string, error) {
	detailed, ok := coded.(interface{ ErrorDetails() any })
	if !ok || detailed.ErrorDetails() == nil {
		return "", nil
	}
	document, err := encodeJSON(detailed.ErrorDetails())
	if err != nil {
		return "", err
	}
	if err := limit.Size("their JSON", len(document), limit.ErrorDetails); err != nil {
		return "", err
	}
	return string(document), nil
}

func details(e *pb.Error) json.RawMessage {
	if e.GetDetailsJson() == "" {
		return nil
	}
	return json.RawMessage(e.GetDetailsJson())
}

func stepError(id string, e *pb.Error) *StepError {
	return &StepError{Step: id, Code: e.GetCode(), Message: e.GetMessage(), Details: details(e), chain: e.GetChain(), cutOff: e.GetCutOff()}
}

func workflowError(id string, e *pb.Error) error {
	w := &WorkflowError{Workflow: id, Code: e.GetCode(), Message: e.GetMessage(), Details: details(e), chain: e.GetChain()}
	if cause := e.GetCause(); cause != nil {
		w.cause = stepError(cause.GetStepId(), cause.GetError())
	}
	return w
}

// failedSteps returns the step errors anywhere in err's tree.
func failedSteps(err error) (found []*StepError) {
	switch e := err.(type) { //nolint:errorlint // this is the walk
	case *WorkflowError: // The steps in it are another workflow's.
	case *StepError:
		return []*StepError{e}
	case interface{ Unwrap() error }:
		return failedSteps(e.Unwrap())
	case interface{ Unwrap() []error }:
		for _, err := range e.Unwrap() {
			found = append(found, failedSteps(err)...)
		}
	}
	return found
}

// printable is limit.Clip for a name, which may have no control character.
func printable(s string, n int) string {
	return limit.Clip(strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return unicode.ReplacementChar
		}
		return r
	}, s), n)
}

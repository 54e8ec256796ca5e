package client

import (
	"cmp"
	"context"
	"reflect"
	"time"

	"github.com/google/uuid"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/stepid"
)

// Run runs fn as a durable step, and returns its outcome once that is on disk. If the step already
// has an outcome on record, Run returns that outcome and does not call fn.
//
// The result always passes through its recorded form, on the first run too. That form is JSON, or
// raw bytes for a []byte. An error from fn is recorded as well, and is returned as a [*StepError].
//
// If the process dies inside fn, the step runs again with the same idempotency key. To keep an
// effect from being repeated, guard the step with [AtMostOnce] or [Reconcile].
//
// The workflow may cut the step off by ending ctx, as with [context.WithTimeout]. That is recorded
// too. A replay then runs no body, and at once gets the same error, which matches the context's.
//
// If a name is used again in the same scope, the steps are numbered: llm, llm#2. Goroutines can
// share a name if each call has an [Input]. Otherwise give each goroutine its own [Scope].
func Run[T any](ctx context.Context, step string, fn func(context.Context) (T, error), opts ...StepOption) (T, error) {
	var result T
	settings := newStepSettings(opts)
	if err := checkType("the result of a step", reflect.TypeFor[T]()); err != nil {
		return result, invalid("step %q: %v", step, err)
	}
	if r := settings.reconcile; r != nil && r.result != reflect.TypeFor[T]() {
		return result, invalid("step %q returns %v, but its Reconcile function returns %v", step, reflect.TypeFor[T](), r.result)
	}
	read := decode[T]
	if settings.review != nil {
		settings.review.answer = reflect.TypeFor[T]()
		read = decodeAnswer[T]
	}
	err := runStep(ctx, step, settings, recording(fn), func(v value) (err error) {
		result, err = read(v)
		return err
	})
	return result, err
}

// Do is [Run] for a step that has no result.
func Do(ctx context.Context, step string, fn func(context.Context) error, opts ...StepOption) error {
	return runStep(ctx, step, newStepSettings(opts), func(ctx context.Context) (outcome, error) {
		return outcome{value: value{bytes: null, json: true}}, fn(ctx)
	}, func(value) error { return nil })
}

// Now returns the current time in UTC. It is a step named "now", so a replay gets the same time.
func Now(ctx context.Context) (time.Time, error) {
	return Run(ctx, "now", func(context.Context) (time.Time, error) { return time.Now().UTC(), nil }, interchangeable, builtin)
}

// NewID returns a random UUID. It is a step named "new-id", so a replay gets the same one.
func NewID(ctx context.Context) (string, error) {
	return Run(ctx, "new-id", func(context.Context) (string, error) { return uuid.NewString(), nil }, interchangeable, builtin)
}

// interchangeable is the option for a step whose calls may overlap, and take their numbers in any
// order.
func interchangeable(s *stepSettings) { s.interchangeable = true }

// builtin is the option for a step whose body is the SDK's own, and so changes no file.
func builtin(s *stepSettings) { s.builtin = true }

func newStepSettings(opts []StepOption) *stepSettings {
	s := &stepSettings{}
	for _, opt := range opts {
		opt(s)
	}
	return s
}

// An outcome is a result or an error in its recorded form.
type outcome struct {
	value   value
	failure *pb.Error
	// audit is the finding of an audit step, from which the sidecar works out the outcome.
	audit *pb.Audit
	// sequence is the number of the event that holds the outcome, once it is recorded.
	sequence uint64
	// previous is the ID of the step whose outcome was recorded just before. If the code is waiting
	// for that step too, it gets that outcome first.
	previous string
}

// resultOf returns v in its recorded form. If v cannot be recorded the outcome is a failure,
// because the body has run and must not run again.
func resultOf[T any](v T) outcome {
	encoded, failure := encode(v)
	return outcome{value: encoded, failure: failure}
}

// recording wraps fn so that it returns its result in recorded form.
func recording[T any](fn func(context.Context) (T, error)) func(context.Context) (outcome, error) {
	return func(ctx context.Context) (outcome, error) {
		v, err := fn(ctx)
		if err != nil {
			return outcome{}, err
		}
		return resultOf(v), nil
	}
}

// A stepBody is the function of a step, with its result in recorded form.
type stepBody = func(context.Context) (outcome, error)

// runStep takes a step through all its stages, and passes its result to use. A wait has no body.
func runStep(ctx context.Context, name string, settings *stepSettings, body stepBody, use func(value) error) error {
	s, err := newStep(ctx, name, settings, body)
	if err != nil {
		return err
	}
	defer s.leave()
	o, err := s.resolve(ctx)
	return s.deliver(ctx, o, err, use)
}

// newStep checks a call and gives it its ID. If it succeeds, the caller must call leave.
func newStep(ctx context.Context, name string, settings *stepSettings, body stepBody) (_ *step, err error) {
	s := &step{stepSettings: settings, body: body, position: positionOf(ctx)}
	err = s.hashInput(name)
	if !settings.retry.valid() || settings.timeout < 0 {
		err = cmp.Or(err, invalid("step %q has a negative Timeout, or a RetryPolicy with a negative field or a Multiplier under 1", name))
	}
	if err := cmp.Or(err, settings.checkTerms(name), checkPosition(s.position, name)); err != nil {
		return nil, err
	}
	s.frame = s.position.frame
	s.x = s.position.frame.x
	s.key = s.position.path + stepid.Of(name)
	if err := s.openName(); err != nil {
		return nil, s.haltIfAmbiguous(err)
	}
	s.x.addActive(+1)
	s.pastReplay = s.x.replay.isUsedUp()
	s.enterOrder()
	s.identify()
	return s, nil
}

// enterOrder gives the step its ticket in the order of outcomes.
func (s *step) enterOrder() {
	s.ticket = s.x.order.enter(!s.x.replay.isEmpty(), s.frame.managed)
	s.seen = s.ticket.seenThen
}

// leave closes the call, just before it returns to the code.
func (s *step) leave() {
	s.noteForRetry()
	s.x.addActive(-1)
	s.closeName()
	s.x.order.leave(s.ticket)
}

// deliver takes what resolve returned, and gives back the error that the code gets. It passes a
// result to use. It returns only when the outcome is next in the order of the log.
func (s *step) deliver(ctx context.Context, o outcome, err error, use func(value) error) error {
	if err != nil {
		return s.unresolved(ctx, err)
	}
	s.frame.branch.noteSequence(cmp.Or(s.wonAt, o.sequence))
	s.succeeded = o.failure == nil
	if !s.succeeded {
		err = stepError(s.id, o.failure)
	} else if misfit := use(o.value); misfit != nil {
		return s.unresolved(ctx, s.x.mismatch(s.id, misfit))
	}
	s.replayProgress(o.failure)
	if o.failure.GetCutOff() && o.failure.GetCode() == codeCanceled {
		s.x.awaitCancellation(ctx)
	}
	s.x.order.awaitDelivery(s.ticket, o)
	if s.entry != nil && s.waits() {
		s.x.timeouts.noteReplayedWait(ctx, s.id)
	}
	if o.failure.GetCutOff() && o.failure.GetCode() == codeTimeout {
		s.x.expire(ctx)
	}
	return err
}

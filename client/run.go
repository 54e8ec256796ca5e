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

// Run returns the recorded outcome of the named step, after calling fn to get
// one if there is none. It returns only once the outcome is on disk.
//
// The result always comes through its recorded form, which is JSON, or raw bytes
// for []byte. An error from fn is recorded too, and returned as a [*StepError].
//
// If the process dies inside fn, a plain step runs again with the same
// idempotency key. [AtMostOnce] and [Reconcile] guard a step against that.
//
// If the workflow cuts the step off, as with [context.WithTimeout], that is recorded too.
// A replay then gets the same error at once, which matches ctx's, and runs no body.
//
// A name that is used again in the same scope is numbered: llm, llm#2. Goroutines can
// share a name if each call has an [Input]. Otherwise give each its own [Scope].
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
		return outcome{value: value{null, true}}, fn(ctx)
	}, func(value) error { return nil })
}

// Now returns the time at which it first ran, in UTC. It is a step named "now".
func Now(ctx context.Context) (time.Time, error) {
	return Run(ctx, "now", func(context.Context) (time.Time, error) { return time.Now().UTC(), nil }, interchangeable, builtin)
}

// NewID returns a random UUID that a replay gets too. It is a step named "new-id".
func NewID(ctx context.Context) (string, error) {
	return Run(ctx, "new-id", func(context.Context) (string, error) { return uuid.NewString(), nil }, interchangeable, builtin)
}

// interchangeable lets calls of a name overlap, and take their numbers as they come.
func interchangeable(s *stepSettings) { s.interchangeable = true }

// builtin marks a body that changes no file.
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
	// audit is set if the sidecar is to work the outcome out from a finding.
	audit *pb.Audit
	// sequence is the event that holds it, once there is one.
	sequence uint64
	// previous is the step whose outcome must reach the code first, if the code waits for it.
	previous string
}

// resultOf is a failure if v cannot be recorded: the body has run, and must not
// run again.
func resultOf[T any](v T) outcome {
	encoded, failure := encode(v)
	return outcome{value: encoded, failure: failure}
}

// recording returns fn with its result in recorded form.
func recording[T any](fn func(context.Context) (T, error)) func(context.Context) (outcome, error) {
	return func(ctx context.Context) (outcome, error) {
		v, err := fn(ctx)
		if err != nil {
			return outcome{}, err
		}
		return resultOf(v), nil
	}
}

// runStep settles a step, and passes its result to use.
func runStep(ctx context.Context, name string, settings *stepSettings, body func(context.Context) (outcome, error), use func(value) error) error {
	s, err := newStep(ctx, name, settings, body)
	if err != nil {
		return err
	}
	defer s.leave()
	o, err := s.resolve(ctx)
	return s.deliver(ctx, o, err, use)
}

// newStep gives a step its ID. The caller must call leave.
func newStep(ctx context.Context, name string, settings *stepSettings, body func(context.Context) (outcome, error)) (_ *step, err error) {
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
	s.enterOrder()
	s.identify()
	return s, nil
}

func (s *step) enterOrder() {
	s.ticket = s.x.order.enter(!s.x.replay.isEmpty(), s.frame.managed)
	s.seen = s.ticket.seenThen
}

func (s *step) leave() {
	s.noteForRetry()
	s.x.addActive(-1)
	s.closeName()
	s.x.order.leave(s.ticket)
}

// deliver turns what settle returned into what Run does, and waits for the outcome's turn.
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

package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/internal/refusal"
)

// A step is one call of Run. The sidecar decides what may happen to it; this
// side runs the body and reports truthfully.
type step struct {
	named
	*stepSettings
	x         *execution
	inputHash []byte
	body      func(context.Context) (outcome, error)
}

func (s *step) kind() pb.StepKind {
	if s.guarded {
		return pb.StepKind_STEP_KIND_GUARDED
	}
	return pb.StepKind_STEP_KIND_PLAIN
}

// settle returns the step's recorded outcome, or why it has none.
func (s *step) settle(ctx context.Context) (outcome, error) {
	if err := cmp.Or(s.x.halted(), ctx.Err()); err != nil {
		return outcome{}, err
	}
	if r := s.x.replay.take(ctx, s.id); r != nil &&
		r.GetKind() == s.kind() && bytes.Equal(r.GetInputHash(), s.inputHash) && r.GetParentStepId() == s.frame.step.ID {
		return s.x.recorded(ctx, r.GetOutcome())
	}

	for notDone := uint32(0); ; {
		if err := cmp.Or(s.x.halted(), ctx.Err()); err != nil {
			return outcome{}, err
		}
		verdict, sent, err := s.begin(ctx, notDone)
		if err != nil {
			return outcome{}, err
		}
		notDone = 0

		var end *ending
		switch v := verdict.GetVerdict().(type) {
		case *pb.BeginStepResponse_Recorded:
			s.x.replay.fellBehind(v.Recorded)
			return s.x.recorded(ctx, v.Recorded)
		case *pb.BeginStepResponse_Execute:
			s.x.progress.goLive()
			end = s.attempt(ctx, v.Execute, sent)
		case *pb.BeginStepResponse_Uncertain:
			if s.reconcile == nil {
				return outcome{}, uncertain(v.Uncertain.GetMessage())
			}
			if end = s.ask(ctx, s.info(v.Uncertain.GetAttempt(), v.Uncertain.GetIdempotencyKey())); end == nil {
				notDone = v.Uncertain.GetAttempt()
			}
		case *pb.BeginStepResponse_Waiting:
			err = s.x.await(ctx, s)
		default:
			err = errors.New("the sidecar gave a verdict that this SDK does not know; upgrade the SDK")
		}
		if end != nil {
			var final bool
			if final, err = s.finish(end); final {
				return end.outcome, err
			}
		}
		if err != nil {
			return outcome{}, err
		}
	}
}

func uncertain(message string) error {
	return refused(&refusal.Error{Reason: pb.Reason_REASON_UNCERTAIN, Message: message, Park: pb.ParkReason_PARK_REASON_UNCERTAIN})
}

// unsettled returns the error for a step that has no outcome, and halts the
// execution unless the cause concerns this call alone.
func (s *step) unsettled(ctx context.Context, err error) error {
	interrupted := ctx.Err() != nil && (errors.Is(err, ctx.Err()) || errors.Is(err, context.Cause(ctx)))
	if interrupted {
		err = &interruptedError{s.id, ctx.Err()}
	}
	if s.x.halted() == nil && (errors.Is(err, ErrInvalid) || interrupted && s.x.ctx.Err() == nil) {
		return err
	}
	s.frame.halted.Store(true)
	return s.x.halt(err)
}

func (s *step) begin(ctx context.Context, notDone uint32) (*pb.BeginStepResponse, time.Time, error) {
	req := &pb.BeginStepRequest{Lease: s.x.lease, StepId: s.id, InputHash: s.inputHash, ParentStepId: s.frame.step.ID}
	var sent time.Time
	send := func(ctx context.Context) (reply *pb.Reply, err error) {
		reply, sent, err = s.x.c.timedCall(ctx, &pb.Call{Request: &pb.Call_BeginStep{BeginStep: req}})
		return reply, err
	}
	if !s.guarded {
		reply, err := send(ctx)
		return reply.GetBeginStep(), sent, err
	}

	req.Guarded, req.CanReconcile, req.NotDoneAttempt, req.RequestId = true, s.reconcile != nil, notDone, rand.Text()
	if s.timeout > 0 {
		req.Timeout = durationpb.New(s.timeout)
	}
	// Once it is sent, only the reply tells whether an intent was recorded.
	if _, err := s.x.c.connect(ctx); err != nil {
		return nil, sent, err
	}
	reply, err := patiently(ctx, 0, send)
	return reply.GetBeginStep(), sent, err
}

// An ending is what to report of an attempt: one of an outcome, an interruption
// and a doubt.
type ending struct {
	attempt int
	outcome outcome
	// interrupted is why the attempt was stopped.
	interrupted error
	// doubt is why nobody can tell whether it had its effect.
	doubt   string
	notDone bool
	retry   *pb.RetryPolicy
}

func (s *step) info(attempt uint32, key string) StepInfo { return StepInfo{s.id, int(attempt), key} }

// enter returns the context for a body or a Reconcile function that starts at start.
func (s *step) enter(ctx context.Context, f *frame, start time.Time) (context.Context, context.CancelFunc) {
	ctx = (&position{frame: f, path: s.id + "/"}).in(ctx)
	if s.timeout > 0 {
		return context.WithDeadline(ctx, start.Add(s.timeout))
	}
	return ctx, func() {}
}

// attempt runs the body. Its timeout counts from when the claim was sent, so it
// is up no later than the sidecar believes.
func (s *step) attempt(ctx context.Context, claim *pb.Attempt, sent time.Time) *ending {
	f := &frame{x: s.x, step: s.info(claim.GetAttempt(), claim.GetIdempotencyKey())}
	end := &ending{attempt: f.step.Attempt}
	if end.interrupted = cmp.Or(s.x.halted(), ctx.Err()); end.interrupted != nil {
		end.notDone = true
		return end
	}

	bodyCtx, cancel := s.enter(ctx, f, sent)
	defer cancel()
	var err error
	s.guard(func() { end.outcome, err = s.body(bodyCtx) })
	timedOut := err != nil && (bodyCtx.Err() != nil || isTimeout(err))
	f.close()
	if err == nil && !f.halted.Load() {
		return end
	}

	m := marks(err)
	end.notDone = m.notDone
	if f.halted.Load() {
		end.interrupted = s.x.halted()
		return end
	}
	if ctx.Err() != nil {
		// Unless the whole execution is stopping, the workflow would go on
		// without knowing whether the effect happened.
		if end.interrupted = ctx.Err(); s.guarded && !m.notDone && s.x.ctx.Err() == nil {
			end.doubt = "its context was done before it ended: " + err.Error()
		}
		return end
	}

	if s.guarded && !m.notDone && s.reconcile != nil {
		if answer := s.ask(ctx, f.step); answer != nil {
			if answer.doubt != "" {
				answer.doubt = "it failed: " + err.Error() + "; then " + answer.doubt
			}
			return answer
		}
		end.notDone = true
	}
	if s.guarded && !end.notDone && timedOut {
		end.doubt = "it timed out: " + err.Error()
		return end
	}
	end.outcome, end.retry = outcome{failure: record(err)}, s.retry.after(m)
	if timedOut {
		end.outcome.failure.Code = cmp.Or(end.outcome.failure.GetCode(), codeTimeout)
	}
	return end
}

func isTimeout(err error) bool {
	t, ok := errors.AsType[interface {
		error
		Timeout() bool
	}](err)
	return ok && t.Timeout() || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, ErrTimeout)
}

// ask runs the Reconcile function. It returns nil if the attempt had no effect.
func (s *step) ask(ctx context.Context, attempt StepInfo) *ending {
	askCtx, cancel := s.enter(ctx, &frame{x: s.x, step: attempt, reconciling: true}, time.Now())
	defer cancel()
	end := &ending{attempt: attempt.Attempt}
	var happened bool
	var err error
	s.guard(func() { end.outcome, happened, err = s.reconcile.ask(askCtx) })
	switch {
	case err != nil && s.x.ctx.Err() != nil:
		end.interrupted = s.x.ctx.Err()
	case err != nil:
		end.doubt = "the destination could not be asked: " + err.Error()
	case !happened:
		return nil
	}
	return end
}

// report sends an ending to the sidecar.
func (s *step) report(ctx context.Context, end *ending) (*pb.Reply, error) {
	req := &pb.FinishStepRequest{
		Lease: s.x.lease, StepId: s.id, Attempt: uint32(end.attempt), InputHash: s.inputHash, ParentStepId: s.frame.step.ID,
		NotDone: end.notDone, Retry: end.retry,
	}
	switch {
	case end.doubt != "":
		req.Outcome = &pb.FinishStepRequest_Uncertain{Uncertain: clip(end.doubt, limit.ErrorMessage)}
	case end.interrupted != nil:
		req.Outcome = &pb.FinishStepRequest_Interrupted{Interrupted: true}
	case end.outcome.failure != nil:
		req.Outcome = &pb.FinishStepRequest_Error{Error: end.outcome.failure}
	default:
		result, err := s.x.c.send(ctx, s.x.id, end.outcome.value)
		if err != nil {
			return nil, err
		}
		req.Outcome = &pb.FinishStepRequest_Result{Result: result}
	}
	return s.x.c.call(ctx, &pb.Call{Request: &pb.Call_FinishStep{FinishStep: req}})
}

// finish records an ending, and reports whether it is the step's final outcome.
// It outlasts the step's own context, since the work is done.
func (s *step) finish(end *ending) (final bool, err error) {
	reply, err := patiently(s.x.ctx, len(end.outcome.value.bytes), func(ctx context.Context) (*pb.Reply, error) { return s.report(ctx, end) })
	switch state := reply.GetFinishStep().GetState(); {
	case errors.Is(err, ErrInvalid) && end.outcome.value.bytes != nil:
		end.outcome = outcome{failure: &pb.Error{Code: codeUnencodable, Message: err.Error()}}
		return s.finish(end)
	case err != nil:
		return false, err
	case end.doubt != "":
		return false, uncertain(reply.GetFinishStep().GetMessage() + " (" + clip(end.doubt, limit.Note) + ")")
	case end.interrupted != nil:
		return false, end.interrupted
	default:
		return state != pb.StepState_STEP_STATE_RETRYING, nil
	}
}

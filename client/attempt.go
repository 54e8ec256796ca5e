package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/deadline"
)

// An ending is what the SDK reports of an attempt.
type ending struct {
	attempt int
	outcome outcome
	// interrupted is why the attempt was stopped, if it was.
	interrupted error
	// guarded describes a guarded attempt that gave no result. The sidecar decides what follows from it.
	guarded *pb.GuardedEnding
	// notDone is set if the body never started, or if its error is marked with NotDone.
	notDone bool
	retry   *pb.RetryPolicy
	// withdraw is set to end a wait, which has no attempt.
	withdraw bool
}

func (s *step) info(attempt uint32, key string) StepInfo { return StepInfo{s.id, int(attempt), key} }

// enter returns the context for a body or a Reconcile function that starts at start.
func (s *step) enter(ctx context.Context, f *frame, start time.Time) (context.Context, context.CancelFunc) {
	cancel := func() {}
	if s.timeout > 0 {
		ctx, cancel = context.WithDeadline(ctx, start.Add(s.timeout))
	}
	inside := s.position.child(f, s.id+"/")
	inside.base = ctx
	return inside.in(deadline.Given(ctx)), cancel
}

// attempt runs the body. Its timeout counts from when the claim was sent, so it
// is up no later than the sidecar believes.
func (s *step) attempt(ctx context.Context, claim *pb.Attempt, sent time.Time) *ending {
	f := &frame{x: s.x, step: s.info(claim.GetAttempt(), claim.GetIdempotencyKey()), parent: s.id, branch: s.frame.branch, caller: s.frame}
	f.body = f
	f.mayBeRetried = s.retry != nil || s.frame.body != nil && s.frame.body.mayBeRetried
	end := &ending{attempt: f.step.Attempt}
	end.interrupted = cmp.Or(s.x.halted(), ctx.Err())
	if s.peek && end.interrupted == nil {
		end.interrupted = errUnrecorded // a claim that an abandoned call left behind
	}
	if end.interrupted != nil {
		end.notDone = true
		return end
	}

	ctx, unshield := s.shield(ctx)
	defer unshield()
	bodyCtx, cancel := s.enter(ctx, f, sent)
	defer cancel()
	s.x.replay.putBack(s.called)
	var err error
	s.runUserCode(func() { end.outcome, err = s.body(bodyCtx) })
	timedOut := err != nil && (bodyCtx.Err() != nil || isTimeout(err))
	f.close()
	s.called = f.called
	if err == nil && !f.halted.Load() {
		return end
	}

	m := marks(err)
	end.notDone = m.notDone
	// A halt can reach the body without passing its frame: from Spend, or an outer context.
	if halt := s.x.halted(); f.halted.Load() || halt != nil && errors.Is(err, halt) || errors.Is(err, errDraining) {
		end.interrupted = cmp.Or(halt, errDraining)
		return end
	}
	if ctx.Err() == nil && s.x.ctx.Err() != nil && (timedOut || record(err).GetCode() == codeTimeout) {
		// The body has met the deadline of the whole execution through a context of its own.
		end.interrupted = s.x.ctx.Err()
		return end
	}
	if ctx.Err() != nil {
		end.interrupted = ctx.Err()
		if s.guarded && s.x.ctx.Err() == nil {
			end.guarded = &pb.GuardedEnding{BodyEnd: pb.BodyEnd_BODY_END_CUT_OFF, Error: record(err)}
		}
		return end
	}

	failure := record(err)
	if timedOut {
		failure.Code = cmp.Or(failure.GetCode(), codeTimeout)
	}
	end.outcome = outcome{failure: failure}
	end.retry = s.retry.after(m)
	if !s.guarded {
		return end
	}
	end.guarded = &pb.GuardedEnding{BodyEnd: bodyEnd(err, timedOut), Error: failure}
	if s.reconcile == nil || m.notDone {
		return end
	}
	answer := s.askDestination(ctx, f.step)
	if answer.guarded == nil { // The destination has the effect, or the execution is stopping.
		return answer
	}
	end.guarded.Reconcile = answer.guarded.GetReconcile()
	return end
}

// bodyEnd classifies the error of a guarded body that nothing outside it has stopped.
func bodyEnd(err error, timedOut bool) pb.BodyEnd {
	// gRPC reports a done context as a status that does not wrap the context's error.
	code := status.Code(err)
	switch {
	case timedOut || code == codes.DeadlineExceeded:
		return pb.BodyEnd_BODY_END_TIMED_OUT
	case errors.Is(err, context.Canceled) || code == codes.Canceled:
		return pb.BodyEnd_BODY_END_ABORTED
	}
	return pb.BodyEnd_BODY_END_FAILED
}

func isTimeout(err error) bool {
	t, ok := errors.AsType[interface {
		error
		Timeout() bool
	}](err)
	return ok && t.Timeout() || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, ErrTimeout)
}

// askDestination runs the Reconcile function, and returns its answer as an ending.
func (s *step) askDestination(ctx context.Context, attempt StepInfo) *ending {
	ctx, unshield := s.shield(ctx)
	defer unshield()
	askCtx, cancel := s.enter(ctx, &frame{x: s.x, step: attempt, reconciling: true}, time.Now())
	defer cancel()
	end := &ending{attempt: attempt.Attempt}
	var happened bool
	var err error
	s.runUserCode(func() { end.outcome, happened, err = s.reconcile.ask(askCtx) })
	switch {
	case err != nil && s.x.ctx.Err() != nil:
		end.interrupted = s.x.ctx.Err()
	case err != nil:
		why := record(err).GetMessage()
		end.guarded = &pb.GuardedEnding{Reconcile: &pb.GuardedEnding_ReconcileError{ReconcileError: why}}
	case !happened:
		end.guarded = &pb.GuardedEnding{Reconcile: &pb.GuardedEnding_FoundNoEffect{FoundNoEffect: true}}
	}
	return end
}

// report sends an ending to the sidecar.
func (s *step) report(ctx context.Context, end *ending) (*pb.Reply, error) {
	req := &pb.FinishStepRequest{
		Lease:        s.x.lease,
		StepId:       s.id,
		Attempt:      uint32(end.attempt),
		InputHash:    s.boundHash,
		ParentStepId: s.parent,
		MatchHash:    s.matchHash,
		NotDone:      end.notDone,
		Retry:        end.retry,
		RaceWinner:   s.raceWinner,
		Serial:       s.x.serials.Add(1),
		SeenSequence: s.seenSequence(),
		Builtin:      s.isBuiltin(),
	}
	switch {
	case end.guarded != nil:
		req.Outcome = &pb.FinishStepRequest_GuardedEnding{GuardedEnding: end.guarded}
	case end.interrupted != nil || end.withdraw:
		req.Outcome = &pb.FinishStepRequest_Interrupted{Interrupted: true}
	case end.outcome.failure != nil:
		req.Outcome = &pb.FinishStepRequest_Error{Error: end.outcome.failure}
	case end.outcome.audit != nil:
		req.Outcome = &pb.FinishStepRequest_Audit{Audit: end.outcome.audit}
	default:
		result, err := s.x.c.send(ctx, s.x.id, end.outcome.value)
		if err != nil {
			return nil, err
		}
		req.Outcome = &pb.FinishStepRequest_Result{Result: result}
		req.Review = s.review.proto()
	}
	return s.x.c.call(ctx, &pb.Call{Request: &pb.Call_FinishStep{FinishStep: req}})
}

// finish records an ending, and reports whether it is the step's final outcome.
// It outlasts the step's own context, since the work is done.
func (s *step) finish(end *ending) (final bool, err error) {
	reply, err := withGrace(s.x.ctx, len(end.outcome.value.bytes), func(ctx context.Context) (*pb.Reply, error) { return s.report(ctx, end) })
	switch state := reply.GetFinishStep().GetState(); {
	case errors.Is(err, ErrInvalid) && end.outcome.value.bytes != nil:
		end.outcome = outcome{failure: &pb.Error{Code: codeUnencodable, Message: err.Error()}}
		return s.finish(end)
	case errors.Is(err, ErrInvalid) && end.guarded != nil:
		// A sidecar older than this SDK refuses the report. The workflow must not go on as if the step had failed.
		return false, uncertain(fmt.Sprintf("the sidecar refused the end of guarded step %q, and may need an upgrade: %v", s.id, err))
	case err != nil:
		return false, err
	case reply.GetFinishStep().GetUncertainReason() != "":
		return false, uncertain(reply.GetFinishStep().GetMessage() + " (" + reply.GetFinishStep().GetUncertainReason() + ")")
	case end.interrupted != nil:
		return false, end.interrupted
	default:
		s.x.noteOutcome()
		end.outcome.sequence = reply.GetFinishStep().GetSequence()
		end.outcome.previous = reply.GetFinishStep().GetPreviousStepId()
		reviewed := s.review != nil && end.outcome.failure == nil && !end.withdraw // a person may have edited it already
		return !reviewed && end.outcome.audit == nil && (state == pb.StepState_STEP_STATE_SUCCEEDED || state == pb.StepState_STEP_STATE_FAILED), nil
	}
}

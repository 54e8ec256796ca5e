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

// This file runs one attempt of a step's body, and reports to the sidecar how it ended.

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

func (s *step) info(attempt uint32, key string) StepInfo {
	return StepInfo{ID: s.id, Attempt: int(attempt), IdempotencyKey: key}
}

// enter returns the context for a body or a Reconcile function, whose timeout counts from start.
func (s *step) enter(ctx context.Context, f *frame, start time.Time) (context.Context, context.CancelFunc) {
	cancel := func() {}
	if s.timeout > 0 {
		ctx, cancel = context.WithDeadline(ctx, start.Add(s.timeout))
	}
	inside := s.position.child(f, s.id+"/")
	inside.base = ctx
	return inside.in(deadline.Given(ctx)), cancel
}

// bodyFrame returns the frame for one attempt of the step's body.
func (s *step) bodyFrame(info StepInfo) *frame {
	enclosing := s.frame.body
	f := &frame{x: s.x, step: info, parent: s.id, branch: s.frame.branch, caller: s.frame}
	f.body = f
	f.mayBeRetried = s.retry != nil || enclosing != nil && enclosing.mayBeRetried
	return f
}

// attempt runs the body. The body's timeout counts from when BeginStep was sent, so it expires
// no later than the sidecar believes.
func (s *step) attempt(ctx context.Context, claim *pb.Attempt, sent time.Time) *ending {
	f := s.bodyFrame(s.info(claim.GetAttempt(), claim.GetIdempotencyKey()))
	end := &ending{attempt: f.step.Attempt}
	end.interrupted = cmp.Or(s.x.halted(), ctx.Err())
	if s.peek && end.interrupted == nil {
		// A peek begins nothing, so an abandoned call has left this claim behind.
		end.interrupted = errUnrecorded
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

	end.notDone = marks(err).notDone
	// A halt can reach the body without passing through its frame: from Spend, or an outer context.
	halt := s.x.halted()
	returnedHalt := halt != nil && errors.Is(err, halt) || errors.Is(err, errDraining)
	executionDone := s.x.ctx.Err() != nil
	switch {
	case f.halted.Load() || returnedHalt:
		end.interrupted = cmp.Or(halt, errDraining)
	case ctx.Err() != nil:
		end.interrupted = ctx.Err()
		if s.guarded && s.x.ctx.Err() == nil {
			end.guarded = &pb.GuardedEnding{BodyEnd: pb.BodyEnd_BODY_END_CUT_OFF, Error: record(err)}
		}
	case executionDone && (timedOut || record(err).GetCode() == codeTimeout):
		// The body has met the deadline of the whole execution through a context of its own.
		end.interrupted = s.x.ctx.Err()
	default:
		return s.failed(ctx, f.step, err, timedOut)
	}
	return end
}

// failed describes a body that returned an error although nothing outside it had stopped it.
// For a guarded step it also asks the destination, since the effect may have happened.
func (s *step) failed(ctx context.Context, attempt StepInfo, err error, timedOut bool) *ending {
	failure := record(err)
	if timedOut {
		failure.Code = cmp.Or(failure.GetCode(), codeTimeout)
	}
	m := marks(err)
	end := &ending{attempt: attempt.Attempt, outcome: outcome{failure: failure}, notDone: m.notDone, retry: s.retry.after(m)}
	if !s.guarded {
		return end
	}
	end.guarded = &pb.GuardedEnding{BodyEnd: bodyEnd(err, timedOut), Error: failure}
	if s.reconcile == nil || m.notDone {
		return end
	}
	answer := s.askDestination(ctx, attempt)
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

// A timeoutError is an error that can say whether it is a timeout, as a net.Error can.
type timeoutError interface {
	error
	Timeout() bool
}

func isTimeout(err error) bool {
	if t, ok := errors.AsType[timeoutError](err); ok && t.Timeout() {
		return true
	}
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, ErrTimeout)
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
func (s *step) report(ctx context.Context, end *ending) (*pb.FinishStepResponse, error) {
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
	call := &pb.Call{Request: &pb.Call_FinishStep{FinishStep: req}}
	send := func(ctx context.Context, call *pb.Call) (*pb.Reply, error) {
		s.describeEarlyStart(call.GetFinishStep())
		return s.x.call(ctx, call)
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
		req.Review = s.review.proto()
		reply, err := s.x.c.callWith(ctx, s.x.id, call, end.outcome.value, send)
		return reply.GetFinishStep(), err
	}
	reply, err := send(ctx, call)
	return reply.GetFinishStep(), err
}

// finish records an ending, and reports whether end.outcome is the step's final outcome.
// It ignores the step's own context, since the work is done and must be recorded.
func (s *step) finish(end *ending) (final bool, _ error) {
	if s.guarded && end.guarded == nil && end.outcome.failure != nil {
		// This failure stands in for a result. Recording it would tell the workflow that the effect did not happen.
		end.guarded = &pb.GuardedEnding{BodyEnd: pb.BodyEnd_BODY_END_RESULT_LOST, Error: end.outcome.failure}
	}
	report := func(ctx context.Context) (*pb.FinishStepResponse, error) { return s.report(ctx, end) }
	resp, err := withGrace(s.x.ctx, len(end.outcome.value.bytes), report)
	switch {
	case errors.Is(err, ErrInvalid) && end.outcome.value.bytes != nil:
		end.outcome = outcome{failure: &pb.Error{Code: codeUnencodable, Message: err.Error()}}
		return s.finish(end)
	case errors.Is(err, ErrInvalid) && end.guarded != nil:
		// A sidecar older than this SDK refuses the report. The workflow must not go on as if the step had failed.
		return false, uncertain(fmt.Sprintf("the sidecar refused the end of guarded step %q, and may need an upgrade: %v", s.id, err))
	case err != nil:
		return false, err
	case resp.GetUncertainReason() != "":
		return false, uncertain(resp.GetMessage() + " (" + resp.GetUncertainReason() + ")")
	case end.interrupted != nil:
		return false, end.interrupted
	}
	s.x.noteOutcome()
	end.outcome.sequence = resp.GetSequence()
	end.outcome.previous = resp.GetPreviousStepId()

	// After a review or an audit, the outcome on record may not be the one that was sent.
	reviewed := s.review != nil && end.outcome.failure == nil && !end.withdraw
	if reviewed || end.outcome.audit != nil {
		return false, nil
	}
	state := resp.GetState()
	return state == pb.StepState_STEP_STATE_SUCCEEDED || state == pb.StepState_STEP_STATE_FAILED, nil
}

// withdraw ends the step's wait, and reports whether the step turned out to have an outcome already.
func (s *step) withdraw() (hasOutcome bool) {
	hasOutcome, _ = s.finish(&ending{withdraw: true})
	return hasOutcome
}

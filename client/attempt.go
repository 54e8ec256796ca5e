package client

import (
	"cmp"
	"context"
	"errors"
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/credential"
	"github.com/stepkeep/stepkeep/internal/deadline"
	"github.com/stepkeep/stepkeep/internal/limit"
)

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
	// withdraw ends a wait, and no attempt.
	withdraw bool
}

func (s *step) info(attempt uint32, key string) StepInfo { return StepInfo{s.id, int(attempt), key} }

// enter returns the context for a body or a Reconcile function that starts at start.
func (s *step) enter(ctx context.Context, f *frame, start time.Time) (context.Context, context.CancelFunc) {
	cancel := func() {}
	if s.timeout > 0 {
		ctx, cancel = context.WithDeadline(ctx, start.Add(s.timeout))
	}
	inside := s.position.below(f, s.id+"/")
	inside.base = ctx
	return inside.in(deadline.Given(ctx)), cancel
}

// attempt runs the body. Its timeout counts from when the claim was sent, so it
// is up no later than the sidecar believes.
func (s *step) attempt(ctx context.Context, claim *pb.Attempt, sent time.Time) *ending {
	f := &frame{x: s.x, step: s.info(claim.GetAttempt(), claim.GetIdempotencyKey()), parent: s.id, branch: s.frame.branch, caller: s.frame}
	f.body, f.mayBeRetried = f, s.retry != nil || s.frame.body != nil && s.frame.body.mayBeRetried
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
	s.x.replay.restore(s.called)
	var err error
	s.guard(func() { end.outcome, err = s.body(bodyCtx) })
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
		// Unless the whole execution is stopping, the workflow would go on
		// without knowing whether the effect happened.
		end.interrupted = ctx.Err()
		if s.guarded && !m.notDone && s.x.ctx.Err() == nil {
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
	ctx, unshield := s.shield(ctx)
	defer unshield()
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
		Lease: s.x.lease, StepId: s.id, Attempt: uint32(end.attempt), InputHash: s.boundHash, ParentStepId: s.parent, MatchHash: s.matchHash,
		NotDone: end.notDone, Retry: end.retry, RaceWinner: s.raceWinner, Serial: s.x.serials.Add(1), SeenSequence: s.seenSequence(),
		Builtin: s.isBuiltin(),
	}
	switch {
	case end.doubt != "":
		req.Outcome = &pb.FinishStepRequest_Uncertain{Uncertain: clip(credential.HideInURLs(end.doubt), limit.ErrorMessage)}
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
		req.Outcome, req.Review = &pb.FinishStepRequest_Result{Result: result}, s.review.proto()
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
		s.x.madeHeadway()
		end.outcome.sequence, end.outcome.previous = reply.GetFinishStep().GetSequence(), reply.GetFinishStep().GetPreviousStepId()
		reviewed := s.review != nil && end.outcome.failure == nil && !end.withdraw // a person may have edited it already
		return !reviewed && end.outcome.audit == nil && (state == pb.StepState_STEP_STATE_SUCCEEDED || state == pb.StepState_STEP_STATE_FAILED), nil
	}
}

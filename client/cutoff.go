package client

import (
	"context"
	"errors"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// A workflow can cut a step off with a context of its own, as with context.WithTimeout or an
// errgroup. The workflow then goes on as if the step had failed, so the cut-off is recorded as the
// step's outcome. When the SDK itself ends a context, nothing is recorded: no code goes on from it.

// isCutOff reports whether the workflow's own code has ended the step's context.
func (s *step) isCutOff(ctx context.Context) bool {
	if ctx.Err() == nil || s.position.base.Err() != nil || s.x.ctx.Err() != nil {
		return false
	}
	cause := context.Cause(ctx)
	byRace := errors.Is(cause, errRaceLost) || errors.Is(cause, errRaceOff)
	return !byRace && s.x.halted() == nil && s.frame.draining() == nil
}

// recordCutOff records that the step was cut off, and returns its outcome. If the step already had
// an outcome, that one stands.
func (s *step) recordCutOff(ctx context.Context) (outcome, error) {
	if !s.peek {
		s.cutOff = cutOffError(ctx)
		s.cutOff.DetailsJson = s.progressDetails()
	}
	detached, stop := s.x.detach(ctx)
	defer stop()
	o, _, err := s.runLoop(detached)
	return o, err
}

func cutOffError(ctx context.Context) *pb.Error {
	cause := context.Cause(ctx)
	if errors.Is(ctx.Err(), context.DeadlineExceeded) || cause == context.DeadlineExceeded { //nolint:errorlint // see below
		return &pb.Error{Code: codeTimeout, Message: context.DeadlineExceeded.Error()}
	}
	// Any other cause is left out. An errgroup gives a sibling's error, which is not this step's.
	return &pb.Error{Code: codeCanceled, Message: context.Canceled.Error()}
}

// awaitCancellation holds back a replayed cancellation until the code has canceled the step again.
// The code does so when it gets the outcome that caused the cancellation the first time. Without
// the wait, an errgroup would take this step's error for its first.
//
// Code that has changed may never cancel the step, so an execution waits in vain only once.
func (x *execution) awaitCancellation(ctx context.Context) {
	if x.cancelsLate.Load() {
		return
	}
	if sleep(ctx, orderTimeout) == nil {
		x.cancelsLate.Store(true)
	}
}

// endedBy reports whether an error only says that a context is done.
func endedBy(ctx context.Context, err error) bool {
	return ctx.Err() != nil && (errors.Is(err, ctx.Err()) || errors.Is(err, context.Cause(ctx)))
}

// wasCutOff reports whether an error is, or wraps, the recorded cut-off of a step.
func wasCutOff(err error) bool {
	failed, ok := errors.AsType[*StepError](err)
	return ok && failed.cutOff
}

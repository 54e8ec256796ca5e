package client

import (
	"context"
	"errors"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// A workflow can cut a step off with a context of its own, as with context.WithTimeout or an
// errgroup. It then goes on as if the step had failed, so that is recorded as the step's
// outcome. A context that the SDK ends is another matter: nothing builds on that.

// isCutOff reports whether the workflow's own code has ended the step's context.
func (s *step) isCutOff(ctx context.Context) bool {
	if ctx.Err() == nil || s.position.base.Err() != nil || s.x.ctx.Err() != nil {
		return false
	}
	cause := context.Cause(ctx)
	byRace := errors.Is(cause, errRaceLost) || errors.Is(cause, errRaceOff)
	return !byRace && s.x.halted() == nil && s.frame.draining() == nil
}

// recordCutOff returns the outcome of a step that was cut off. If it had one already, that stands.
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

// awaitCancellation holds a replayed cut-off back until the code has canceled the step again,
// as it does on being given the outcome that caused it. An errgroup would otherwise take this
// step's error for the first. Code that has changed may never cancel, and is waited for once.
func (x *execution) awaitCancellation(ctx context.Context) {
	if !x.cancelsLate.Load() && sleep(ctx, orderTimeout) == nil {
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

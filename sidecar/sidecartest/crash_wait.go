package sidecartest

import (
	"context"
	"fmt"
	"slices"
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// quietTime is how long an execution must do nothing but wait before the check
// ends a wait. In that time every branch of a race gets to its first step.
const quietTime = 100 * time.Millisecond

// endWaits ends the checked workflow's waits, one at a time, until ctx is done. It
// returns an error if there is one that it cannot end.
func (s *Sidecar) endWaits(ctx context.Context, tap *tap) error {
	quiet := quietTime
	for {
		traffic := tap.traffic.next()
		var idle <-chan time.Time
		if tap.onlyWaits() {
			idle = time.After(quiet)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-traffic:
			quiet = quietTime
			continue
		case <-idle:
		}
		stuck, err := s.endAWait(ctx)
		switch {
		case ctx.Err() != nil:
		case err != nil:
			return err
		case stuck == nil:
		case quiet < drainTime:
			quiet = drainTime
		default:
			return fmt.Errorf("step %q waits with no deadline for a signal, an answer or a child, which CheckCrashes does not provide",
				stuck.GetStepId())
		}
	}
}

// endAWait approves an approval, or else skips to the next deadline. If it can do
// neither, it returns a step that waits.
func (s *Sidecar) endAWait(ctx context.Context) (stuck *pb.Step, _ error) {
	changed := s.appends.next()
	waits, err := s.waits(ctx, checkedID)
	select {
	case <-changed: // The execution is about to go on.
		return nil, err
	default:
	}
	if len(waits) == 0 {
		return nil, err
	}
	for _, step := range waits {
		awaitsDecision := step.GetState() == pb.StepState_STEP_STATE_WAITING && step.GetApprovalId() != ""
		if awaitsDecision && step.GetKind() != pb.StepKind_STEP_KIND_QUESTION {
			yes := &pb.DecideApprovalRequest{ApprovalId: step.GetApprovalId(), Decision: pb.Decision_DECISION_APPROVE, DecidedBy: decider}
			_, err := s.Operator().DecideApproval(ctx, yes)
			return nil, err
		}
	}
	var deadlines []time.Time
	for _, step := range waits {
		if step.GetDueTime() != nil {
			deadlines = append(deadlines, step.GetDueTime().AsTime())
		}
	}
	if deadlines == nil {
		return waits[0], nil
	}
	earliest := slices.MinFunc(deadlines, time.Time.Compare)
	s.clock.skip(max(0, earliest.Sub(s.clock.now())))
	return nil, nil
}

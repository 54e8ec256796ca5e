package shellstep

import (
	"context"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/caller"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/internal/workdir"
)

// This file gathers the evidence by which the sidecar tells a renamed at-most-once step from a new one.

// gatherEvidence notes that the script has reached an at-most-once step, and lists the recorded
// ones that it has not reached.
func (s *shellStep) gatherEvidence(ctx context.Context) error {
	s.script = caller.Find(s.id)
	if !s.atMostOnce {
		return nil
	}
	if s.script != nil {
		if err := s.script.Reach(s.stepID()); err != nil {
			s.script = nil // Without its list, every step would seem unreached.
		}
	}
	s.evidence.Words = []byte(fingerprint(s.words))
	if s.script != nil {
		s.evidence.Code = s.script.Code
	}

	others, err := s.findRecord(ctx)
	unreached := s.unreached(others)
	s.evidence.Unreached = unreached[:min(len(unreached), limit.Unreached)]
	return err
}

// findRecord looks for the step under its own name, and then under an earlier name that an
// operator has declared. If the step is new, it returns the at-most-once steps on record.
func (s *shellStep) findRecord(ctx context.Context) (others []*stepkeepv1.Step, _ error) {
	_, err := s.r.Operator.GetStep(ctx, &stepkeepv1.GetStepRequest{WorkflowId: s.id, StepId: s.stepID()})
	if !remote.IsRefusal(err, stepkeepv1.Reason_REASON_NOT_FOUND) {
		return nil, err
	}
	others, err = s.guardedSteps(ctx)
	for _, step := range others {
		if step.GetCallId() == s.stepID() {
			s.evidence.RecordedID = step.GetStepId()
			return nil, nil
		}
	}
	return others, err
}

// guardedSteps returns the workflow's at-most-once steps.
func (s *shellStep) guardedSteps(ctx context.Context) (guarded []*stepkeepv1.Step, _ error) {
	request := &stepkeepv1.ListStepsRequest{WorkflowId: s.id, PageSize: remote.MaxPageSize}
	for {
		page, err := s.r.Operator.ListSteps(ctx, request)
		if err != nil {
			return nil, err
		}
		for _, step := range page.GetSteps() {
			if step.GetKind() == stepkeepv1.StepKind_STEP_KIND_GUARDED {
				guarded = append(guarded, step)
			}
		}
		request.PageToken = page.GetNextPageToken()
		if request.GetPageToken() == "" {
			return guarded, nil
		}
	}
}

// unreached returns the steps that this version of the script has not reached, under either of their names.
func (s *shellStep) unreached(recorded []*stepkeepv1.Step) (ids []string) {
	if s.script == nil {
		return nil
	}
	reached, _ := s.script.Reached() // There is no list before its first at-most-once step.
	for _, step := range recorded {
		if !reached[step.GetStepId()] && !reached[step.GetCallId()] {
			ids = append(ids, step.GetStepId())
		}
	}
	return ids
}

// reportUnreached warns, as a workflow completes, of the effects that the script has not reached.
// It does not park the workflow: another script may have run them, and it is too late to prevent a repeat.
func (s *shellStep) reportUnreached(ctx context.Context) {
	if s.script == nil {
		return
	}
	defer s.script.Forget()
	recorded, _ := s.guardedSteps(ctx) // The workflow has completed all the same.
	if ids := s.unreached(recorded); len(ids) > 0 {
		s.Warn("this version of the script did not reach the at-most-once steps %s; if one was renamed, look for a second effect: %s",
			workdir.Paths(ids), s.Suggest("steps", s.id))
	}
}

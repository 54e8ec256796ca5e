package workflow

import (
	"cmp"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// maxListedSteps bounds the steps in a reply that is not a page.
const maxListedSteps = 100

// Summary describes a workflow that exists.
func (s *State) Summary() *pb.Workflow {
	r := s.record
	w := &pb.Workflow{
		WorkflowId:       s.ID,
		Name:             r.GetCreated().GetName(),
		Labels:           r.GetCreated().GetLabels(),
		State:            s.Status(),
		Park:             r.GetPark(),
		PauseRequested:   r.GetPauseRequested(),
		Progress:         r.GetProgress(),
		CreateTime:       timestamp(r.GetCreateTime()),
		UpdateTime:       timestamp(r.GetUpdateTime()),
		Sequence:         r.GetSequence(),
		Executions:       s.opened().GetExecution(),
		Crashes:          r.GetCrashes(),
		Steps:            r.GetSteps(),
		RecordedSteps:    r.GetRecordedSteps(),
		UncertainSteps:   r.GetUncertainSteps(),
		WaitingSteps:     s.waits(),
		Version:          s.Version(),
		StartedVersion:   r.GetStartedVersion(),
		StartTime:        timestamp(r.GetStartTime()),
		ParentWorkflowId: r.GetCreated().GetParent().GetWorkflowId(),
		QueuedSignals:    r.GetQueuedSignals(),
		Spent:            r.GetSpent(),
		Budgets:          r.GetBudgets(),
		Generation:       r.GetGeneration(),
		KeptEffects:      r.GetKeptEffects(),
		ExtraEffects:     r.GetExtraEffects(),
		Behind:           s.behind(),
		Checkpoint:       r.GetCheckpoint(),
		ForkedFrom:       r.GetCreated().GetOrigin().GetWorkflowId(),
	}
	if s.Owned() {
		w.Owner = cmp.Or(s.opened().GetOwner(), "unnamed")
	}
	return w
}

// GetWorkflow describes the workflow with its values.
func (tx *Tx) GetWorkflow() (*pb.GetWorkflowResponse, error) {
	if err := tx.Exists(); err != nil {
		return nil, err
	}
	outcome := tx.Outcome(tx.record.GetEndSequence())
	resp := &pb.GetWorkflowResponse{Workflow: tx.Summary(), Result: outcome.GetResult(), Error: outcome.GetError()}
	resp.Input = tx.Outcome(1).GetResult()
	if tx.record.GetRunningSteps()+tx.record.GetUncertainSteps()+tx.waits() == 0 {
		return resp, nil
	}
	for _, id := range tx.openSteps() {
		if tx.step(id).GetState() != ready && len(resp.GetOpenSteps()) < maxListedSteps {
			resp.OpenSteps = append(resp.OpenSteps, tx.stepSummary(id))
		}
	}
	return resp, nil
}

func (tx *Tx) stepSummary(id string) *pb.Step { return tx.describe(id, tx.step(id), false) }

func (s *State) describe(id string, step *storedv1.Step, aside bool) *pb.Step {
	claim := step.GetClaim()
	summary := &pb.Step{
		StepId:          id,
		Kind:            claim.GetKind(),
		State:           step.GetState(),
		Attempt:         claim.GetAttempt(),
		Failures:        step.GetFailures(),
		IdempotencyKey:  s.keyOf(id, step),
		InputHash:       claim.GetInputHash(),
		ParentStepId:    claim.GetParentStepId(),
		BeginTime:       timestamp(claim.GetBeginUnixNanos()),
		EndTime:         timestamp(step.GetEndTime()),
		DueTime:         timestamp(step.GetDueTime()),
		HasLateOutcome:  step.GetLateSequence() != 0,
		Signal:          step.GetSignal(),
		ApprovalId:      step.GetApprovalId(),
		ChildWorkflowId: step.GetChildWorkflowId(),
		Generation:      claim.GetGeneration(),
		SetAside:        aside,
		CallId:          step.GetCallId(),
	}
	if isRecorded(step) {
		summary.Size = step.GetPayloadSize()
	}
	return summary
}

// GetStep describes a step with its values.
func (tx *Tx) GetStep(req *pb.GetStepRequest) (*pb.GetStepResponse, error) {
	id := req.GetStepId()
	step, aside := tx.step(id), false
	if req.Generation != nil {
		step, aside = tx.stepIn(req.GetGeneration(), id)
		if step == nil {
			return nil, refusal.New(pb.Reason_REASON_NOT_FOUND, "workflow %q has no step %q of generation %d; see those it has with: %s",
				tx.ID, id, req.GetGeneration(), command("steps --all", tx.ID))
		}
	} else if err := tx.stepExists(id); err != nil {
		return nil, err
	}
	outcome := tx.Outcome(step.GetPayloadSequence())
	resp := &pb.GetStepResponse{
		Step:        tx.describe(id, step, aside),
		Error:       outcome.GetError(),
		LateOutcome: tx.Outcome(step.GetLateSequence()),
	}
	if step.GetState() == succeeded || step.GetBlocked() {
		resp.Result = outcome.GetResult()
	}
	return resp, nil
}

// FirstRecordedBy describes the step that an event is the first to name, if any.
func (tx *Tx) FirstRecordedBy(e txn.Event) *pb.Step {
	claim := claimIn(e.Change)
	if claim == nil {
		return nil
	}
	id := claim.GetStepId()
	step, aside := tx.stepIn(claim.GetGeneration(), id)
	if step == nil {
		tx.FailDamaged("the entry of step " + quote(id))
	}
	if step.GetFirstSequence() != e.Sequence {
		return nil
	}
	return tx.describe(id, step, aside)
}

// Listed returns a stored change as callers see it, without what would let
// them work out a lease, and without the hints, which belong to the payload.
func Listed(change *pb.Change) *pb.Change {
	change.ValueHints = nil
	if opened := change.GetExecutionOpened(); opened != nil {
		opened.LeaseSha256 = nil
		opened.LeaseSalt = nil
		opened.RequestDigest = nil
	}
	return change
}

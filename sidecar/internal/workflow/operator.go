package workflow

import (
	"cmp"
	"slices"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// prepareForOperator comes before an operator's command. It frees an expired lease and journals
// every running step, so that the command acts on the present state.
func (tx *Tx) prepareForOperator() error {
	if err := tx.Exists(); err != nil {
		return err
	}
	tx.Tick()
	tx.JournalClaims()
	return nil
}

// ResolveStep settles a step on an operator's word.
func (tx *Tx) ResolveStep(req *pb.ResolveStepRequest) (*pb.ResolveStepResponse, error) {
	id := req.GetStepId()
	if err := cmp.Or(tx.checkSameWorkflow(req.GetSeen()), tx.prepareForOperator()); err != nil {
		return nil, err
	}
	if req.GetAcknowledge() {
		return tx.acknowledge(req)
	}
	if isMatching(req) {
		return tx.resolveMismatch(req)
	}
	if err := tx.stepExists(id); err != nil {
		return nil, err
	}
	step, payload := tx.step(id), outcomePayload(req.GetDone(), req.GetFail())
	park := tx.record.GetPark()
	mismatched := park.GetReason() == pb.ParkReason_PARK_REASON_MISMATCH && park.GetStepId() == id || step.GetBlocked()

	resent := tx.Served(resolving+txn.Text(id), req.GetRequestId())
	standing := !mismatched && (req.GetRetry() && step.GetState() == ready ||
		isRecorded(step) && tx.recordedAs(step.GetPayloadSequence(), payload))
	if !resent && !standing {
		changed := max(step.GetClaim().GetBeginSequence()+1, step.GetRetrySequence(), step.GetPayloadSequence())
		err := cmp.Or(tx.checkUnchanged(req.GetSeen(), changed, "step "+quote(id)+" has moved on"), tx.resolvable(req, step, mismatched))
		if err != nil {
			return nil, err
		}
		resolved := &pb.StepResolved{
			StepId:     id,
			Resolution: pb.Resolution_RESOLUTION_DONE,
			Note:       req.GetNote(),
			RequestId:  req.GetRequestId(),
		}
		if req.GetRetry() {
			resolved.Resolution = pb.Resolution_RESOLUTION_RETRY
		} else if payload.IsError() {
			resolved.Resolution = pb.Resolution_RESOLUTION_FAILED
		}
		tx.withdraw(id)
		tx.resolve(resolved, payload)
		if !tx.Owned() {
			tx.parkIfPaused()
		}
	}
	return &pb.ResolveStepResponse{Workflow: tx.Summary(), Step: tx.stepSummary(id)}, nil
}

func (tx *Tx) resolvable(req *pb.ResolveStepRequest, step *storedv1.Step, mismatched bool) error {
	id, state := req.GetStepId(), step.GetState()
	switch {
	case step.GetCheckpoint() != 0:
		return refusal.New(pb.Reason_REASON_WRONG_STATE,
			"step %q of workflow %q is a checkpoint, which has no other outcome; "+
				"run the code that saved it, or go back before it with: %s CHECKPOINT",
			id, tx.ID, command("rewind", tx.ID))
	case tx.HoldsWrite() && state != waiting:
		return tx.checkRunnable()
	case state == waiting && step.GetApprovalId() != "" && !mismatched:
		return refusal.New(pb.Reason_REASON_WRONG_STATE, "step %q of workflow %q waits for an approval; decide it with: %s, or: %s",
			id, tx.ID, command("approve", step.GetApprovalId()), command("deny", step.GetApprovalId()))
	case state == waiting && step.GetClaim().GetKind() == pb.StepKind_STEP_KIND_START_CHILD:
		return refusal.New(pb.Reason_REASON_BUSY,
			"step %q of workflow %q is starting a child, which cannot be called off; try again in a moment", id, tx.ID)
	case state == running || state != uncertain && state != failed && !mismatched:
		return refusal.New(pb.Reason_REASON_WRONG_STATE,
			"step %q of workflow %q is %s, and only an uncertain or failed step can be resolved; see: %s",
			id, tx.ID, stepStateName(state), command("steps", tx.ID, id))
	case (state == succeeded || step.GetHeld()) && isEffect(step) && req.GetDone() == nil:
		return refusal.New(pb.Reason_REASON_WRONG_STATE,
			"step %q of workflow %q has had its effect, so it cannot run again or fail; see what can be done with: %s",
			id, tx.ID, command("status", tx.ID))
	case tx.Status() == stateCompleted || tx.Status() == stateCanceled && (state != uncertain || req.GetRetry()):
		return refusal.New(pb.Reason_REASON_WRONG_STATE, "workflow %q is %s, so step %q will not be reached again",
			tx.ID, tx.stateName(), id)
	case tx.Status() != stateParked && tx.Busy():
		return tx.ownedRefusal()
	}
	return nil
}

func (tx *Tx) ownedRefusal() error {
	return refusal.New(pb.Reason_REASON_BUSY, "workflow %q is being executed; wait until it stops, or first: %s",
		tx.ID, command("pause", tx.ID))
}

func (tx *Tx) resolve(resolved *pb.StepResolved, payload txn.Payload) {
	tx.emit(&pb.Change{Kind: &pb.Change_StepResolved{StepResolved: resolved}}, payload)
}

func (tx *Tx) applyResolved(e txn.Event, resolved *pb.StepResolved) {
	id := resolved.GetStepId()
	if to := resolved.GetClaim(); to != nil {
		tx.changeStep(id, func(step *storedv1.Step) { bind(step, to) })
		return
	}
	park := tx.record.GetPark()
	tx.changeStep(id, func(step *storedv1.Step) {
		if step.GetState() == succeeded {
			tx.record.ResolveSequence = e.Sequence
		}
		tx.applyCleared(e, resolved.GetResolution(), step)
		step.Lapsed = false
		step.NotDone = false
		step.Held = false
		step.DueTime = 0
		step.CutOff, step.CutOffTime = false, 0
		if resolved.GetResolution() != pb.Resolution_RESOLUTION_DONE { // The step may go on to wait for something else.
			step.SignalSequence = 0
		}
		// The step is another effect than the kept one.
		if step.GetBlocked() && resolved.GetResolution() == pb.Resolution_RESOLUTION_RETRY {
			step.Claim.IdempotencyKey = ""
		}
		if park.GetReason() == pb.ParkReason_PARK_REASON_MISMATCH && park.GetStepId() == id || step.GetBlocked() {
			step.Unbound, step.Blocked = true, false
		}
		switch resolved.GetResolution() {
		case pb.Resolution_RESOLUTION_RETRY:
			step.State = ready
			step.Failures = 0
			step.RetrySequence = e.Sequence
			step.Unbound = true
		case pb.Resolution_RESOLUTION_NOT_DONE:
			step.State = ready
		case pb.Resolution_RESOLUTION_UNCERTAIN:
			step.State, step.Failures = uncertain, 0
		default:
			tx.applyOutcome(e, id, step)
		}
	})
	tx.NoteServed(resolving+txn.Text(id), resolved.GetRequestId())
	tx.unparkAt(id)
	tx.fenceLapsed()
}

// ResumeWorkflow reopens a parked or failed workflow.
func (tx *Tx) ResumeWorkflow(req *pb.ResumeWorkflowRequest) (*pb.ResumeWorkflowResponse, error) {
	// This is read first, because finding a lease expired can stop the workflow again.
	changed := max(tx.record.GetStopSequence(), tx.record.GetResumeSequence())
	if err := cmp.Or(tx.checkSameWorkflow(req.GetSeen()), tx.prepareForOperator()); err != nil {
		return nil, err
	}
	if tx.Served(resuming, req.GetRequestId()) {
		return &pb.ResumeWorkflowResponse{Workflow: tx.Summary()}, nil
	}
	if err := tx.checkUnchanged(req.GetSeen(), changed, "the workflow has been stopped or resumed"); err != nil {
		return nil, err
	}
	if tx.Ended() && tx.Status() != stateFailed {
		return nil, refusal.New(pb.Reason_REASON_WRONG_STATE, "workflow %q is %s, which is final; to use its ID again, first: %s",
			tx.ID, tx.stateName(), command("delete", tx.ID))
	}

	if tx.parkedForBudget() {
		return nil, tx.parkRefusal()
	}
	if tx.Ended() && tx.HoldsWrite() {
		return nil, tx.checkRunnable()
	}
	// Reconcile would then ask the destination under the wrong key.
	if id, ok := tx.firstUncertain(); ok && req.GetCaughtUp() && tx.record.GetNewKeys() {
		return nil, refusal.New(pb.Reason_REASON_WRONG_STATE, "it has not caught up while %s", tx.uncertainMessage(id))
	}

	var ids []string
	for _, id := range req.GetStepIds() {
		if err := tx.stepExists(id); err != nil {
			return nil, err
		}
		switch state := tx.step(id).GetState(); {
		case state == ready || state == uncertain || slices.Contains(ids, id): // The step is re-armed already.
		case state != failed:
			return nil, refusal.New(pb.Reason_REASON_WRONG_STATE, "step %q of workflow %q is %s, and only a failed step can be re-armed",
				id, tx.ID, stepStateName(state))
		case tx.Owned():
			return nil, tx.ownedRefusal()
		default:
			ids = append(ids, id)
		}
	}
	if len(req.GetStepIds()) == 0 && !req.GetKeepFailures() {
		var err error
		ids, err = tx.stepsToRearm()
		if err != nil {
			return nil, err
		}
	} else if !req.GetKeepFailures() {
		ids = tx.withCutOffs(ids)
	}

	excused := tx.parkedForMissing() || tx.forkAwaitsDirectory() && tx.record.GetPark().GetReason() == pb.ParkReason_PARK_REASON_ENVIRONMENT
	tx.resume(ids, &pb.WorkflowResumed{RequestId: req.GetRequestId(), Excused: excused, CaughtUp: req.GetCaughtUp() && tx.behind()})
	resp := &pb.ResumeWorkflowResponse{Workflow: tx.Summary()}
	for _, id := range ids[:min(len(ids), maxListedSteps)] {
		resp.RearmedSteps = append(resp.RearmedSteps, tx.stepSummary(id))
	}
	return resp, nil
}

// stepsToRearm returns the steps whose error ended the workflow. It refuses if
// a step began after one of them failed: the code may have acted on the error.
func (tx *Tx) stepsToRearm() ([]string, error) {
	if tx.Status() != stateFailed {
		return nil, nil
	}
	causes := tx.record.GetEnded().GetFailedStepIds()
	if last := tx.record.GetLastFailedStepId(); len(causes) == 0 && last != "" {
		causes = []string{last}
	}
	var ids []string
	for _, id := range causes {
		step := tx.step(id)
		if step.GetState() != failed || slices.Contains(ids, id) {
			continue
		}
		if tx.isBuiltOn(step) {
			return nil, refusal.New(pb.Reason_REASON_WRONG_STATE,
				"other steps of workflow %q began after step %q failed, and may depend on that failure; "+
					"to run it again all the same: %s; or to keep its error: %s",
				tx.ID, id, command("resume", tx.ID, "--step", id), command("resume", tx.ID, "--keep-failures"))
		}
		ids = append(ids, id)
	}
	return tx.withCutOffs(ids), nil
}

// withCutOffs adds to the steps to re-arm those that the workflow cut off as it failed.
func (tx *Tx) withCutOffs(ids []string) []string {
	if tx.Status() != stateFailed {
		return ids
	}
	named := ids
	for _, id := range tx.trailingCutOffs() {
		if !slices.Contains(named, id) {
			ids = append(ids, id)
		}
	}
	return ids
}

// resume re-arms steps and lets the workflow go on. A guarded step that may
// have had its effect becomes uncertain instead.
func (tx *Tx) resume(ids []string, resumed *pb.WorkflowResumed) {
	for _, id := range ids {
		resolved := &pb.StepResolved{StepId: id, Resolution: pb.Resolution_RESOLUTION_UNCERTAIN}
		if mayRerun(tx.step(id)) {
			resolved.Resolution = pb.Resolution_RESOLUTION_RETRY
		}
		tx.resolve(resolved, txn.Payload{})
	}
	wasFailed := tx.Ended()
	if len(ids) > 0 || wasFailed || resumed.GetCaughtUp() || tx.record.GetPark() != nil || tx.record.GetPauseRequested() {
		tx.emit(&pb.Change{Kind: &pb.Change_WorkflowResumed{WorkflowResumed: resumed}}, txn.Payload{})
		if wasFailed {
			tx.tellParent()
		}
	}
}

func (tx *Tx) applyResumed(e txn.Event, resumed *pb.WorkflowResumed) {
	r := tx.record
	r.Ended = nil
	r.EndSequence = 0
	r.Park = nil
	r.PauseRequested = false
	r.Strikes, r.Woken = 0, true
	r.CrashesWithoutProgress = 0
	r.ResumeSequence = e.Sequence
	if resumed.GetCaughtUp() {
		tx.applyCaughtUp()
	}
	if resumed.GetExcused() {
		r.ExcusedCheckpoint = r.GetSnapshotCheckpoint()
	}
	tx.NoteServed(resuming, resumed.GetRequestId())
}

// PauseWorkflow parks the workflow at its next step, or now if it has no owner.
func (tx *Tx) PauseWorkflow(req *pb.PauseWorkflowRequest) (*pb.PauseWorkflowResponse, error) {
	err := cmp.Or(
		tx.checkSameWorkflow(req.GetSeen()),
		tx.prepareForOperator(),
		tx.checkUnchanged(req.GetSeen(), tx.record.GetResumeSequence(), "the workflow has been resumed"),
	)
	if err != nil {
		return nil, err
	}
	if tx.Ended() {
		return nil, refusal.New(pb.Reason_REASON_WRONG_STATE, "workflow %q is %s, so there is nothing to pause", tx.ID, tx.stateName())
	}
	if !tx.record.GetPauseRequested() && tx.record.GetPark().GetReason() != pb.ParkReason_PARK_REASON_PAUSED {
		tx.emit(&pb.Change{Kind: &pb.Change_PauseRequested{PauseRequested: &pb.PauseRequested{}}}, txn.Payload{})
	}
	if !tx.Owned() {
		tx.parkIfPaused()
	}
	return &pb.PauseWorkflowResponse{Workflow: tx.Summary()}, nil
}

// CancelWorkflow ends the workflow for good. An owner keeps its lease, to record
// the steps under way.
func (tx *Tx) CancelWorkflow(req *pb.CancelWorkflowRequest) (*pb.CancelWorkflowResponse, error) {
	if err := cmp.Or(tx.checkSameWorkflow(req.GetSeen()), tx.prepareForOperator()); err != nil {
		return nil, err
	}
	if !tx.Ended() {
		tx.cancel(cmp.Or(req.GetReason(), "no reason was given"))
	} else if tx.Status() != stateCanceled {
		return nil, refusal.New(pb.Reason_REASON_WRONG_STATE, "workflow %q is already %s, so there is nothing to cancel",
			tx.ID, tx.stateName())
	}
	return &pb.CancelWorkflowResponse{Workflow: tx.Summary()}, nil
}

func (tx *Tx) cancel(reason string) {
	tx.end(&pb.WorkflowEnded{State: stateCanceled}, errorPayload(&pb.Error{Code: "canceled", Message: reason}))
	tx.cancelChildren()
}

// DeleteWorkflow removes an ended workflow.
func (tx *Tx) DeleteWorkflow(req *pb.DeleteWorkflowRequest) (*pb.DeleteWorkflowResponse, error) {
	if err := tx.checkSameWorkflow(req.GetSeen()); err != nil {
		return nil, err
	}
	if !tx.Ended() {
		return nil, refusal.New(pb.Reason_REASON_WRONG_STATE, "workflow %q is %s, and only an ended workflow can be deleted; first: %s",
			tx.ID, tx.stateName(), command("cancel", tx.ID))
	}
	if tx.record.GetErrands() > 0 {
		return nil, refusal.New(pb.Reason_REASON_BUSY,
			"workflow %q has yet to tell its parent or its children that it has ended; try again in a moment", tx.ID)
	}
	for _, id := range tx.StoredUnder(approvalPrefix) {
		tx.SetIndex(ApprovalKey(id), nil)
	}
	tx.Tombstone = tx.tombstone()
	tx.record = nil
	tx.claims = nil
	tx.Expiry = noTime
	tx.Drop()
	return &pb.DeleteWorkflowResponse{}, nil
}

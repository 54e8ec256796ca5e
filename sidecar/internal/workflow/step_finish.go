package workflow

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

const (
	// maxDelay keeps a growing delay within what a stored time can hold.
	maxDelay = 10 * 365 * 24 * time.Hour
	// maxLostAttempts bounds how many replaced owners a step remembers.
	maxLostAttempts = 8
)

// FinishStep records how an attempt ended. A parked or canceled workflow still
// takes the outcomes of the steps that were under way.
func (tx *Tx) FinishStep(lease Lease, req *pb.FinishStepRequest) (*pb.FinishStepResponse, error) {
	if req.GetGuardedEnding() != nil {
		return tx.finishGuarded(lease, req)
	}
	id, payload := req.GetStepId(), outcomePayload(req.GetResult(), req.GetError())
	if err := tx.checkAndRenew(lease); err != nil {
		tx.keepLateOutcome(lease, req, payload)
		return nil, err
	}
	tx.call = call{serial: req.GetSerial(), stepID: id, seen: req.SeenSequence}
	done := tx.repeats(tx.step(id)) || tx.call.before(tx.serialOf(tx.step(id)))
	if req.GetInterrupted() && tx.step(id).GetState() == waiting && !done {
		tx.withdraw(id)
		return tx.finished(id), nil
	}
	claim := tx.finishing(req)
	step := tx.step(id)
	if claim == nil || done {
		resp, err := tx.finishAgain(req, step, payload)
		if err != nil {
			tx.keepLateOutcome(lease, req, payload)
		}
		return resp, err
	}
	begunByAnother := step.GetExecution() != tx.opened().GetExecution()
	if req.GetNotDone() && step.GetState() == uncertain && tx.notYetDue(step) && begunByAnother {
		return nil, refusal.New(pb.Reason_REASON_WRONG_STATE,
			"step %q of workflow %q may still have a request in flight; call AwaitStep before asking the destination", id, tx.ID)
	}

	var err error
	switch outcome := req.GetOutcome().(type) {
	case *pb.FinishStepRequest_Interrupted:
		tx.finishInterrupted(claim, req.GetNotDone())
	case *pb.FinishStepRequest_Uncertain:
		err = tx.finishUncertain(claim, outcome.Uncertain)
	default:
		err = tx.finishWithOutcome(claim, req, payload)
	}
	if err != nil {
		return nil, err
	}
	if tx.Ended() { // Nobody is asked for a review on behalf of a canceled workflow.
		tx.withdraw(id)
	}
	resp := tx.finished(id)
	resp.Permit = tx.permit()
	return resp, nil
}

// finishInterrupted ends an attempt that was stopped before it had an outcome.
func (tx *Tx) finishInterrupted(claim *pb.Claim, notDone bool) {
	id := claim.GetStepId()
	state := tx.step(id).GetState()
	if state != running && state != uncertain {
		tx.journalClaim(claim, nil)
	}
	if state != uncertain || notDone {
		guarded := claim.GetKind() == pb.StepKind_STEP_KIND_GUARDED
		tx.interrupt(&pb.StepInterrupted{StepId: id, Uncertain: guarded && !notDone, NotDone: notDone}, txn.Payload{})
	}
}

// finishUncertain ends a guarded attempt that may or may not have had its effect, and parks the workflow.
func (tx *Tx) finishUncertain(claim *pb.Claim, reason string) error {
	id := claim.GetStepId()
	if claim.GetKind() != pb.StepKind_STEP_KIND_GUARDED {
		return refusal.New(pb.Reason_REASON_INVALID, "step %q of workflow %q is plain, and only a guarded step can be uncertain", id, tx.ID)
	}
	step, why := tx.step(id), errorPayload(&pb.Error{Code: "uncertain", Message: reason})
	if step.GetState() != uncertain || !tx.recordedAs(step.GetPayloadSequence(), why) {
		tx.interrupt(&pb.StepInterrupted{StepId: id, Uncertain: true}, why)
	}
	tx.parkUncertain(id)
	return nil
}

// finishWithOutcome records an attempt's result, error or audit, or holds its result for a review.
func (tx *Tx) finishWithOutcome(claim *pb.Claim, req *pb.FinishStepRequest, payload txn.Payload) (err error) {
	step := tx.step(claim.GetStepId())
	if req.GetAudit() != nil {
		payload, err = tx.auditAsStep(claim, req.GetAudit())
		if err != nil {
			return err
		}
	}
	if req.GetReview() != nil {
		tx.ask(claim, review, req.GetReview(), payload)
		return nil
	}
	finished := &pb.StepFinished{Claim: claim, Reconciled: step.GetState() == uncertain, Race: req.GetRaceWinner() != ""}
	if !finished.GetReconciled() && !tx.inBody(claim.GetParentStepId()) {
		finished.TookNanos = max(0, tx.Now.UnixNano()-claim.GetBeginUnixNanos())
	}
	if payload.IsError() {
		finished.NotDone = req.GetNotDone()
		finished.RetryTime = tx.retryTime(claim, req)
	}
	finished.GavePermit = tx.permitsNextStep(req, finished)
	tx.emitFinished(finished, payload)
	if req.GetRaceWinner() != "" {
		tx.endRace(claim.GetStepId(), req.GetRaceWinner())
	}
	return nil
}

// retryTime returns when a failed attempt is tried again, or nil if it is not. A guarded step is
// tried again only if the attempt surely had no effect.
func (tx *Tx) retryTime(claim *pb.Claim, req *pb.FinishStepRequest) *timestamppb.Timestamp {
	step := tx.step(claim.GetStepId())
	failures := step.GetFailures() + 1
	if claim.GetRearmed() && step.GetState() == failed {
		failures = 1
	}
	guarded := claim.GetKind() == pb.StepKind_STEP_KIND_GUARDED
	if failures >= req.GetRetry().GetMaxAttempts() || guarded && !req.GetNotDone() {
		return nil
	}
	delay := retryDelay(req.GetRetry(), failures, tx.idempotencyKey(claim.GetStepId()))
	return timestamppb.New(tx.Now.Add(delay))
}

// finishing returns the attempt that a request ends, or nil if it ends none.
func (tx *Tx) finishing(req *pb.FinishStepRequest) *pb.Claim {
	id := req.GetStepId()
	step := tx.step(id)
	claim := tx.claim(id)
	if claim == nil && (step.GetState() == running || step.GetState() == uncertain) {
		claim = copyClaim(step.GetClaim(), id)
	}
	if claim != nil {
		if req.GetAttempt() != 0 && req.GetAttempt() != claim.GetAttempt() {
			return nil
		}
		return claim
	}

	// The step may have started under a permit. Or it had a plain claim that was only in memory, and
	// was lost when the sidecar restarted. The request says enough to make that claim.
	rearmed := tx.rearmedByParent(step) && mayRerun(step)
	couldBegin := rearmed || !isRecorded(step) && (!isGuarded(step) || step.GetUnbound())
	if step.GetWaitSequence() != 0 || step.GetBlocked() || tx.record.GetRestoring() {
		couldBegin = false // Only the sidecar ends a wait, and every attempt after a wait is journaled.
	}
	if !couldBegin || step == nil && tx.atStepLimit() || req.GetAttempt() != step.GetClaim().GetAttempt()+1 {
		return nil
	}
	claim = &pb.Claim{
		StepId: id, Kind: pb.StepKind_STEP_KIND_PLAIN, InputHash: req.GetInputHash(), ParentStepId: req.GetParentStepId(), Rearmed: rearmed,
		MatchHash: req.GetMatchHash(), SeenSequence: req.SeenSequence, Builtin: req.GetBuiltin(),
	}
	tx.assignAttempt(claim, step)
	tx.backdate(claim, req)
	return claim
}

// finishAgain answers a request for an attempt that is not under way.
func (tx *Tx) finishAgain(req *pb.FinishStepRequest, step *storedv1.Step, payload txn.Payload) (*pb.FinishStepResponse, error) {
	id := req.GetStepId()
	switch {
	case step == nil || req.GetAttempt() > step.GetClaim().GetAttempt():
		return nil, refusal.New(pb.Reason_REASON_WRONG_STATE, "step %q of workflow %q has no such attempt under way; call BeginStep first",
			id, tx.ID)
	case payload.Kind == pb.PayloadKind_PAYLOAD_KIND_UNSPECIFIED || tx.recordedAs(step.GetPayloadSequence(), payload):
		return tx.finished(id), nil
	case req.GetReview() != nil && tx.recordedAs(tx.approval(step.GetApprovalId()).GetOpenSequence(), payload):
		return tx.finished(id), nil
	}
	return nil, refusal.New(pb.Reason_REASON_CONFLICT, "that attempt of step %q of workflow %q has already ended in another way; see: %s",
		id, tx.ID, command("steps", tx.ID, id))
}

func (tx *Tx) finished(id string) *pb.FinishStepResponse {
	resp := &pb.FinishStepResponse{State: tx.step(id).GetState()}
	if resp.GetState() == uncertain {
		resp.Message = tx.uncertainMessage(id)
	} else if isRecorded(tx.step(id)) {
		resp.Sequence, resp.PreviousStepId = endSequence(tx.step(id)), tx.previousStep(tx.step(id))
	}
	return resp
}

func (tx *Tx) applyFinished(e txn.Event, finished *pb.StepFinished) {
	id := finished.GetClaim().GetStepId()
	lastBegin, lastFailed := tx.record.GetLastBeginSequence(), tx.record.GetLastFailedStepId()
	tx.changeStep(id, func(step *storedv1.Step) {
		if step.GetState() == uncertain {
			tx.unparkAt(id)
			// The attempt's own owner has reported, so no late outcome can follow.
			if step.GetExecution() == tx.opened().GetExecution() {
				forgetLost(step, step.GetClaim().GetAttempt())
			}
		}
		cutOffTime := step.GetCutOffTime()
		tx.applyClaim(step, finished.GetClaim())
		tx.applyOutcome(e, id, step)
		step.NotDone = finished.GetNotDone()
		step.Race = finished.GetRace()
		step.Crashes = 0
		step.Unbound = step.GetUnbound() || finished.GetUnbound()
		if took := finished.GetTookNanos(); took != 0 {
			step.Cost = &storedv1.Cost{Nanos: took, Spent: step.GetCost().GetSpent()}
		}
		tx.applyTaken(step, finished.GetSignalSequence())
		if name := finished.GetCopiedSignal(); name != "" {
			step.Signal = name
			step.SignalSequence = e.Sequence
		}
		if step.GetState() == failed && step.GetClaim().GetKind() == pb.StepKind_STEP_KIND_START_CHILD {
			tx.applyStartFailed(id, step)
		}
		if finished.GetRetryTime() != nil {
			step.State, step.DueTime = retrying, nanos(finished.GetRetryTime())
			step.CutOffTime = cutOffTime // Each replay starts the code's own timer afresh.
		}
		if finished.GetCutOff() {
			// A cut-off builds on nothing, and may only follow from the failure before it.
			step.CutOff = true
			step.Unbound = finished.GetUnbound()
			tx.record.LastBeginSequence, tx.record.LastFailedStepId = lastBegin, cmp.Or(lastFailed, id)
		}
	})
	tx.applyPermit(finished.GetGavePermit())
	tx.applyProgressMade()
}

// applyProgressMade notes that the workflow has moved on, so it is in no crash loop.
func (tx *Tx) applyProgressMade() {
	if tx.record.GetExecution() != nil {
		tx.record.Execution.MadeProgress = true
		tx.record.CrashesWithoutProgress = 0
	}
}

// applyOutcome makes the event's payload the step's outcome.
func (tx *Tx) applyOutcome(e txn.Event, id string, step *storedv1.Step) {
	if step.GetState() == succeeded { // An operator is replacing its result.
		step.ReplacedSequence = endSequence(step)
	} else {
		step.ReplacedSequence = 0
		if !e.Payload.IsError() && step.GetClaim().GetKind() != pb.StepKind_STEP_KIND_INSPECT {
			tx.record.ResultSequence = e.Sequence
		}
	}
	step.State = succeeded
	step.EndTime = e.Time.UnixNano()
	step.DueTime = 0
	step.PayloadSequence = e.Sequence
	step.PayloadSize = e.Payload.Size
	step.Held, tx.record.LastFailedStepId = false, ""
	step.CutOff, step.CutOffTime = false, 0
	if e.Payload.IsError() {
		step.State = failed
		step.RetrySequence = e.Sequence
		step.Failures++
		tx.record.LastFailedStepId = id
	} else {
		tx.applyExtraCleared(id, step.GetClaim().GetGeneration(), step.GetClaim().GetAttempt())
	}
}

// interrupt ends a journaled attempt with no outcome.
func (tx *Tx) interrupt(how *pb.StepInterrupted, why txn.Payload) {
	how.Attempt = tx.step(how.GetStepId()).GetClaim().GetAttempt()
	tx.emit(&pb.Change{Kind: &pb.Change_StepInterrupted{StepInterrupted: how}}, why)
}

func (tx *Tx) applyInterrupted(e txn.Event, interrupted *pb.StepInterrupted) {
	tx.changeStep(interrupted.GetStepId(), func(step *storedv1.Step) {
		if step.GetState() == running {
			step.EndTime, step.Lapsed, tx.record.BodySequence = e.Time.UnixNano(), tx.lapsed(), e.Sequence
			if interrupted.GetUncertain() {
				lost := &storedv1.LostAttempt{Attempt: interrupted.GetAttempt(), LeaseSha256: tx.opened().GetLeaseSha256()}
				step.LostAttempts = append(step.LostAttempts[max(0, len(step.GetLostAttempts())+1-maxLostAttempts):], lost)
			}
		} else if !interrupted.GetUncertain() {
			tx.unparkAt(interrupted.GetStepId())
		}
		if interrupted.GetUncertain() {
			step.State = uncertain
		} else {
			step.State = ready
			step.DueTime = 0
			step.NotDone = interrupted.GetNotDone()
		}
		if e.Payload.IsError() {
			step.PayloadSequence = e.Sequence
			step.PayloadSize = e.Payload.Size
		}
		if interrupted.GetCrash() {
			if step.GetCrashSequence() < tx.record.GetResumeSequence() {
				step.Crashes = 0
			}
			step.Crashes++
			step.CrashSequence = e.Sequence
			tx.record.Strikes = max(tx.record.GetStrikes(), step.GetCrashes())
		}
	})
}

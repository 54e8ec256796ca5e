package workflow

import (
	"bytes"
	"cmp"
	"math"
	"slices"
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
	guarded := claim.GetKind() == pb.StepKind_STEP_KIND_GUARDED
	if req.GetNotDone() && step.GetState() == uncertain && tx.notYetDue(step) && step.GetExecution() != tx.opened().GetExecution() {
		return nil, refusal.New(pb.Reason_REASON_WRONG_STATE,
			"step %q of workflow %q may still have a request in flight; call AwaitStep before asking the destination", id, tx.ID)
	}

	switch outcome := req.GetOutcome().(type) {
	case *pb.FinishStepRequest_Interrupted:
		if step.GetState() != running && step.GetState() != uncertain {
			tx.journalClaim(claim, nil)
		}
		if step.GetState() != uncertain || req.GetNotDone() {
			tx.interrupt(&pb.StepInterrupted{StepId: id, Uncertain: guarded && !req.GetNotDone(), NotDone: req.GetNotDone()}, txn.Payload{})
		}
	case *pb.FinishStepRequest_Uncertain:
		if !guarded {
			return nil, refusal.New(pb.Reason_REASON_INVALID, "step %q of workflow %q is plain, and only a guarded step can be uncertain", id, tx.ID)
		}
		why := errorPayload(&pb.Error{Code: "uncertain", Message: outcome.Uncertain})
		if step.GetState() != uncertain || !tx.recordedAs(step.GetPayloadSequence(), why) {
			tx.interrupt(&pb.StepInterrupted{StepId: id, Uncertain: true}, why)
		}
		tx.parkUncertain(id)
	default:
		if req.GetAudit() != nil {
			var err error
			payload, err = tx.auditAsStep(claim, req.GetAudit())
			if err != nil {
				return nil, err
			}
		}
		if req.GetReview() != nil {
			tx.ask(claim, review, req.GetReview(), payload)
			break
		}
		finished := &pb.StepFinished{Claim: claim, Reconciled: step.GetState() == uncertain, Race: req.GetRaceWinner() != ""}
		if !finished.GetReconciled() && !tx.inBody(claim.GetParentStepId()) {
			finished.TookNanos = max(0, tx.Now.UnixNano()-claim.GetBeginUnixNanos())
		}
		if payload.IsError() {
			finished.NotDone = req.GetNotDone()
			failures := step.GetFailures() + 1
			if claim.GetRearmed() && step.GetState() == failed {
				failures = 1
			}
			if failures < req.GetRetry().GetMaxAttempts() && (!guarded || req.GetNotDone()) {
				finished.RetryTime = timestamppb.New(tx.Now.Add(retryDelay(req.GetRetry(), failures)))
			}
		}
		tx.emitFinished(finished, payload)
		if req.GetRaceWinner() != "" {
			tx.endRace(id, req.GetRaceWinner())
		}
	}
	if tx.Ended() { // nobody is asked to review for a canceled workflow
		tx.withdraw(id)
	}
	return tx.finished(id), nil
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

	// A plain claim that was only in memory is lost with the sidecar.
	rearmed := tx.rearmedByParent(step) && mayRerun(step)
	couldBegin := rearmed || !isRecorded(step) && (!isGuarded(step) || step.GetUnbound())
	if step.GetWaitSequence() != 0 || step.GetBlocked() || tx.record.GetRestoring() {
		couldBegin = false // the sidecar settles a wait, and journals every attempt after one
	}
	if !couldBegin || step == nil && tx.atStepLimit() || req.GetAttempt() != step.GetClaim().GetAttempt()+1 {
		return nil
	}
	claim = &pb.Claim{
		StepId: id, Kind: pb.StepKind_STEP_KIND_PLAIN, InputHash: req.GetInputHash(), ParentStepId: req.GetParentStepId(), Rearmed: rearmed,
		MatchHash: req.GetMatchHash(), SeenSequence: req.SeenSequence, Builtin: req.GetBuiltin(),
	}
	tx.assignAttempt(claim, step)
	return claim
}

// finishAgain answers a request for an attempt that is not under way.
func (tx *Tx) finishAgain(req *pb.FinishStepRequest, step *storedv1.Step, payload txn.Payload) (*pb.FinishStepResponse, error) {
	id := req.GetStepId()
	switch {
	case step == nil || req.GetAttempt() > step.GetClaim().GetAttempt():
		return nil, refusal.New(pb.Reason_REASON_WRONG_STATE, "step %q of workflow %q has no such attempt under way; call BeginStep first", id, tx.ID)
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

func retryDelay(policy *pb.RetryPolicy, failures uint32) time.Duration {
	first := policy.GetInitialDelay().AsDuration()
	if first == 0 {
		return 0
	}
	delay := float64(first) * math.Pow(cmp.Or(policy.GetMultiplier(), 2), float64(failures-1))
	return time.Duration(min(delay, float64(cmp.Or(policy.GetMaxDelay().AsDuration(), maxDelay)), float64(maxDelay)))
}

func (tx *Tx) applyFinished(e txn.Event, finished *pb.StepFinished) {
	id := finished.GetClaim().GetStepId()
	lastBegin, lastFailed := tx.record.GetLastBeginSequence(), tx.record.GetLastFailedStepId()
	tx.changeStep(id, func(step *storedv1.Step) {
		if step.GetState() == uncertain {
			tx.unparkAt(id)
			if step.GetExecution() == tx.opened().GetExecution() { // its own owner has had its say
				forgetLost(step, step.GetClaim().GetAttempt())
			}
		}
		cutOffTime := step.GetCutOffTime()
		tx.applyClaim(step, finished.GetClaim())
		tx.applyOutcome(e, id, step)
		step.NotDone, step.Race, step.Crashes = finished.GetNotDone(), finished.GetRace(), 0
		step.Unbound = step.GetUnbound() || finished.GetUnbound()
		if took := finished.GetTookNanos(); took != 0 {
			step.Cost = &storedv1.Cost{Nanos: took, Spent: step.GetCost().GetSpent()}
		}
		tx.applyTaken(step, finished.GetSignalSequence())
		if name := finished.GetCopiedSignal(); name != "" {
			step.Signal, step.SignalSequence = name, e.Sequence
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
			step.CutOff, step.Unbound = true, finished.GetUnbound()
			tx.record.LastBeginSequence, tx.record.LastFailedStepId = lastBegin, cmp.Or(lastFailed, id)
		}
	})
	tx.applyProgressMade()
}

// applyProgressMade notes that the workflow has moved on, so it is in no crash loop.
func (tx *Tx) applyProgressMade() {
	if tx.record.GetExecution() != nil {
		tx.record.Execution.MadeProgress, tx.record.CrashesWithoutProgress = true, 0
	}
}

// applyOutcome makes the event's payload the step's outcome.
func (tx *Tx) applyOutcome(e txn.Event, id string, step *storedv1.Step) {
	if step.GetState() == succeeded {
		step.ReplacedSequence = endSequence(step)
	} else if step.ReplacedSequence = 0; !e.Payload.IsError() && step.GetClaim().GetKind() != pb.StepKind_STEP_KIND_INSPECT {
		tx.record.ResultSequence = e.Sequence
	}
	step.State, step.EndTime, step.DueTime = succeeded, e.Time.UnixNano(), 0
	step.PayloadSequence, step.PayloadSize = e.Sequence, e.Payload.Size
	step.Held, tx.record.LastFailedStepId = false, ""
	step.CutOff, step.CutOffTime = false, 0
	if e.Payload.IsError() {
		step.State, step.RetrySequence = failed, e.Sequence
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
			step.State, step.DueTime, step.NotDone = ready, 0, interrupted.GetNotDone()
		}
		if e.Payload.IsError() {
			step.PayloadSequence, step.PayloadSize = e.Sequence, e.Payload.Size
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

// keepLateOutcome keeps what an owner says too late of a guarded attempt of its
// own. It settles nothing, but it may be the only word of a repeated effect.
func (tx *Tx) keepLateOutcome(lease Lease, req *pb.FinishStepRequest, payload txn.Payload) {
	if tx.record == nil || payload.Kind == pb.PayloadKind_PAYLOAD_KIND_UNSPECIFIED {
		return
	}
	const maxLookBack = 100 // generations, since a rewind may have set the step aside
	id, attempt, newest := req.GetStepId(), req.GetAttempt(), tx.record.GetGeneration()
	for back := range min(newest+1, maxLookBack) {
		step, _ := tx.stepIn(newest-back, id)
		if attempt == 0 && tx.recordedAs(step.GetLateSequence(), payload) {
			return // with no attempt to go by, it is taken for a resend
		}
		for _, lost := range slices.Backward(step.GetLostAttempts()) {
			if bytes.Equal(lost.GetLeaseSha256(), lease.digest[:]) && (attempt == 0 || attempt == lost.GetAttempt()) {
				late := &pb.LateOutcome{StepId: id, Attempt: lost.GetAttempt(), Generation: newest - back}
				late.ExtraEffect = isExtra(step, lost.GetAttempt(), payload)
				tx.emit(&pb.Change{Kind: &pb.Change_LateOutcome{LateOutcome: late}}, payload)
				return
			}
		}
	}
}

func (tx *Tx) applyLate(e txn.Event, late *pb.LateOutcome) {
	note := func(step *storedv1.Step) {
		step.LateSequence = e.Sequence
		forgetLost(step, late.GetAttempt())
		if late.GetExtraEffect() {
			tx.applyExtra(e, late, step)
		}
	}
	if step, aside := tx.stepIn(late.GetGeneration(), late.GetStepId()); aside {
		note(step)
		tx.PutMessage(asideKey(late.GetGeneration(), late.GetStepId()), step)
	} else {
		tx.changeStep(late.GetStepId(), note)
	}
}

func forgetLost(step *storedv1.Step, attempt uint32) {
	step.LostAttempts = slices.DeleteFunc(step.GetLostAttempts(), func(lost *storedv1.LostAttempt) bool { return lost.GetAttempt() == attempt })
}

package workflow

import (
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// A workflow's own code can give a step up, with a timeout round it or by canceling it.
// The code then goes on as if the step had failed, so that is recorded as its outcome.
// Otherwise a replay could run the step after all, and take the other branch too.

// cutOff gives a step that has no outcome the error of a cut-off.
func (tx *Tx) cutOff(claim *pb.Claim, why *pb.Error) {
	id := claim.GetStepId()
	bodyHasRun := tx.step(id).GetHeld()
	tx.withdraw(id)
	failure := knownError(why)
	failure.CutOff = true
	finished := &pb.StepFinished{Claim: claim, NotDone: !bodyHasRun, CutOff: true}
	tx.emitFinished(finished, txn.NewPayload(pb.PayloadKind_PAYLOAD_KIND_ERROR, txn.Marshal(failure)))
}

// cutOffWait answers a request that gives up a step that is waiting.
func (tx *Tx) cutOffWait(req *pb.BeginStepRequest) *pb.BeginStepResponse {
	id := req.GetStepId()
	if canBeCutOff(tx.step(id)) {
		tx.cutOff(copyClaim(tx.step(id).GetClaim(), id), req.GetCutOff())
	}
	return tx.verdict(id)
}

// canBeCutOff is false for the start of a child, which is under way once it is waiting.
func canBeCutOff(step *storedv1.Step) bool {
	return isWaiting(step) && step.GetClaim().GetKind() != pb.StepKind_STEP_KIND_START_CHILD
}

// returnUnseen puts back a signal that a step took and the code will not see.
func (tx *Tx) returnUnseen(req *pb.BeginStepRequest) {
	id := req.GetStepId()
	step := tx.step(id)
	if !req.GetUnseen() || req.GetCutOff() == nil || step.GetState() != succeeded || step.GetSignalSequence() == 0 {
		return
	}
	tx.emitWithdrawn(id)
	tx.cutOff(copyClaim(step.GetClaim(), id), req.GetCutOff())
	tx.deliver(step.GetSignal())
}

// isBuiltOn reports whether a step began that may depend on the outcome of this one.
func (tx *Tx) isBuiltOn(step *storedv1.Step) bool {
	return tx.record.GetLastBeginSequence() >= step.GetPayloadSequence()
}

// followTimer records the timer that the code has round a waiting step, so that it
// still fires once the workflow is unloaded.
func (tx *Tx) followTimer(req *pb.BeginStepRequest) {
	step := tx.step(req.GetStepId())
	hasTimer := req.GetCutOffIn() != nil
	if req.GetPeek() || !canBeCutOff(step) || hasTimer == (step.GetCutOffTime() != 0) {
		return
	}
	set := &pb.CutOffSet{StepId: req.GetStepId()}
	if hasTimer {
		set.Time = timestamppb.New(tx.Now.Add(req.GetCutOffIn().AsDuration()))
	}
	tx.emit(&pb.Change{Kind: &pb.Change_CutOffSet{CutOffSet: set}}, txn.Payload{})
}

func (tx *Tx) applyCutOffSet(set *pb.CutOffSet) {
	tx.changeStep(set.GetStepId(), func(step *storedv1.Step) { step.CutOffTime = nanos(set.GetTime()) })
}

// cutOffByTimer ends a wait whose timer has run out.
func (tx *Tx) cutOffByTimer(id string) {
	tx.cutOff(copyClaim(tx.step(id).GetClaim(), id), &pb.Error{Code: "timeout", Message: "the workflow's own timeout cut it off"})
}

// trailingCutOffs returns the steps that were cut off, and on whose cut-off no step has
// built. A failure that ends the workflow cancels the steps beside it in this way.
func (tx *Tx) trailingCutOffs() (ids []string) {
	for e, err := range tx.ChangesFrom(tx.record.GetLastBeginSequence() + 1) {
		tx.Fail(err)
		if tx.Err() != nil {
			break
		}
		if !e.Change.GetStepFinished().GetCutOff() {
			continue
		}
		id := stepNamedBy(e.Change)
		step := tx.step(id)
		if step.GetState() == failed && step.GetPayloadSequence() == e.Sequence && mayRerun(step) {
			ids = append(ids, id)
		}
	}
	return ids
}

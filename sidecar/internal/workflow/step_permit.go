package workflow

import (
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// A permit lets the next plain step start with no BeginStep, so that it takes one round trip.
// It comes with the reply to an open or a finish, and only while any new plain step would be
// admitted. The SDK uses it only for a step that is surely new.
//
// Two things keep a permit from weakening a promise:
//
//   - A command that stops the workflow is not answered until the permit has expired. So no step
//     that is called after that answer starts under a permit. See [Tx.PermitOutstanding].
//   - An owner may die in a step that the sidecar has not heard of. So each step that could be
//     that one has an attempt counted when it is next reached.

// PermitTTL is how long a permit lasts. It is shorter than any lease.
const PermitTTL = 50 * time.Millisecond

// admitsAnyNewStep reports whether [Tx.start] would begin any plain step that has no record, and
// whether the replay's pages would have shown the SDK that record.
func (tx *Tx) admitsAnyNewStep() bool {
	r := tx.record
	isStopped := tx.Ended() || r.GetPark() != nil || r.GetPauseRequested() || r.GetRestoring()
	mayPark := len(r.GetBudgets()) > 0 || r.GetDoubtTime() != 0
	isFull := tx.atStepLimit() || tx.Source.Room() != nil
	mayMatchAnother := r.GetKeptEffects() > 0 || r.GetResolveSequence() != 0 || tx.behind()
	return !isStopped && !mayPark && !isFull && !mayMatchAnother
}

// mayPermit reports whether an execution may be given a permit, once it has no step under way.
func (tx *Tx) mayPermit(opened *pb.ExecutionOpened) bool {
	// These need to know exactly which step an owner died in.
	mustKnowStep := opened.GetMaxCrashes() == 1 || tx.record.GetCrashes() > 0 || tx.record.GetSnapshotCheckpoint() != 0
	hasRenames := len(opened.GetChanges().GetRenamed()) > 0
	return !mustKnowStep && !hasRenames && tx.admitsAnyNewStep()
}

// permitsFirstStep reports whether the reply to an open has a permit.
func (tx *Tx) permitsFirstStep(req *pb.OpenWorkflowRequest, opened *pb.ExecutionOpened) bool {
	isFirst := tx.opened() == nil && tx.record.GetSteps() == 0
	return req.GetWantsPermit() && isFirst && len(req.GetBudgets()) == 0 && tx.mayPermit(opened)
}

// permitsNextStep reports whether the reply to a finish has a permit.
func (tx *Tx) permitsNextStep(req *pb.FinishStepRequest, finished *pb.StepFinished) bool {
	if !req.GetWantsPermit() || req.GetAudit() != nil || finished.GetRetryTime() != nil {
		return false
	}
	id := finished.GetClaim().GetStepId()
	underWay := len(tx.claims) + int(tx.record.GetRunningSteps()+tx.record.GetUncertainSteps()+tx.waits())
	if tx.claim(id) != nil || tx.step(id).GetState() == running {
		underWay--
	}
	hasRoom := tx.stepsLeft() > 1 // This step may have yet to be counted.
	return underWay == 0 && hasRoom && tx.mayPermit(tx.opened())
}

// permit returns the permit that this decision has given, if any.
func (tx *Tx) permit() *pb.Permit {
	for _, e := range tx.Events {
		if e.Change.GetStepFinished().GetGavePermit() || e.Change.GetExecutionOpened().GetGavePermit() {
			return &pb.Permit{Sequence: e.Sequence, TtlMillis: uint32(PermitTTL.Milliseconds()), KeySeed: tx.keySeed(nil)}
		}
	}
	return nil
}

// applyPermit notes whether the execution has a permit after an event.
func (tx *Tx) applyPermit(gavePermit bool) {
	execution := tx.record.GetExecution()
	if execution == nil { // It is a fork that has yet to run.
		return
	}
	execution.PermitTime = 0
	if gavePermit {
		execution.PermitTime = tx.record.GetUpdateTime()
	}
}

// PermitOutstanding returns for how much longer a permit could start a step that the workflow would
// now refuse.
func (tx *Tx) PermitOutstanding() time.Duration {
	execution := tx.record.GetExecution()
	left := time.Unix(0, execution.GetPermitTime()).Add(PermitTTL).Sub(tx.Now)
	wasRewound := execution.GetClosed().GetCause() == pb.CloseCause_CLOSE_CAUSE_REWOUND
	mayBeHeld := left > 0 && (tx.Owned() || wasRewound)
	if !mayBeHeld || tx.admitsAnyNewStep() {
		return 0
	}
	return min(left, PermitTTL) // The clock may have been set back.
}

// A permittedRequest is about a step that may have started under a permit.
type permittedRequest interface {
	GetPermitSequence() uint64
	GetElapsedMicros() uint64
}

// backdate moves the start of a claim back to when its body started, if that was under a permit.
func (tx *Tx) backdate(claim *pb.Claim, req permittedRequest) {
	if req.GetPermitSequence() == 0 {
		return
	}
	longest := max(0, tx.Now.Sub(time.Unix(0, tx.record.GetExecution().GetOpenTime())))
	elapsed := time.Duration(min(req.GetElapsedMicros(), uint64(longest.Microseconds()))) * time.Microsecond
	claim.BeginUnixNanos = tx.Now.Add(-elapsed).UnixNano()
	claim.BeginSequence = min(claim.GetBeginSequence(), req.GetPermitSequence())
}

// mayUsePermit reports whether a request is for the kind of step that a permit can start.
//
// A step with an input must ask first. If its owner died in it unheard, a call of the same name with
// another input could get its ID, and with that an idempotency key which a destination has seen.
func mayUsePermit(req *pb.BeginStepRequest) bool {
	hasInput := len(req.GetInputHash()) > 0 || len(req.GetMatchHash()) > 0
	mustAskFirst := hasInput || req.GetGate() != nil || req.GetClaimFirst() || req.GetPromptTokens() > 0
	begins := !req.GetPeek() && req.GetCutOff() == nil
	return stepKind(req) == pb.StepKind_STEP_KIND_PLAIN && req.GetParentStepId() == "" && begins && !mustAskFirst
}

// claimPermitted takes note of a new step whose body is running under a permit. The permit has
// admitted it, so a pause that came since does not stop it.
func (tx *Tx) claimPermitted(req *pb.BeginStepRequest, claim *pb.Claim) (*pb.BeginStepResponse, error) {
	if err := tx.roomForStep(nil); err != nil {
		return nil, err
	}
	tx.assignAttempt(claim, nil)
	tx.backdate(claim, req)
	tx.setClaim(req.GetStepId(), claim)
	return tx.execute(req.GetStepId(), claim.GetAttempt()), nil
}

// applyPermitLost notes that an execution has died or frozen while it held a permit.
// An earlier loss is forgotten once an execution has got past it.
func (tx *Tx) applyPermitLost() {
	execution := tx.record.GetExecution()
	if tx.lapsed() && execution.GetPermitTime() != 0 {
		tx.record.LostPermitSequence = tx.Sequence()
	} else if execution.GetMadeProgress() {
		tx.record.LostPermitSequence = 0
	}
}

// countLostAttempt records an interrupted first attempt of a new step, if an owner may have died in
// it under a permit. It cannot have if the call builds on an outcome from after that death.
func (tx *Tx) countLostAttempt(req *pb.BeginStepRequest) {
	lost := tx.record.GetLostPermitSequence()
	if lost == 0 || req.SeenSequence == nil || req.GetSeenSequence() > lost {
		return
	}
	if !mayUsePermit(req) || tx.step(req.GetStepId()) != nil {
		return
	}
	claim := askedClaim(req)
	tx.assignAttempt(claim, nil)
	tx.journalClaim(claim, nil)
	crash := tx.record.GetCrashes() > 0 && lost > tx.record.GetResumeSequence()
	tx.interrupt(&pb.StepInterrupted{StepId: req.GetStepId(), Crash: crash}, txn.Payload{})
}

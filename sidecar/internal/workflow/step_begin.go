package workflow

import (
	"cmp"
	"strings"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// BeginStep decides whether a step's body runs.
func (tx *Tx) BeginStep(lease Lease, req *pb.BeginStepRequest) (*pb.BeginStepResponse, error) {
	if err := tx.checkAndRenew(lease); err != nil {
		return nil, err
	}
	id := req.GetStepId()
	if tx.Ended() {
		return nil, tx.canceled()
	}
	tx.call = call{serial: req.GetSerial(), stepID: id, seen: req.SeenSequence}
	if tx.overtaken(tx.step(id)) {
		return nil, refusal.New(pb.Reason_REASON_WRONG_STATE,
			"a later call has overtaken this one for step %q of workflow %q; give each new call a higher serial", id, tx.ID)
	}
	resp, err := tx.begin(req)
	if err == nil && resp.GetWaiting() != nil {
		tx.followTimer(req)
	}
	return resp, err
}

func (tx *Tx) begin(req *pb.BeginStepRequest) (*pb.BeginStepResponse, error) {
	id := req.GetStepId()
	step := tx.step(id)
	// If the approval is stale, a retried request must not start the body. The request does not
	// prove that the body never started, either: it may be the first copy, arriving late.
	overdue := req.GetGate() != nil && step.GetState() == running && tx.isStale(tx.approval(step.GetApprovalId()))
	if tx.repeats(step) && (overdue || step.GetState() == ready) { // If the caller is still there, it asks again.
		return tx.verdict(id), nil
	}
	resent := req.GetRequestId() != "" && req.GetRequestId() == step.GetBeginRequestId()
	if resent && !isRecorded(step) && step.GetState() != uncertain && !overdue {
		return tx.beginAgain(req, step)
	}

	asked := askedClaim(req)
	if claim := tx.claim(id); claim != nil {
		if err := tx.checkMatch(claim, asked, req.GetInputFields()); err != nil {
			return nil, err
		}
		return tx.beginClaimed(req, claim), nil
	}
	if step.GetBlocked() && !isPeek(req) {
		return nil, tx.parkBlocked(id)
	}
	asked.Rearmed = tx.rearmedByParent(step) && mayRerun(step)
	if step != nil && !step.GetUnbound() && !asked.GetRearmed() {
		if err := tx.checkMatch(step.GetClaim(), asked, req.GetInputFields()); err != nil {
			return nil, err
		}
	}

	switch step.GetState() {
	case running:
		if !isGuarded(step) && !overdue {
			return tx.beginClaimed(req, copyClaim(step.GetClaim(), id)), nil
		}
		tx.interrupt(&pb.StepInterrupted{StepId: id, Uncertain: isGuarded(step)}, txn.Payload{})
		if isGuarded(step) {
			return tx.beginUncertain(req, asked)
		}
	case uncertain:
		return tx.beginUncertain(req, asked)
	case succeeded, failed:
		if !asked.GetRearmed() {
			return tx.beginRecorded(req, asked)
		}
	case waiting:
		return tx.wait(req)
	case retrying:
		if tx.notYetDue(step) {
			return tx.wait(req)
		}
	default:
	}
	return tx.start(req, asked)
}

// isPeek reports whether a request is to change nothing. A cut-off is recorded even with peek.
func isPeek(req *pb.BeginStepRequest) bool { return req.GetPeek() && req.GetCutOff() == nil }

// beginClaimed answers for a plain step whose attempt this execution has begun already.
func (tx *Tx) beginClaimed(req *pb.BeginStepRequest, claim *pb.Claim) *pb.BeginStepResponse {
	if req.GetCutOff() != nil {
		tx.cutOff(claim, req.GetCutOff())
		return tx.verdict(req.GetStepId())
	}
	return tx.execute(req.GetStepId(), claim.GetAttempt())
}

// beginRecorded answers for a step that has an outcome.
func (tx *Tx) beginRecorded(req *pb.BeginStepRequest, asked *pb.Claim) (*pb.BeginStepResponse, error) {
	id := req.GetStepId()
	step := tx.step(id)
	switch {
	case req.GetCanReconcile() && tx.rearmedByParent(step):
		tx.resolve(&pb.StepResolved{StepId: id, Resolution: pb.Resolution_RESOLUTION_UNCERTAIN}, txn.Payload{})
		return tx.beginUncertain(req, asked)
	case req.GetRetryIfLast() && !isPeek(req) && tx.isLastFailure(step):
		tx.resolve(&pb.StepResolved{StepId: id, Resolution: pb.Resolution_RESOLUTION_RETRY}, txn.Payload{})
		return tx.start(req, asked)
	case step.GetUnbound():
		tx.keepReplaced(id, asked)
		tx.resolve(&pb.StepResolved{StepId: id, Resolution: pb.Resolution_RESOLUTION_BOUND, Claim: asked}, txn.Payload{})
	}
	tx.returnUnseen(req)
	return tx.verdict(id), nil
}

// isLastFailure reports whether a step's body has failed, may run again, and has had no later step
// build on its error. An error that an operator gave is final.
func (tx *Tx) isLastFailure(step *storedv1.Step) bool {
	if step.GetState() != failed || !hasBody(step.GetClaim()) || !mayRerun(step) || tx.isBuiltOn(step) {
		return false
	}
	isCopied := step.GetClaim().GetBeginSequence() == 0 // The checkpoint of the fork has built on it.
	return !isCopied && tx.Event(step.GetPayloadSequence()).Change.GetStepFinished() != nil
}

// beginAgain answers a resend of the request that began a guarded attempt.
func (tx *Tx) beginAgain(req *pb.BeginStepRequest, step *storedv1.Step) (*pb.BeginStepResponse, error) {
	id := req.GetStepId()
	if step.GetState() != running {
		return nil, refusal.New(pb.Reason_REASON_WRONG_STATE,
			"the attempt that this request began on step %q of workflow %q is over; use a new request_id", id, tx.ID)
	}
	if req.GetTimeout() != nil { // The body starts only now, so its deadline moves.
		claim := copyClaim(step.GetClaim(), id)
		claim.Rearmed = false
		tx.journalClaim(claim, req)
	}
	return tx.execute(id, step.GetClaim().GetAttempt()), nil
}

func (tx *Tx) beginUncertain(req *pb.BeginStepRequest, asked *pb.Claim) (*pb.BeginStepResponse, error) {
	id := req.GetStepId()
	step := tx.step(id)
	notDone := req.GetNotDoneAttempt() == step.GetClaim().GetAttempt()
	switch {
	case !req.GetCanReconcile() && !notDone:
		tx.parkUncertain(id)
	case tx.record.GetNewKeys() && tx.mayHaveRun(step):
		return nil, tx.parkForNewKey(id)
	case notDone && tx.mayHaveRunUnderAnotherKey(step):
		return nil, tx.parkForLostRewind(id)
	case tx.notYetDue(step):
		return tx.wait(req) // The last attempt's request may still reach the destination.
	case notDone:
		tx.resolve(&pb.StepResolved{StepId: id, Resolution: pb.Resolution_RESOLUTION_NOT_DONE}, txn.Payload{})
		return tx.start(req, asked)
	}
	return &pb.BeginStepResponse{Verdict: &pb.BeginStepResponse_Uncertain{Uncertain: &pb.Uncertain{
		Attempt:        step.GetClaim().GetAttempt(),
		IdempotencyKey: tx.idempotencyKey(id),
		Message:        tx.uncertainMessage(id),
	}}}, nil
}

// anyScope reports whether match holds for any scope of id, outermost first. The scopes of "a/b/c"
// are "a" and "a/b".
func anyScope(id string, match func(string) bool) bool {
	for i := range len(id) {
		if id[i] == '/' && match(id[:i]) {
			return true
		}
	}
	return false
}

// inBody reports whether a step with this parent is nested in a body that is running. The direct
// parent may be a race inside that body, and a race has no body of its own.
func (tx *Tx) inBody(parent string) bool {
	return parent != "" && anyScope(parent+"/", func(id string) bool { return tx.claim(id) != nil || tx.step(id).GetState() == running })
}

// inGuardedBody is inBody for a guarded body, which would be uncertain if it were stopped.
func (tx *Tx) inGuardedBody(parent string) bool {
	return parent != "" && anyScope(parent+"/", func(id string) bool { return tx.step(id).GetState() == running && isGuarded(tx.step(id)) })
}

// mustStop reports whether a step with this parent may not go on. A pause lets any running body
// finish its nested steps. A spent budget lets only a guarded body do so.
func (tx *Tx) mustStop(parent string) bool {
	park := tx.record.GetPark()
	if tx.parkedForBudget() {
		return !tx.inGuardedBody(parent)
	}
	if park != nil && park.GetReason() != pb.ParkReason_PARK_REASON_PAUSED {
		return true
	}
	return (park != nil || tx.record.GetPauseRequested()) && !tx.inBody(parent)
}

// admit refuses to go on with a step if the workflow is parked or should park.
func (tx *Tx) admit(parent string) error {
	if !tx.mustStop(parent) {
		return nil
	}
	tx.parkIfPaused()
	return tx.parkRefusal()
}

func (tx *Tx) wait(req *pb.BeginStepRequest) (*pb.BeginStepResponse, error) {
	if !isPeek(req) {
		if err := tx.admit(req.GetParentStepId()); err != nil {
			return nil, err
		}
	}
	if req.GetCutOff() != nil {
		return tx.cutOffWait(req), nil
	}
	return tx.verdict(req.GetStepId()), nil
}

// admitNew refuses a step that would begin new work, and parks the workflow if the reason calls for
// that. Any step but an inspection builds on the newest checkpoint, so that must not be rejected or
// stale.
func (tx *Tx) admitNew(req *pb.BeginStepRequest, step *storedv1.Step) error {
	parent, builds := req.GetParentStepId(), !req.GetInspect()
	if err := tx.checkRestored(); err != nil {
		return err
	}
	tx.spendLostPrompt(req, step)
	tx.checkBudgets(req, step)
	if builds && tx.record.GetDoubtTime() != 0 && !tx.inBody(parent) {
		tx.parkIfInDoubt()
	}
	if err := cmp.Or(tx.admit(parent), tx.roomForStep(step)); err != nil {
		return err
	}
	if err := tx.Source.Room(); err != nil && !tx.inBody(parent) {
		return err
	}
	return nil
}

func (s *State) roomForStep(step *storedv1.Step) error {
	if step == nil && s.atStepLimit() {
		return refusal.New(pb.Reason_REASON_LIMIT, "workflow %q has reached the limit of %d steps; go on in a new workflow",
			s.ID, limit.Steps)
	}
	return nil
}

// start begins a new attempt or a wait.
func (tx *Tx) start(req *pb.BeginStepRequest, claim *pb.Claim) (*pb.BeginStepResponse, error) {
	id := req.GetStepId()
	step := tx.step(id)
	if isPeek(req) {
		return &pb.BeginStepResponse{}, nil
	}
	if req.GetPermitSequence() != 0 && step == nil && mayUsePermit(req) {
		return tx.claimPermitted(req, claim)
	}
	if err := tx.admitNew(req, step); err != nil {
		return nil, err
	}
	tx.countLostAttempt(req)
	step = tx.step(id)

	tx.assignAttempt(claim, step)
	switch {
	case step.GetHeld():
		tx.ask(copyClaim(step.GetClaim(), id), review, tx.reviewTerms(step), tx.Event(step.GetPayloadSequence()).Payload)
		return tx.wait(req)
	case tx.matchKept(claim):
		if tx.step(id).GetBlocked() {
			return nil, tx.parkBlocked(id)
		}
		return tx.wait(req)
	case req.GetGuarded() && tx.succeededLate(step):
		return nil, tx.parkSucceededLate(id)
	case req.GetGuarded() && tx.mayHaveRun(step):
		// This comes before the gate, so that nobody is asked to approve what has happened already.
		tx.recordLostAttempt(claim)
		return tx.beginUncertain(req, copyClaim(claim, id))
	case req.GetCutOff() != nil:
		claim.Attempt-- // No attempt begins.
		tx.cutOff(claim, req.GetCutOff())
		if req.GetUnseen() && hasBody(claim) {
			tx.endRace(id, "")
		}
		return tx.verdict(id), nil
	}

	unreached := tx.strayedFrom(req, claim)
	switch {
	case unreached != "" && !req.GetCaughtUp():
		return &pb.BeginStepResponse{Verdict: &pb.BeginStepResponse_CatchUp{CatchUp: true}}, nil
	case unreached != "":
		return nil, tx.parkStray(askedClaim(req), unreached)
	case req.GetWait() != nil:
		err := tx.beginWait(req, claim)
		return tx.verdict(id), err
	case req.GetGate() != nil && !tx.passGate(claim, req.GetGate()):
		return tx.verdict(id), nil
	case req.GetGuarded():
		tx.journalClaim(claim, req)
	case step.GetWaitSequence() != 0, req.GetInspect():
		// The history must show when an approval was acted on. An inspection whose claim was lost
		// would be taken for a plain step.
		tx.journalClaim(claim, nil)
	case step.GetRedone(): // It may have a new key, which is found in its record.
		tx.journalClaim(claim, nil)
	case req.GetClaimFirst(), req.GetPromptTokens() > 0: // A prompt costs tokens even if its owner dies at once.
		tx.JournalClaims()
		tx.journalClaim(claim, nil)
	default:
		tx.setClaim(id, claim)
	}
	return tx.execute(id, claim.GetAttempt()), nil
}

func (s *State) stepsLeft() int { return limit.Steps - int(s.record.GetSteps()) - len(s.claims) }

func (s *State) atStepLimit() bool { return s.stepsLeft() <= 0 }

func (tx *Tx) execute(id string, attempt uint32) *pb.BeginStepResponse {
	return &pb.BeginStepResponse{Verdict: &pb.BeginStepResponse_Execute{
		Execute: &pb.Attempt{Attempt: attempt, IdempotencyKey: tx.idempotencyKey(id)},
	}}
}

// rearmedByParent reports whether a step has failed, and a step around it has been set to run again
// since. The failed step then runs again too.
func (tx *Tx) rearmedByParent(step *storedv1.Step) bool {
	if step.GetState() != failed {
		return false
	}
	seen := map[string]bool{"": true} // Callers name the parents, so they may form a cycle.
	for id := step.GetClaim().GetParentStepId(); !seen[id]; id = tx.parentOf(id) {
		if tx.step(id).GetRetrySequence() > step.GetPayloadSequence() {
			return true
		}
		seen[id] = true
	}
	return false
}

// parentOf returns the ID of a step's parent. A race that is under way has no record, so its parent
// is taken to be the scope in its ID.
func (tx *Tx) parentOf(id string) string {
	if claim := cmp.Or(tx.step(id).GetClaim(), tx.claims[id]); claim != nil {
		return claim.GetParentStepId()
	}
	return id[:max(0, strings.LastIndexByte(id, '/'))]
}

// notYetDue reports whether the step's due time is still to come.
func (tx *Tx) notYetDue(step *storedv1.Step) bool { return tx.Now.UnixNano() < step.GetDueTime() }

package workflow

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
)

// claimAge is how long the claim on a plain step stays in memory alone. A step
// that ends sooner costs one write. One that takes longer is journaled in the
// background, so that its attempt is counted even if the sidecar dies too.
const claimAge = 100 * time.Millisecond

// BeginStep decides whether a step's body runs.
func (tx *Tx) BeginStep(lease Lease, req *pb.BeginStepRequest) (*pb.BeginStepResponse, error) {
	if err := tx.hold(lease); err != nil {
		return nil, err
	}
	id := req.GetStepId()
	step := tx.step(id)
	if tx.Ended() {
		return nil, tx.canceled()
	}
	if tx.call = (call{req.GetSerial(), id}); tx.overtaken(step) {
		return nil, refusal.New(pb.Reason_REASON_WRONG_STATE, "a later call has overtaken this one for step %q of workflow %q; give each new call a higher serial", id, tx.ID)
	}
	// A resend does not get past a gate whose yes has gone stale. Nor does it show
	// that the body never started: it may be the first copy, arriving late.
	overdue := req.GetGate() != nil && step.GetState() == running && tx.isStale(tx.approval(step.GetApprovalId()))
	if tx.repeats(step) && (overdue || step.GetState() == ready) { // a caller that is still there asks again
		return tx.verdict(id), nil
	}
	if req.GetRequestId() != "" && req.GetRequestId() == step.GetBeginRequestId() && !isRecorded(step) && step.GetState() != uncertain && !overdue {
		return tx.beginAgain(req, step)
	}

	asked := &pb.Claim{StepId: id, Kind: stepKind(req), InputHash: boundHash(req), ParentStepId: req.GetParentStepId()}
	if claim := tx.claim(id); claim != nil {
		if difference := differ(claim, asked); difference != "" {
			return nil, tx.parkMismatch(id, difference)
		}
		return tx.execute(id, claim.GetAttempt()), nil
	}
	if step.GetBlocked() && !req.GetPeek() {
		return nil, tx.parkBlocked(id)
	}
	asked.Rearmed = tx.rearmedByParent(step) && mayRerun(step)
	if step != nil && !step.GetUnbound() && !asked.GetRearmed() {
		if difference := differ(step.GetClaim(), asked); difference != "" {
			return nil, tx.parkMismatch(id, difference)
		}
	}

	switch step.GetState() {
	case running:
		if !isGuarded(step) && !overdue {
			return tx.execute(id, step.GetClaim().GetAttempt()), nil
		}
		if tx.interrupt(&pb.StepInterrupted{StepId: id, Uncertain: isGuarded(step)}, Payload{}); isGuarded(step) {
			return tx.beginUncertain(req, asked)
		}
	case uncertain:
		return tx.beginUncertain(req, asked)
	case succeeded, failed:
		if asked.GetRearmed() {
			break
		}
		if req.GetCanReconcile() && tx.rearmedByParent(step) {
			tx.resolve(&pb.StepResolved{StepId: id, Resolution: pb.Resolution_RESOLUTION_UNCERTAIN}, Payload{})
			return tx.beginUncertain(req, asked)
		}
		if step.GetUnbound() {
			tx.resolve(&pb.StepResolved{StepId: id, Resolution: pb.Resolution_RESOLUTION_BOUND, Claim: asked}, Payload{})
		}
		return tx.verdict(id), nil
	case waiting:
		return tx.wait(req)
	case retrying:
		if tx.early(step) {
			return tx.wait(req)
		}
	default:
	}
	return tx.start(req, asked)
}

// beginAgain answers a resend of the request that began a guarded attempt.
func (tx *Tx) beginAgain(req *pb.BeginStepRequest, step *storedv1.Step) (*pb.BeginStepResponse, error) {
	id := req.GetStepId()
	if step.GetState() != running {
		return nil, refusal.New(pb.Reason_REASON_WRONG_STATE,
			"the attempt that this request began on step %q of workflow %q is over; use a new request_id", id, tx.ID)
	}
	if req.GetTimeout() != nil { // the body starts only now, so its deadline moves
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
	case tx.early(step):
		return tx.wait(req) // its request may still be in flight
	case notDone:
		tx.resolve(&pb.StepResolved{StepId: id, Resolution: pb.Resolution_RESOLUTION_NOT_DONE}, Payload{})
		return tx.start(req, asked)
	}
	return &pb.BeginStepResponse{Verdict: &pb.BeginStepResponse_Uncertain{Uncertain: &pb.Uncertain{
		Attempt:        step.GetClaim().GetAttempt(),
		IdempotencyKey: tx.idempotencyKey(id),
		Message:        tx.uncertainMessage(id),
	}}}, nil
}

// anyScope reports whether a part of id that ends before a slash matches.
func anyScope(id string, match func(string) bool) bool {
	for i := range len(id) {
		if id[i] == '/' && match(id[:i]) {
			return true
		}
	}
	return false
}

// inBody reports whether a step with this parent is part of a body that is
// running. Its parent may be a race inside that body, which has none of its own.
func (tx *Tx) inBody(parent string) bool {
	return parent != "" && anyScope(parent+"/", func(id string) bool { return tx.claim(id) != nil || tx.step(id).GetState() == running })
}

// inGuardedBody is inBody for a body that would be uncertain if it were stopped.
func (tx *Tx) inGuardedBody(parent string) bool {
	return parent != "" && anyScope(parent+"/", func(id string) bool { return tx.step(id).GetState() == running && isGuarded(tx.step(id)) })
}

// stops reports whether a step with this parent may not go on. A pause lets a
// running body finish, and a budget a guarded one.
func (tx *Tx) stops(parent string) bool {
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
	if !tx.stops(parent) {
		return nil
	}
	tx.parkIfPaused()
	return tx.parkRefusal()
}

func (tx *Tx) wait(req *pb.BeginStepRequest) (*pb.BeginStepResponse, error) {
	if !req.GetPeek() {
		if err := tx.admit(req.GetParentStepId()); err != nil {
			return nil, err
		}
	}
	return tx.verdict(req.GetStepId()), nil
}

// admitNew refuses new work, and parks the workflow if that is why. Work that
// builds on the newest checkpoint needs that to be in no doubt.
func (tx *Tx) admitNew(parent string, step *storedv1.Step, builds bool) error {
	if err := tx.restored(); err != nil {
		return err
	}
	if len(tx.record.GetBudgets()) > 0 && !tx.inGuardedBody(parent) {
		tx.parkIfSpent()
	}
	if builds && tx.record.GetDoubtTime() != 0 && !tx.inBody(parent) {
		tx.parkIfInDoubt()
	}
	if err := cmp.Or(tx.admit(parent), tx.roomForStep(step)); err != nil {
		return err
	}
	if err := tx.source.Room(); err != nil && !tx.inBody(parent) {
		return err
	}
	return nil
}

func (s *State) roomForStep(step *storedv1.Step) error {
	if step == nil && s.atStepLimit() {
		return refusal.New(pb.Reason_REASON_LIMIT, "workflow %q has reached the limit of %d steps; go on in a new workflow", s.ID, limit.Steps)
	}
	return nil
}

// start begins a new attempt or a wait.
func (tx *Tx) start(req *pb.BeginStepRequest, claim *pb.Claim) (*pb.BeginStepResponse, error) {
	id := req.GetStepId()
	step := tx.step(id)
	if req.GetPeek() {
		return &pb.BeginStepResponse{}, nil
	}
	if err := tx.admitNew(req.GetParentStepId(), step, !req.GetInspect()); err != nil {
		return nil, err
	}

	tx.stamp(claim, step)
	switch {
	case step.GetHeld():
		tx.ask(copyClaim(step.GetClaim(), id), review, tx.reviewTerms(step), tx.event(step.GetPayloadSequence()).Payload)
		return tx.verdict(id), nil
	case tx.meetKept(claim):
		if tx.step(id).GetBlocked() {
			return nil, tx.parkBlocked(id)
		}
		return tx.verdict(id), nil
	case req.GetWait() != nil:
		err := tx.beginWait(req, claim)
		return tx.verdict(id), err
	case req.GetGuarded() && tx.mayHaveRun(step): // before its gate, so that nobody is asked to allow what has happened
		tx.doubt(claim)
		return tx.beginUncertain(req, copyClaim(claim, id))
	case req.GetGate() != nil && !tx.passGate(claim, req.GetGate()):
		return tx.verdict(id), nil
	case req.GetGuarded():
		tx.journalClaim(claim, req)
	case step.GetWaitSequence() != 0, req.GetInspect(): // the history shows when an approval was acted on, and a lost claim would pass for plain
		tx.journalClaim(claim, nil)
	default:
		tx.setClaim(id, claim)
	}
	return tx.execute(id, claim.GetAttempt()), nil
}

func (s *State) atStepLimit() bool { return int(s.record.GetSteps())+len(s.claims) >= limit.Steps }

// stamp makes claim the step's next attempt.
func (tx *Tx) stamp(claim *pb.Claim, step *storedv1.Step) {
	claim.Attempt, claim.Generation = step.GetClaim().GetAttempt()+1, tx.generation(step)
	claim.IdempotencyKey = step.GetClaim().GetIdempotencyKey()
	claim.BeginUnixNanos, claim.BeginSequence = tx.now.UnixNano(), tx.record.GetSequence()
}

func (tx *Tx) execute(id string, attempt uint32) *pb.BeginStepResponse {
	return &pb.BeginStepResponse{Verdict: &pb.BeginStepResponse_Execute{
		Execute: &pb.Attempt{Attempt: attempt, IdempotencyKey: tx.idempotencyKey(id)},
	}}
}

// generation returns the generation in which a step first began, or would.
func (s *State) generation(step *storedv1.Step) uint32 {
	if step != nil {
		return step.GetClaim().GetGeneration()
	}
	return s.record.GetGeneration()
}

func (tx *Tx) idempotencyKey(id string) string { return tx.keyOf(id, tx.step(id)) }

// keyOf hashes the incarnation, the generation in which a step first began, and its
// ID, unless the step has taken a key over.
func (s *State) keyOf(stepID string, step *storedv1.Step) string {
	if key := step.GetClaim().GetIdempotencyKey(); key != "" {
		return key
	}
	b := append(make([]byte, 0, 128), s.record.GetCreated().GetIncarnation()...)
	sum := sha256.Sum256(append(binary.BigEndian.AppendUint32(b, s.generation(step)), stepID...))
	return hex.EncodeToString(sum[:16])
}

// claim returns the step's claim if it is only in memory. The journal overrules
// it: the attempt may have been recorded through another sidecar.
func (tx *Tx) claim(id string) *pb.Claim {
	if claim := tx.claims[id]; claim != nil && claim.GetAttempt() != tx.step(id).GetClaim().GetAttempt()+1 {
		tx.setClaim(id, nil)
	}
	return tx.claims[id]
}

// setClaim keeps a claim in memory, or with nil drops it, in a way that Abort can undo.
func (tx *Tx) setClaim(id string, claim *pb.Claim) {
	was := tx.claims[id]
	if was == claim {
		return
	} else if tx.claimsWere == nil {
		tx.claimsWere = map[string]*pb.Claim{}
	}
	if _, changed := tx.claimsWere[id]; !changed {
		tx.claimsWere[id] = was
	}
	if tx.claims == nil {
		tx.claims = map[string]*pb.Claim{}
	}
	if tx.claims[id] = claim; claim == nil {
		delete(tx.claims, id)
	}
}

// JournalClaims records the claims that are only in memory.
func (tx *Tx) JournalClaims() { tx.journalClaims(time.Unix(0, 1<<63-1)) }

// HasClaims reports whether JournalClaims has anything to do.
func (s *State) HasClaims() bool { return len(s.claims) > 0 }

func (tx *Tx) journalClaims(begunBy time.Time) {
	var old []*pb.Claim
	for id, claim := range tx.claims {
		if claim.GetBeginUnixNanos() <= begunBy.UnixNano() && tx.claim(id) != nil {
			old = append(old, claim)
		}
	}
	slices.SortFunc(old, func(a, b *pb.Claim) int {
		return cmp.Or(cmp.Compare(a.GetBeginUnixNanos(), b.GetBeginUnixNanos()), strings.Compare(a.GetStepId(), b.GetStepId()))
	})
	for _, claim := range old {
		tx.journalClaim(claim, nil)
	}
}

// journalClaim records an attempt, with the request that began it if it is guarded.
func (tx *Tx) journalClaim(claim *pb.Claim, guarded *pb.BeginStepRequest) {
	began := &pb.StepBegan{Claim: claim, RequestId: guarded.GetRequestId()}
	if timeout := guarded.GetTimeout(); timeout != nil {
		began.DueTime = timestamppb.New(tx.now.Add(timeout.AsDuration()))
	}
	tx.emit(&pb.Change{Kind: &pb.Change_StepBegan{StepBegan: began}}, Payload{})
}

func (tx *Tx) applyBegan(began *pb.StepBegan) {
	tx.changeStep(began.GetClaim().GetStepId(), func(step *storedv1.Step) {
		tx.applyClaim(step, began.GetClaim())
		step.State, step.DueTime, step.BeginRequestId = running, nanos(began.GetDueTime()), began.GetRequestId()
		step.EndTime, step.NotDone = 0, false
	})
}

// applyClaim makes claim the step's newest attempt.
func (tx *Tx) applyClaim(step *storedv1.Step, claim *pb.Claim) {
	tx.setClaim(claim.GetStepId(), nil)
	if claim.GetAttempt() != step.GetClaim().GetAttempt() {
		step.Execution, step.Unbound, step.Cost = tx.opened().GetExecution(), false, nil
		if claim.GetRearmed() {
			step.Failures = 0
		}
	}
	step.Claim, step.Lapsed = copyClaim(claim, ""), false
	tx.record.LastBeginSequence = max(tx.record.GetLastBeginSequence(), claim.GetBeginSequence())
	if hasBody(claim) {
		tx.record.BodySequence = tx.Sequence()
	}
}

func copyClaim(c *pb.Claim, id string) *pb.Claim {
	return &pb.Claim{
		StepId: id, Kind: c.GetKind(), Attempt: c.GetAttempt(), InputHash: c.GetInputHash(), ParentStepId: c.GetParentStepId(),
		BeginUnixNanos: c.GetBeginUnixNanos(), BeginSequence: c.GetBeginSequence(), Rearmed: c.GetRearmed(), Generation: c.GetGeneration(),
		IdempotencyKey: c.GetIdempotencyKey(), MemoryTarget: c.GetMemoryTarget(),
	}
}

// rearmedByParent reports whether a step failed before one that encloses it did.
func (tx *Tx) rearmedByParent(step *storedv1.Step) bool {
	if step.GetState() != failed {
		return false
	}
	seen := map[string]bool{"": true} // callers name the parents, so they may form a cycle
	for id := step.GetClaim().GetParentStepId(); !seen[id]; id = tx.parentOf(id) {
		if tx.step(id).GetRetrySequence() > step.GetPayloadSequence() {
			return true
		}
		seen[id] = true
	}
	return false
}

// parentOf returns what encloses a step. A parent that has no record, as a race
// under way has not, is enclosed by the scope that its ID names.
func (tx *Tx) parentOf(id string) string {
	if claim := cmp.Or(tx.step(id).GetClaim(), tx.claims[id]); claim != nil {
		return claim.GetParentStepId()
	}
	return id[:max(0, strings.LastIndexByte(id, '/'))]
}

// differ describes how a request departs from a recorded claim, if it does.
func differ(recorded, asked *pb.Claim) string {
	switch {
	case recorded.GetKind() != asked.GetKind():
		return fmt.Sprintf("recorded as %s, requested as %s", kindName(recorded.GetKind()), kindName(asked.GetKind()))
	case !bytes.Equal(recorded.GetInputHash(), asked.GetInputHash()):
		return fmt.Sprintf("recorded with %s, requested with %s", inputName(recorded), inputName(asked))
	case recorded.GetParentStepId() != asked.GetParentStepId():
		return fmt.Sprintf("recorded %s, requested %s", parentName(recorded), parentName(asked))
	}
	return ""
}

func inputName(c *pb.Claim) string {
	if len(c.GetInputHash()) == 0 {
		return "no input"
	}
	return fmt.Sprintf("input %x", c.GetInputHash())
}

func parentName(c *pb.Claim) string {
	if c.GetParentStepId() == "" {
		return "outside any step"
	}
	return "inside step " + quote(c.GetParentStepId())
}

// early reports whether the step's due time is still to come.
func (tx *Tx) early(step *storedv1.Step) bool { return tx.now.UnixNano() < step.GetDueTime() }

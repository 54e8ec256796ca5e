package workflow

import (
	"cmp"
	"encoding/binary"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/stepid"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// claimAge is how long the claim on a plain step stays in memory alone. A step
// that ends sooner costs one write. One that takes longer is journaled in the
// background, so that its attempt is counted even if the sidecar dies too.
const claimAge = 100 * time.Millisecond

// askedClaim returns what a request says of its step.
func askedClaim(req *pb.BeginStepRequest) *pb.Claim {
	claim := &pb.Claim{
		StepId:       req.GetStepId(),
		Kind:         stepKind(req),
		InputHash:    boundHash(req),
		MatchHash:    req.GetMatchHash(),
		InputFields:  packFields(req.GetInputFields()),
		ParentStepId: req.GetParentStepId(),
		SeenSequence: req.SeenSequence,
		Builtin:      req.GetBuiltin(),
	}
	if site := req.GetCallSite(); site != nil { // Only the known fields have limits.
		claim.CallSite = &pb.CallSite{Code: site.GetCode()}
		for _, frame := range site.GetFrames() {
			claim.CallSite.Frames = append(claim.CallSite.Frames, &pb.CallFrame{Function: frame.GetFunction(), Line: frame.GetLine()})
		}
	}
	return claim
}

// assignAttempt makes claim the step's next attempt.
func (tx *Tx) assignAttempt(claim *pb.Claim, step *storedv1.Step) {
	claim.Attempt, claim.Generation = step.GetClaim().GetAttempt()+1, tx.generation(step)
	claim.IdempotencyKey = step.GetClaim().GetIdempotencyKey()
	claim.BeginUnixNanos = tx.Now.UnixNano()
	claim.BeginSequence = tx.record.GetSequence()
	if claim.GetSeenSequence() > claim.GetBeginSequence() { // No caller can have seen that.
		claim.SeenSequence = nil
	}
	tx.rekey(claim, step)
}

// generation returns the generation in which a step first began, or would.
func (s *State) generation(step *storedv1.Step) uint32 {
	if step != nil {
		return step.GetClaim().GetGeneration()
	}
	return s.record.GetGeneration()
}

func (tx *Tx) idempotencyKey(id string) string { return tx.keyOf(id, tx.step(id)) }

// keyOf returns a step's idempotency key. That is a hash of the workflow's incarnation, the
// generation in which the step first began, and the step's ID. A step that has taken over a kept
// effect has that effect's key instead.
func (s *State) keyOf(stepID string, step *storedv1.Step) string {
	if key := step.GetClaim().GetIdempotencyKey(); key != "" {
		return key
	}
	return stepid.IdempotencyKey(s.keySeed(step), stepID)
}

func (s *State) keySeed(step *storedv1.Step) []byte {
	return binary.BigEndian.AppendUint32(slices.Clip(s.record.GetCreated().GetIncarnation()), s.generation(step))
}

// claim returns the step's claim if that is only in memory. It drops a claim that the journal has
// overtaken, since the attempt may have been recorded through another sidecar.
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
	}
	if tx.claimsWere == nil {
		tx.claimsWere = map[string]*pb.Claim{}
	}
	if _, changed := tx.claimsWere[id]; !changed {
		tx.claimsWere[id] = was
	}
	if tx.claims == nil {
		tx.claims = map[string]*pb.Claim{}
	}
	tx.claims[id] = claim
	if claim == nil {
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
		began.DueTime = timestamppb.New(tx.Now.Add(timeout.AsDuration()))
	}
	tx.emit(&pb.Change{Kind: &pb.Change_StepBegan{StepBegan: began}}, txn.Payload{})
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
	tx.applyPermit(false)
	if claim.GetAttempt() != step.GetClaim().GetAttempt() {
		step.Execution = tx.opened().GetExecution()
		step.Unbound = false
		step.Cost = nil
		step.Redone = false
		if claim.GetRearmed() {
			step.Failures = 0
		}
	}
	step.Claim = copyClaim(claim, "")
	step.Lapsed = false
	tx.record.LastBeginSequence = max(tx.record.GetLastBeginSequence(), seenSequence(claim))
	if claim.GetOutOfOrder() {
		tx.record.ReorderSequence = max(tx.record.GetReorderSequence(), claim.GetBeginSequence())
	}
	if hasBody(claim) {
		tx.record.BodySequence = tx.Sequence()
	}
}

func copyClaim(c *pb.Claim, id string) *pb.Claim {
	copied := &pb.Claim{
		StepId: id, Kind: c.GetKind(), Attempt: c.GetAttempt(), InputHash: c.GetInputHash(), ParentStepId: c.GetParentStepId(),
		BeginUnixNanos: c.GetBeginUnixNanos(), BeginSequence: c.GetBeginSequence(), Rearmed: c.GetRearmed(), Generation: c.GetGeneration(),
		IdempotencyKey: c.GetIdempotencyKey(), MemoryTarget: c.GetMemoryTarget(),
		MatchHash: c.GetMatchHash(), InputFields: c.GetInputFields(), CallSite: c.GetCallSite(), OutOfOrder: c.GetOutOfOrder(),
		Builtin: c.GetBuiltin(),
	}
	if c != nil {
		copied.SeenSequence = c.SeenSequence
	}
	return copied
}

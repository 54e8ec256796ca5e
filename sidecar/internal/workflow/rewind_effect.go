package workflow

import (
	"cmp"
	"crypto/sha256"
	"slices"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// A rewind can keep an effect instead of redoing it. The next step with the same name and input then
// reuses its result. Until that step comes, or the effect is dropped, it has an entry and a place in
// a queue. There is one queue for each name and input, and its items are the sequence:8 of the
// events that kept the effects.

// keptQueue returns the queue of the kept effects that a claim would match. If the effect was nested
// in another kept step, within is that step's idempotency key. The claim's ID is then relative to
// that step, since only its body may reuse the effect.
func keptQueue(claim *pb.Claim, within string) txn.Queue {
	id, sort := claim.GetStepId(), string([]byte{byte(claim.GetKind())})+txn.Text(string(claim.GetInputHash()))
	if within != "" {
		return txn.Queue("j" + txn.Text(within) + txn.Text(id) + sort)
	}
	if len(claim.GetInputHash()) == 0 {
		return txn.Queue("i" + txn.Text(id))
	}
	return txn.Queue("f" + txn.Text(nameOf(id)) + sort)
}

func queueOf(kept *pb.EffectKept) txn.Queue {
	claim := copyClaim(kept.GetClaim(), cmp.Or(kept.GetRelativeId(), kept.GetClaim().GetStepId()))
	return keptQueue(claim, kept.GetWithinKey())
}

// kept returns a kept effect that no step has matched yet, or nil.
func (tx *Tx) kept(sequence uint64) *pb.EffectKept {
	kept := &pb.EffectKept{}
	if !tx.GetMessage(keptPrefix+txn.Number(sequence), kept) {
		return nil
	}
	return kept
}

// unmatchedKept returns the sequence numbers of the kept effects that no step has matched. It leaves
// out any that this transaction has kept.
func (tx *Tx) unmatchedKept() (sequences []uint64) {
	if tx.record.GetKeptEffects() == 0 {
		return nil
	}
	for _, rest := range tx.StoredUnder(keptPrefix) {
		if sequence, _ := txn.SplitNumber(rest); tx.kept(sequence) != nil {
			sequences = append(sequences, sequence)
		}
	}
	return sequences
}

// keptEvent returns the event that keeps a step's effect. A guarded step keeps its idempotency key,
// by which the destination knows the effect. A renamed step is kept under its new name.
func (tx *Tx) keptEvent(c *cut, id string) txn.Event {
	step := tx.step(id)
	callID := tx.nameGiven(id, step)
	kept := &pb.EffectKept{Claim: copyClaim(step.GetClaim(), callID), ChildWorkflowId: step.GetChildWorkflowId()}
	if isGuarded(step) {
		kept.Claim.IdempotencyKey = tx.idempotencyKey(id)
	}
	if step.GetHeld() {
		kept.Review = tx.reviewTerms(step)
	}
	if outer := c.keptAbove(callID, func(string) bool { return true }); outer != "" {
		kept.WithinKey, kept.RelativeId = tx.idempotencyKey(outer), callID[len(outer):]
	}
	return txn.Event{
		Change:  &pb.Change{Kind: &pb.Change_EffectKept{EffectKept: kept}},
		Payload: tx.Event(step.GetPayloadSequence()).Payload,
	}
}

func (tx *Tx) applyKept(e txn.Event, kept *pb.EffectKept) {
	tx.PutMessage(keptPrefix+txn.Number(e.Sequence), kept)
	tx.Push(queueOf(kept), txn.Number(e.Sequence))
	tx.record.KeptEffects++
}

func (tx *Tx) dropKept(sequence uint64) {
	tx.emit(&pb.Change{Kind: &pb.Change_EffectDropped{EffectDropped: &pb.EffectDropped{KeptSequence: sequence}}}, txn.Payload{})
}

// applyUnkept takes a kept effect away, and returns it.
func (tx *Tx) applyUnkept(sequence uint64) *pb.EffectKept {
	kept := tx.kept(sequence)
	if kept == nil {
		tx.FailDamaged("one of its kept effects")
		return nil
	}
	tx.Put(keptPrefix+txn.Number(sequence), nil)
	tx.Remove(queueOf(kept), txn.Number(sequence))
	tx.record.KeptEffects--
	return kept
}

// memoryTarget stands for a key of memory in a claim.
func memoryTarget(namespace, key string) []byte {
	sum := sha256.Sum256([]byte(txn.Text(namespace) + key))
	return sum[:16]
}

// supersede drops the kept writes to a key of memory that come before an event. The key no longer
// has what they wrote, so a step that asks for one of them must write again.
func (tx *Tx) supersede(target []byte, before uint64) {
	for _, sequence := range tx.unmatchedKept() {
		if sequence < before && len(target) > 0 && slices.Equal(tx.kept(sequence).GetClaim().GetMemoryTarget(), target) {
			tx.dropKept(sequence)
		}
	}
}

// findKept returns the kept effect that a step matches, or 0. answers is false if the step only
// might be that effect, and an operator must decide. The effect may have been kept before the code
// renamed its step.
func (tx *Tx) findKept(claim *pb.Claim) (sequence uint64, answers bool) {
	for _, id := range tx.formerIDs(claim.GetStepId()) {
		sequence, answers = tx.findKeptAs(copyClaim(claim, id))
		if sequence != 0 {
			break
		}
	}
	return sequence, answers
}

func (tx *Tx) findKeptAs(claim *pb.Claim) (sequence uint64, answers bool) {
	id := claim.GetStepId()
	found := func(q txn.Queue) bool {
		sequence, _ = txn.SplitNumber(tx.First(q))
		return sequence != 0
	}
	within := func(outer string) bool {
		key := tx.step(outer).GetClaim().GetIdempotencyKey()
		return key != "" && found(keptQueue(copyClaim(claim, id[len(outer):]), key))
	}
	if anyScope(id, within) {
		return sequence, true
	}
	if found(keptQueue(&pb.Claim{StepId: id}, "")) {
		return sequence, false
	}
	found(keptQueue(claim, ""))
	return sequence, !tx.kept(sequence).GetReplaced()
}

// matchKept lets a kept effect answer a step that is about to begin, and reports
// whether there was one.
func (tx *Tx) matchKept(claim *pb.Claim) bool {
	if tx.record.GetKeptEffects() == 0 {
		return false
	}
	sequence, answers := tx.findKept(claim)
	if sequence == 0 {
		return false
	}
	e := tx.Event(sequence)
	kept := e.Change.GetEffectKept()
	claim.IdempotencyKey = kept.GetClaim().GetIdempotencyKey()
	if answers {
		claim.MemoryTarget = kept.GetClaim().GetMemoryTarget()
		tx.supersede(claim.GetMemoryTarget(), sequence)
	}
	tx.emit(&pb.Change{Kind: &pb.Change_EffectMet{EffectMet: &pb.EffectMet{
		Claim:        claim,
		KeptSequence: sequence,
		Blocked:      !answers,
	}}}, txn.Payload{})
	if answers && kept.GetReview() != nil {
		tx.ask(claim, review, kept.GetReview(), e.Payload)
	} else if answers {
		tx.emitFinished(&pb.StepFinished{Claim: claim}, e.Payload)
	}
	return true
}

func (tx *Tx) applyMet(met *pb.EffectMet) {
	kept := tx.applyUnkept(met.GetKeptSequence())
	tx.changeStep(met.GetClaim().GetStepId(), func(step *storedv1.Step) {
		tx.applyClaim(step, met.GetClaim())
		step.State = ready
		step.DueTime = 0
		step.ChildWorkflowId = kept.GetChildWorkflowId()
		step.Blocked = met.GetBlocked()
		if step.GetBlocked() {
			step.PayloadSequence = met.GetKeptSequence()
		}
	})
}

// parkBlocked parks the workflow at a step that may or may not be a kept effect.
func (tx *Tx) parkBlocked(id string) error {
	why := "had an effect that was kept, and has no input to tell whether this is the same one"
	kept := tx.Event(tx.step(id).GetPayloadSequence()).Change.GetEffectKept()
	if kept.GetReplaced() {
		why = "has the input with which step " + quote(kept.GetClaim().GetStepId()) +
			" had its effect, before an operator gave that step to another call"
	}
	tx.park(pb.ParkReason_PARK_REASON_MISMATCH, id,
		"step %q of workflow %q %s; see its outcome with: %s; then, if it is that effect: %s --done JSON; "+
			"or, only if a second one is wanted: %s",
		id, tx.ID, why, command("steps", tx.ID, id), command("resolve", tx.ID, id), command("resolve", tx.ID, id, "--retry"))
	return tx.parkRefusal()
}

package workflow

import (
	"strings"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
)

// keptLike returns the queue of the kept effects that a step would meet. Its
// items are the sequence:8 of the events that kept them.
func keptLike(claim *pb.Claim) queue {
	id := claim.GetStepId()
	if len(claim.GetInputHash()) == 0 {
		return queue("i" + text(id))
	}
	name := id[strings.LastIndexByte(id, '/')+1:]
	if stem := strings.TrimRight(name, "0123456789"); stem != name && strings.HasSuffix(stem, "#") {
		name = stem[:len(stem)-1]
	}
	return queue("f" + string([]byte{byte(claim.GetKind())}) + text(name) + text(string(claim.GetInputHash())))
}

// keeping returns the event that keeps a step's effect.
func (tx *Tx) keeping(id string) Event {
	step := tx.step(id)
	kept := &pb.EffectKept{Claim: copyClaim(step.GetClaim(), id), ChildWorkflowId: step.GetChildWorkflowId()}
	if step.GetHeld() {
		kept.Review = tx.reviewTerms(step)
	}
	return Event{Change: &pb.Change{Kind: &pb.Change_EffectKept{EffectKept: kept}}, Payload: tx.event(step.GetPayloadSequence()).Payload}
}

func (tx *Tx) applyKept(e Event, kept *pb.EffectKept) {
	tx.push(keptLike(kept.GetClaim()), number(e.Sequence))
	tx.record.KeptEffects++
}

// meetKept lets a kept effect answer a step that is about to begin, and reports
// whether there was one.
func (tx *Tx) meetKept(claim *pb.Claim) bool {
	if tx.record.GetKeptEffects() == 0 {
		return false
	}
	sequence, _ := split(tx.first(keptLike(&pb.Claim{StepId: claim.GetStepId()})))
	answers := sequence == 0
	if answers {
		sequence, _ = split(tx.first(keptLike(claim)))
	}
	if sequence == 0 {
		return false
	}
	e := tx.event(sequence)
	kept := e.Change.GetEffectKept()
	met := &pb.EffectMet{Claim: claim, KeptSequence: sequence, ChildWorkflowId: kept.GetChildWorkflowId(), Blocked: !answers}
	tx.emit(&pb.Change{Kind: &pb.Change_EffectMet{EffectMet: met}}, Payload{})
	if answers && kept.GetReview() != nil {
		tx.ask(claim, review, kept.GetReview(), e.Payload)
	} else if answers {
		tx.emitFinished(&pb.StepFinished{Claim: claim}, e.Payload)
	}
	return true
}

func (tx *Tx) applyMet(met *pb.EffectMet) {
	like := met.GetClaim()
	if met.GetBlocked() {
		like = &pb.Claim{StepId: like.GetStepId()}
	}
	tx.remove(keptLike(like), number(met.GetKeptSequence()))
	tx.record.KeptEffects--
	tx.changeStep(met.GetClaim().GetStepId(), func(step *storedv1.Step) {
		tx.applyClaim(step, met.GetClaim())
		step.State, step.DueTime, step.ChildWorkflowId = ready, 0, met.GetChildWorkflowId()
		if step.Blocked = met.GetBlocked(); step.GetBlocked() {
			step.PayloadSequence = met.GetKeptSequence()
		}
	})
}

// parkBlocked parks at a step that nothing can tell from a kept effect.
func (tx *Tx) parkBlocked(id string) error {
	tx.park(pb.ParkReason_PARK_REASON_MISMATCH, id,
		"step %q of workflow %q had an effect that was kept, and has no input to tell whether this is the same one; see its outcome with: %s; then: %s --done JSON | --retry",
		id, tx.ID, command("steps", tx.ID, id), command("resolve", tx.ID, id))
	return tx.parkRefusal()
}

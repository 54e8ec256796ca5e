package workflow

import (
	"bytes"
	"fmt"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// An owner can freeze inside a guarded body, and have its effect after the destination or
// an operator has said that the attempt had none. No lease can stop that, but the owner's
// late result proves it. If the workflow has gone on without that attempt, the result
// shows an extra effect, which needs a person whether or not the workflow has ended.
//
// An extra effect has an entry until an operator acknowledges it, or until the step is
// given a result for that very attempt.

// keepLateOutcome records the outcome that a replaced owner reports for a guarded attempt of its
// own. That does not change the step's state, but it may be the only evidence of a repeated effect.
func (tx *Tx) keepLateOutcome(lease Lease, req *pb.FinishStepRequest, payload txn.Payload) {
	if tx.record == nil || payload.Kind == pb.PayloadKind_PAYLOAD_KIND_UNSPECIFIED {
		return
	}
	const maxLookBack = 100 // A rewind may have set the step aside, so this many generations are searched.
	id, attempt, newest := req.GetStepId(), req.GetAttempt(), tx.record.GetGeneration()
	for back := range min(newest+1, maxLookBack) {
		step, _ := tx.stepIn(newest-back, id)
		if attempt == 0 && tx.recordedAs(step.GetLateSequence(), payload) {
			return // The request names no attempt, so it is taken for a resend.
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
	step.LostAttempts = slices.DeleteFunc(step.GetLostAttempts(), func(lost *storedv1.LostAttempt) bool {
		return lost.GetAttempt() == attempt
	})
}

func extraKey(stepID string, generation, attempt uint32) string {
	return extraPrefix + txn.Text(stepID) + txn.Number(uint64(generation)) + txn.Number(uint64(attempt))
}

// isExtra reports whether the late outcome of an attempt shows an extra effect.
func isExtra(step *storedv1.Step, attempt uint32, outcome txn.Payload) bool {
	if outcome.IsError() {
		return false
	}
	if attempt != step.GetClaim().GetAttempt() {
		return true
	}
	// The record allows for the effect of an attempt that is in doubt, or was found done.
	return step.GetState() != uncertain && step.GetState() != succeeded && !step.GetHeld()
}

func (tx *Tx) applyExtra(e txn.Event, late *pb.LateOutcome, step *storedv1.Step) {
	id := late.GetStepId()
	tx.PutMessage(extraKey(id, late.GetGeneration(), late.GetAttempt()), &pb.ExtraEffect{
		StepId: id, Generation: late.GetGeneration(), Attempt: late.GetAttempt(),
		IdempotencyKey: tx.keyOf(id, step), Sequence: e.Sequence, Time: timestamppb.New(e.Time),
	})
	tx.record.ExtraEffects++
}

// applyExtraCleared removes the extra effect of an attempt, if it has one.
func (tx *Tx) applyExtraCleared(stepID string, generation, attempt uint32) {
	if tx.record.GetExtraEffects() == 0 {
		return
	}
	key := extraKey(stepID, generation, attempt)
	if tx.Get(key) != nil {
		tx.Put(key, nil)
		tx.record.ExtraEffects--
	}
}

// extraEffects returns the first few extra effects whose keys go on with prefix.
func (tx *Tx) extraEffects(prefix string) (effects []*pb.ExtraEffect) {
	if tx.record.GetExtraEffects() == 0 {
		return nil
	}
	for _, rest := range tx.StoredUnder(extraPrefix + prefix) {
		effect := &pb.ExtraEffect{}
		if len(effects) < maxListedSteps && tx.GetMessage(extraPrefix+prefix+rest, effect) {
			effects = append(effects, effect)
		}
	}
	return effects
}

// acknowledge records that a person has dealt with the extra effects of a step.
func (tx *Tx) acknowledge(req *pb.ResolveStepRequest) (*pb.ResolveStepResponse, error) {
	id := req.GetStepId()
	if !tx.Served(resolving+txn.Text(id), req.GetRequestId()) {
		effects := tx.extraEffects(txn.Text(id))
		if len(effects) == 0 {
			return nil, refusal.New(pb.Reason_REASON_WRONG_STATE, "step %q of workflow %q has no extra effect to acknowledge; see: %s",
				id, tx.ID, command("status", tx.ID))
		}
		for _, effect := range effects {
			err := tx.checkUnchanged(req.GetSeen(), effect.GetSequence(), "step "+quote(id)+" has had another extra effect")
			if err != nil {
				return nil, err
			}
		}
		for _, effect := range effects {
			acknowledged := &pb.EffectAcknowledged{
				StepId:     id,
				Generation: effect.GetGeneration(),
				Attempt:    effect.GetAttempt(),
				Note:       req.GetNote(),
				RequestId:  req.GetRequestId(),
			}
			tx.emit(&pb.Change{Kind: &pb.Change_EffectAcknowledged{EffectAcknowledged: acknowledged}}, txn.Payload{})
		}
	}
	resp := &pb.ResolveStepResponse{Workflow: tx.Summary()}
	if tx.step(id) != nil { // A rewind may have set it aside.
		resp.Step = tx.stepSummary(id)
	}
	return resp, nil
}

func (tx *Tx) applyAcknowledged(acknowledged *pb.EffectAcknowledged) {
	tx.applyExtraCleared(acknowledged.GetStepId(), acknowledged.GetGeneration(), acknowledged.GetAttempt())
	tx.NoteServed(resolving+txn.Text(acknowledged.GetStepId()), acknowledged.GetRequestId())
}

// succeededLate reports whether the step's newest attempt has reported a result that no
// operator has overruled since. Another attempt would then surely repeat the effect.
func (tx *Tx) succeededLate(step *storedv1.Step) bool {
	late := tx.Event(step.GetLateSequence())
	if late.Change == nil || late.Payload.IsError() || late.Change.GetLateOutcome().GetAttempt() != step.GetClaim().GetAttempt() {
		return false
	}
	overruled := step.GetRetrySequence() > late.Sequence && tx.Event(step.GetRetrySequence()).Change.GetStepResolved() != nil
	return !overruled
}

// parkSucceededLate keeps such a step from running again.
func (tx *Tx) parkSucceededLate(id string) error {
	tx.resolve(&pb.StepResolved{StepId: id, Resolution: pb.Resolution_RESOLUTION_UNCERTAIN}, txn.Payload{})
	tx.park(pb.ParkReason_PARK_REASON_UNCERTAIN, id,
		"step %q of workflow %q was to run again, but a replaced owner has reported that it succeeded; to take that result: %s | %s; "+
			"or, only if a second effect is wanted: %s",
		id, tx.ID, command("steps --late-result", tx.ID, id), command("resolve --done-file -", tx.ID, id),
		command("resolve", tx.ID, id, "--retry"))
	return tx.parkRefusal()
}

func (tx *Tx) extraMessage(stepID string, attempt uint32) string {
	return fmt.Sprintf(
		"step %q of workflow %q has had an extra effect: attempt %d succeeded after it was taken not to have; "+
			"put that right at the destination, then: %s",
		stepID, tx.ID, attempt, command("resolve", tx.ID, stepID, "--acknowledge"))
}

// showExtraCommand returns the command that shows the step of an extra effect.
func (tx *Tx) showExtraCommand(effect *pb.ExtraEffect) []string {
	steps := "steps"
	if _, aside := tx.stepIn(effect.GetGeneration(), effect.GetStepId()); aside {
		steps += " --generation " + decimal(effect.GetGeneration())
	}
	return []string{steps, tx.ID, effect.GetStepId()}
}

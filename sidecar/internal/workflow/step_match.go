package workflow

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"slices"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/internal/stepid"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// After a mismatch, an operator says how the call that the code made relates to the
// steps on record. The park holds that call.

func isMatching(req *pb.ResolveStepRequest) bool {
	return req.GetRenamedFrom() != "" || req.GetNew() || req.GetRemoved() || req.GetKeep() || req.GetRedo()
}

// resolveMismatch carries out such a resolution.
func (tx *Tx) resolveMismatch(req *pb.ResolveStepRequest) (*pb.ResolveStepResponse, error) {
	id := req.GetStepId()
	if !tx.Served(resolving+txn.Text(id), req.GetRequestId()) {
		err := tx.checkUnchanged(req.GetSeen(), tx.record.GetStopSequence(), "the workflow has stopped again")
		if err != nil {
			return nil, err
		}
		matches, err := tx.matchesFor(req)
		if err != nil {
			return nil, err
		}
		for _, matched := range matches {
			matched.Note = req.GetNote()
			tx.keepReplaced(matched.GetStepId(), matched.GetAnswers())
			tx.emit(&pb.Change{Kind: &pb.Change_StepMatched{StepMatched: matched}}, txn.Payload{})
		}
		if !tx.Owned() {
			tx.parkIfPaused()
		}
	}
	if req.GetRenamedFrom() != "" {
		id = req.GetRenamedFrom()
	}
	return &pb.ResolveStepResponse{Workflow: tx.Summary(), Step: tx.stepSummary(id)}, nil
}

// matchesFor returns the events that a resolution amounts to.
func (tx *Tx) matchesFor(req *pb.ResolveStepRequest) (matches []*pb.StepMatched, err error) {
	id, park := req.GetStepId(), tx.record.GetPark()
	asked := park.GetAsked()
	switch {
	case req.GetRemoved():
		matches, err = tx.removal(id, asked)
	case asked.GetStepId() != id:
		err = refusal.New(pb.Reason_REASON_WRONG_STATE, "workflow %q is not parked at a mismatch of step %q; see where it stands with: %s",
			tx.ID, id, command("status", tx.ID))
	case req.GetNew():
		matches, err = tx.addition(asked)
	case req.GetRenamedFrom() != "":
		matches, err = tx.renaming(req.GetRenamedFrom(), asked)
	case req.GetKeep():
		matches, err = tx.keepMatches(asked)
	default:
		matches, err = tx.redoMatches(id)
	}
	if err != nil {
		return nil, err
	}
	matches[0].RequestId, matches[0].RequestStepId = req.GetRequestId(), id
	return matches, nil
}

func (tx *Tx) removal(id string, asked *pb.Claim) ([]*pb.StepMatched, error) {
	err := tx.stepExists(id)
	switch {
	case err != nil:
		return nil, err
	case tx.Ended() && tx.Status() != stateFailed:
		return nil, refusal.New(pb.Reason_REASON_WRONG_STATE, "workflow %q is %s, so it will not be replayed again", tx.ID, tx.stateName())
	case tx.Status() != stateParked && tx.Busy():
		return nil, tx.ownedRefusal()
	}
	removed := &pb.StepMatched{StepId: id, How: &pb.StepMatched_Removed{Removed: true}}
	if asked.GetStepId() != id {
		return []*pb.StepMatched{removed}, nil
	}
	added, err := tx.addition(asked) // The call that was taken for it is another step.
	return append(added, removed), err
}

// addition gives a call a record of its own, by which the next replay finds it. If its ID
// is that of a recorded step with another input, it gets the next number.
func (tx *Tx) addition(asked *pb.Claim) ([]*pb.StepMatched, error) {
	id := asked.GetStepId()
	step := tx.step(id)
	switch {
	case step == nil:
	case differ(step.GetClaim(), asked, nil) == "" && (step.GetState() == ready || step.GetState() == retrying):
		// It had begun before the replay strayed.
		return []*pb.StepMatched{{StepId: id, How: &pb.StepMatched_Added{Added: copyClaim(step.GetClaim(), id)}}}, nil
	case !hasOtherInput(step.GetClaim(), asked):
		return nil, refusal.New(pb.Reason_REASON_WRONG_STATE,
			"no input tells this call from the recorded step %q of workflow %q; give it another name in the code", id, tx.ID)
	}
	name := withoutNumber(cmp.Or(step.GetCallId(), id)) // The code knows a renamed step by its new name.
	for n := 2; tx.step(id) != nil; n++ {
		id = stepid.Numbered(name, n)
	}
	claim := copyClaim(asked, id)
	tx.assignAttempt(claim, nil)
	claim.Attempt = 0
	return []*pb.StepMatched{{StepId: id, How: &pb.StepMatched_Added{Added: claim}}}, tx.roomForStep(nil)
}

func (tx *Tx) renaming(from string, asked *pb.Claim) ([]*pb.StepMatched, error) {
	err := tx.stepExists(from)
	isTurn := func(scope string) bool {
		return tx.checkpoint(tx.step(scope).GetCheckpoint()).GetSaved().GetTurn() != nil
	}
	switch {
	case err != nil:
		return nil, err
	case tx.step(asked.GetStepId()) != nil:
		return nil, refusal.New(pb.Reason_REASON_WRONG_STATE,
			"step %q of workflow %q has a record of its own, so it is no other step; see what can be done with: %s",
			asked.GetStepId(), tx.ID, command("status", tx.ID))
	case anyScope(from, isTurn):
		return nil, refusal.New(pb.Reason_REASON_WRONG_STATE,
			"step %q of workflow %q is in a turn of a loop that is over; declare the loop's new name in the code", from, tx.ID)
	}
	return tx.answering(from, asked)
}

func (tx *Tx) answering(id string, asked *pb.Claim) ([]*pb.StepMatched, error) {
	step := tx.step(id)
	if !canAnswer(step, asked) {
		return nil, refusal.New(pb.Reason_REASON_WRONG_STATE,
			"step %q of workflow %q, which is %s and %s, cannot answer this call; see what can be done with: %s",
			id, tx.ID, kindName(step.GetClaim().GetKind()), stepStateName(step.GetState()), command("status", tx.ID))
	}
	return []*pb.StepMatched{{StepId: id, How: &pb.StepMatched_Answers{Answers: asked}}}, nil
}

// canAnswer reports whether a step's record can stand for a call that differs from it.
// A person's decision cannot, since it is about one action.
func canAnswer(step *storedv1.Step, asked *pb.Claim) bool {
	if isEffect(step) && step.GetClaim().GetKind() == asked.GetKind() {
		return true
	}
	return isRecorded(step) && hasBody(step.GetClaim()) && hasBody(asked)
}

// keepMatches lets a step answer the call. What changed the input of a plain step, such as a
// new prompt, has changed those of the later steps of its name too.
func (tx *Tx) keepMatches(asked *pb.Claim) ([]*pb.StepMatched, error) {
	id := asked.GetStepId()
	matches, err := tx.answering(id, asked)
	if err != nil || !isPlain(tx.step(id)) {
		return matches, err
	}
	for _, later := range tx.stepsFrom(seenSequence(tx.step(id).GetClaim()) + 1) {
		step := tx.step(later)
		if later != id && isPlain(step) && nameOf(later) == nameOf(id) && step.GetState() != running {
			matches = append(matches, &pb.StepMatched{StepId: later, How: &pb.StepMatched_Kept{Kept: true}})
		}
	}
	return matches, nil
}

// redoMatches has a plain step run again, and with it every plain step that may depend on it.
// Effects stay as they are, and the replay must still reach them.
func (tx *Tx) redoMatches(id string) ([]*pb.StepMatched, error) {
	first := tx.step(id)
	if !isPlain(first) || !isRecorded(first) {
		return nil, refusal.New(pb.Reason_REASON_WRONG_STATE,
			"only a plain step with an outcome can be redone, and step %q of workflow %q is none; see what can be done with: %s",
			id, tx.ID, command("status", tx.ID))
	}
	if tx.Owned() {
		return nil, tx.ownedRefusal()
	}
	redo := []string{id}
	for _, later := range tx.stepsFrom(endSequence(first) + 1) {
		step := tx.step(later)
		if step.GetCheckpoint() != 0 {
			return nil, refusal.New(pb.Reason_REASON_WRONG_STATE,
				"checkpoint %d of workflow %q builds on step %q; go back before the step with: %s CHECKPOINT",
				step.GetCheckpoint(), tx.ID, id, command("rewind", tx.ID))
		}
		// A race stays decided, since its losers have been cleared up.
		if later != id && isPlain(step) && !step.GetRace() && !step.GetHeld() && seenSequence(step.GetClaim()) >= endSequence(first) {
			redo = append(redo, later)
		}
	}
	var matches []*pb.StepMatched
	for _, id := range redo {
		tx.withdraw(id)
		matches = append(matches, &pb.StepMatched{StepId: id, How: &pb.StepMatched_Redone{Redone: true}})
	}
	return matches, nil
}

// stepsFrom returns the steps that the history names from an event on.
func (tx *Tx) stepsFrom(sequence uint64) (ids []string) {
	listed := map[string]bool{"": true}
	for e, err := range tx.ChangesFrom(sequence) {
		tx.Fail(err)
		if tx.Err() != nil {
			break
		}
		id := stepNamedBy(e.Change)
		if !listed[id] && tx.step(id) != nil {
			ids = append(ids, id)
		}
		listed[id] = true
	}
	return ids
}

// keepReplaced remembers the input of an effect that is being bound to another. If that
// binding was a mistake, the call with the first input is still to come. It then parks
// at the kept effect, and does not repeat it.
func (tx *Tx) keepReplaced(id string, asked *pb.Claim) {
	step := tx.step(id)
	had := step.GetClaim().GetInputHash()
	if asked == nil || !isEffect(step) || len(had) == 0 || bytes.Equal(had, asked.GetInputHash()) {
		return
	}
	kept := &pb.EffectKept{
		Claim:           copyClaim(step.GetClaim(), tx.nameGiven(id, step)),
		ChildWorkflowId: step.GetChildWorkflowId(),
		Replaced:        true,
	}
	if isGuarded(step) { // The destination knows the effect by this key.
		kept.Claim.IdempotencyKey = tx.idempotencyKey(id)
	}
	tx.emit(&pb.Change{Kind: &pb.Change_EffectKept{EffectKept: kept}}, tx.Event(endSequence(step)).Payload)
}

func (tx *Tx) applyMatched(e txn.Event, matched *pb.StepMatched) {
	id := matched.GetStepId()
	tx.changeStep(id, func(step *storedv1.Step) {
		switch how := matched.GetHow().(type) {
		case *pb.StepMatched_Answers:
			parent := step.GetClaim().GetParentStepId()
			bind(step, how.Answers)
			if how.Answers.GetStepId() != id { // A renamed step goes on under its own ID and parent.
				step.CallId = how.Answers.GetStepId()
				step.Claim.ParentStepId = parent
			}
		case *pb.StepMatched_Added:
			step.Claim = copyClaim(how.Added, "")
			step.State = ready
			step.RetrySequence = e.Sequence
		case *pb.StepMatched_Removed:
			step.Removed = true
		case *pb.StepMatched_Kept:
			step.Unbound = true
		case *pb.StepMatched_Redone:
			step.State = ready
			step.DueTime = 0
			step.Failures = 0
			step.RetrySequence = e.Sequence
			step.Unbound = true
			step.Redone = true
			step.CutOff = false
			step.CutOffTime = 0
		}
	})
	tx.record.ResolveSequence = e.Sequence
	tx.NoteServed(resolving+txn.Text(matched.GetRequestStepId()), matched.GetRequestId())
	park := tx.record.GetPark()
	settlesPark := slices.Contains([]string{park.GetStepId(), park.GetUnreachedStepId()}, matched.GetRequestStepId())
	if park.GetReason() == pb.ParkReason_PARK_REASON_MISMATCH && matched.GetRequestStepId() != "" && settlesPark {
		tx.record.Park = nil
	}
	tx.fenceLapsed()
}

// bind makes a step's record that of the call that asks for it.
func bind(step *storedv1.Step, asked *pb.Claim) {
	claim := step.GetClaim()
	claim.Kind = asked.GetKind()
	claim.ParentStepId = asked.GetParentStepId()
	claim.InputHash = asked.GetInputHash()
	claim.MatchHash = asked.GetMatchHash()
	claim.InputFields = asked.GetInputFields()
	step.Unbound = false
}

// rekey gives a step that is redone with another input a key of its own. Under the old
// key, a destination would answer with what it did for the old input.
func (tx *Tx) rekey(claim *pb.Claim, step *storedv1.Step) {
	if step.GetRedone() && !bytes.Equal(step.GetClaim().GetInputHash(), claim.GetInputHash()) {
		sum := sha256.Sum256(append([]byte(tx.keyOf(claim.GetStepId(), step)), claim.GetInputHash()...))
		claim.IdempotencyKey = hex.EncodeToString(sum[:16])
	}
}

package workflow

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// A ReplayPage lists the steps that an execution found when it opened, from a run of
// events. Each step is listed at one event: that of its outcome, or else the first that
// names it. So the pages have the outcomes in the order in which the code must see them.
type ReplayPage struct {
	tx *Tx
	// through is the newest event at the open.
	through     uint64
	first, last uint64
	steps       []placedStep
	effects     []string
	// begun has the steps that began in this page, and have not been listed yet.
	begun map[string]bool
	// index is made when the page first meets turns of a loop that it might skip.
	index *stepIndex
}

type placedStep struct {
	place uint64
	step  *pb.RecordedStep
}

// ReplayPage starts a page for an execution that opened at an event.
func (tx *Tx) ReplayPage(through uint64) *ReplayPage {
	return &ReplayPage{tx: tx, through: through, begun: map[string]bool{}}
}

// Add takes the next event. If the event's payload is an outcome that no call of this
// execution can change, it returns the listed step, for the caller to attach that to.
func (p *ReplayPage) Add(e txn.Event) *pb.RecordedStep {
	p.first = cmp.Or(p.first, e.Sequence)
	p.last = e.Sequence
	id, finished := stepNamedBy(e.Change), e.Change.GetStepFinished()
	var step *storedv1.Step
	switch {
	case id == "":
		return nil
	case e.Change.GetCheckpointSaved().GetTurn() != nil:
		p.listLoop(e)
		return nil
	case p.tx.loopPast(id) != "":
		return nil
	case finished != nil && p.tx.isFinal(e):
		step = &storedv1.Step{Claim: finished.GetClaim(), State: succeeded, PayloadSequence: e.Sequence, Unbound: finished.GetUnbound()}
	case finished == nil && e.Change.GetStepResolved() == nil:
		// Most steps end in the page in which they begin, so their entries are not read.
		p.begun[id] = true
		return nil
	default:
		step = p.tx.step(id)
		if step == nil || p.placeOf(step) != e.Sequence {
			return nil
		}
	}
	delete(p.begun, id)
	listed := p.list(id, step)
	if listed.GetSequence() != e.Sequence || step.GetPayloadSequence() != e.Sequence || listed.GetUnbound() || mayBeRearmed(step) {
		return nil
	}
	return listed
}

// Steps ends the page. It returns its steps, and the IDs of those that a replay must reach.
func (p *ReplayPage) Steps() (steps []*pb.RecordedStep, effects []string) {
	for _, id := range slices.Sorted(maps.Keys(p.begun)) {
		step := p.tx.step(id)
		if step == nil {
			continue
		}
		place := p.placeOf(step)
		isListed := slices.ContainsFunc(p.steps, func(s placedStep) bool { return s.place == place })
		if p.first <= place && place <= p.last && !isListed {
			p.list(id, step)
		}
	}
	slices.SortStableFunc(p.steps, func(a, b placedStep) int { return cmp.Compare(a.place, b.place) })
	for _, placed := range p.steps {
		steps = append(steps, placed.step)
	}
	return steps, slices.Compact(p.effects)
}

// placeOf returns the event at which a step is listed.
func (p *ReplayPage) placeOf(step *storedv1.Step) uint64 {
	if p.hadEnded(step) {
		return endSequence(step)
	}
	return step.GetFirstSequence()
}

func (p *ReplayPage) hadEnded(step *storedv1.Step) bool {
	return isRecorded(step) && endSequence(step) <= p.through
}

// list adds a step to the page, unless no replay can ask for it.
func (p *ReplayPage) list(id string, step *storedv1.Step) *pb.RecordedStep {
	tx, claim := p.tx, step.GetClaim()
	removed := tx.isRemoved(id, step)
	anchor, moved := tx.anchorOf(id, step)
	inAudit := strings.Contains(id, auditSuffix+"/") // A replay skips an audit that stands.
	if isEffect(step) && !removed && !inAudit {
		p.effects = append(p.effects, anchor)
	}
	if anchor != id && !moved && tx.step(anchor).GetState() == succeeded {
		return nil
	}

	rearmed := tx.rearmedByParent(step)
	listed := &pb.RecordedStep{
		StepId:        id,
		Kind:          claim.GetKind(),
		InputHash:     claim.GetInputHash(),
		MatchHash:     claim.GetMatchHash(),
		ParentStepId:  claim.GetParentStepId(),
		BeginSequence: claim.GetBeginSequence(),
		SeenSequence:  seenSequence(claim),
		Unbound:       step.GetUnbound() || rearmed,
		Removed:       removed || tx.isCredentialExchange(id, step),
	}
	if p.hadEnded(step) && !rearmed && step.GetCheckpoint() == 0 {
		listed.Sequence = endSequence(step)
	}
	for outer := range tx.enclosing(step) {
		listed.BodyStepId = outer
		break
	}
	p.append(p.placeOf(step), listed, step)
	return listed
}

func (p *ReplayPage) append(place uint64, listed *pb.RecordedStep, step *storedv1.Step) {
	callID := p.tx.callID(listed.GetStepId(), step)
	if callID != listed.GetStepId() {
		listed.CallId = callID
	}
	p.steps = append(p.steps, placedStep{place, listed})
}

// enclosing yields the steps around a step that have a record, innermost first.
func (tx *Tx) enclosing(step *storedv1.Step) iter.Seq2[string, *storedv1.Step] {
	return func(yield func(string, *storedv1.Step) bool) {
		var visited []string // Callers name the parents, so they may form a cycle.
		for id := step.GetClaim().GetParentStepId(); id != "" && !slices.Contains(visited, id); id = tx.parentOf(id) {
			visited = append(visited, id)
			outer := tx.step(id)
			if mayEnclose(outer, step) && !yield(id, outer) {
				return
			}
		}
	}
}

// mayEnclose is false where a scope around a step only shares its name with a checkpoint,
// or with a step that had ended before.
func mayEnclose(outer, step *storedv1.Step) bool {
	endedBefore := isRecorded(outer) && endSequence(outer) <= step.GetClaim().GetBeginSequence()
	return outer != nil && outer.GetCheckpoint() == 0 && !endedBefore
}

// anchorOf returns the step that a replay reaches in place of this one. That is the
// outermost step around it that has an outcome, since that body does not run again.
// If a rename has moved the step to another body, or out of all, its new place counts.
func (tx *Tx) anchorOf(id string, step *storedv1.Step) (anchor string, moved bool) {
	anchor = id
	for outerID, outer := range tx.enclosing(step) {
		if isRecorded(outer) {
			anchor = outerID
		}
	}
	callID := tx.callID(id, step)
	isInside := func(outer string) bool { return strings.HasPrefix(callID, outer+"/") }
	if callID == id || anchor != id && (isInside(anchor) || isInside(tx.callID(anchor, tx.step(anchor)))) {
		return anchor, false
	}

	anchor = id
	anyScope(callID, func(scope string) bool {
		outer := tx.step(scope)
		if isRecorded(outer) && mayEnclose(outer, step) {
			anchor = scope
		}
		return anchor != id
	})
	return anchor, true
}

// isFinal reports whether an event surely says all there is to say of its step. Only a
// resolution or a rewind takes a result away, so most steps need no look at their entry.
// An operator can rename or remove an effect before it ends, which only its entry shows.
func (tx *Tx) isFinal(e txn.Event) bool {
	resolved := tx.record.GetResolveSequence()
	mayBeMatched := resolved != 0 && mayHaveEffect(e.Change.GetStepFinished().GetClaim().GetKind())
	return !e.Payload.IsError() && e.Sequence > resolved && !mayBeMatched
}

// mayBeRearmed reports whether a retry of an enclosing step would run this one again.
func mayBeRearmed(step *storedv1.Step) bool {
	return step.GetState() == failed && step.GetClaim().GetParentStepId() != ""
}

// seenSequence returns the newest event whose outcome a step may build on.
func seenSequence(claim *pb.Claim) uint64 {
	if claim != nil && claim.SeenSequence != nil {
		return claim.GetSeenSequence()
	}
	return claim.GetBeginSequence()
}

// previousStep returns the step whose outcome came last before that of this one, if the
// caller had not seen it. Replies overtake each other, so the caller needs this to give
// its code the outcomes in the order of the log.
func (tx *Tx) previousStep(step *storedv1.Step) string {
	const maxLookBack = 1000
	if tx.call.seen == nil || tx.record.GetRecordedSteps() == 1 {
		return ""
	}
	end := endSequence(step)
	for n := end - 1; n > *tx.call.seen && end-n <= maxLookBack && tx.Err() == nil; n-- {
		if n == step.GetFirstSequence() {
			continue
		}
		change := tx.readableChange(n)
		if change.GetStepFinished() == nil && change.GetStepResolved() == nil {
			continue
		}
		id := stepNamedBy(change)
		other := tx.step(id)
		if isRecorded(other) && endSequence(other) == n && !tx.rearmedByParent(other) {
			return id
		}
	}
	return ""
}

// readableChange returns the change of an event without reading its payload, or nil if
// the event is damaged.
func (tx *Tx) readableChange(sequence uint64) *pb.Change {
	if sequence > tx.Stored {
		return tx.Event(sequence).Change
	}
	for e, err := range tx.Source.Changes(sequence, sequence) {
		tx.damage(err)
		return e.Change
	}
	return nil
}

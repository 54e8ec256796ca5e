package workflow

import (
	"fmt"
	"iter"
	"slices"
	"strings"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
)

// A replay has strayed if it begins a new effect, or completes, without having reached
// an effect that is on record. The step may have been renamed, or the code may have
// taken another branch. Either way, going on could pay twice.
//
// The SDK reports what it has not reached, and a caller that reports nothing is never
// stopped. One kind of program is right although it leaves effects unreached for a
// while: a loop that visits its items in another order. Where the evidence allows that,
// the step runs, and the check at completion has the last word.

// An unreachedEffect is a recorded effect that this execution has not come to.
type unreachedEffect struct {
	id   string
	step *storedv1.Step
}

func isEffect(step *storedv1.Step) bool {
	effect, _ := effectOf(step)
	return effect
}

// mayHaveEffect reports whether a step of this kind does something that no replay may repeat.
func mayHaveEffect(kind pb.StepKind) bool {
	return kind == pb.StepKind_STEP_KIND_GUARDED || kind == pb.StepKind_STEP_KIND_START_CHILD || kind == pb.StepKind_STEP_KIND_WRITE_MEMORY
}

// maxUnreachedEffects bounds the evidence that one decision weighs. A loop or a map that
// is unreached may stand for any number of effects.
const (
	maxUnreachedEffects = 1000
	maxEffectsPerAnchor = 100
)

// unreachedEffects returns the effects that the reported steps stand for. One no longer
// counts once a step around it has ended, as when its branch has lost a race.
func (tx *Tx) unreachedEffects(anchors []string) (effects []unreachedEffect) {
	for _, anchor := range anchors {
		isLoop := tx.step(anchor) == nil
		most := min(len(effects)+maxEffectsPerAnchor, maxUnreachedEffects)
		for id := range tx.standsFor(anchor) {
			if len(effects) == most {
				break
			}
			step := tx.step(id)
			if !isEffect(step) || tx.isRemoved(id, step) {
				continue
			}
			now, _ := tx.anchorOf(id, step)
			if now == anchor || isLoop && strings.HasPrefix(now, anchor+"/") {
				effects = append(effects, unreachedEffect{id, step})
			}
		}
	}
	return effects
}

// standsFor yields a step if it is an effect, and otherwise the stored steps under it.
func (tx *Tx) standsFor(anchor string) iter.Seq[string] {
	return func(yield func(string) bool) {
		if isEffect(tx.step(anchor)) {
			yield(anchor)
			return
		}
		for key, err := range tx.Source.Keys(stepPrefix+anchor+"/", "") {
			tx.Fail(err)
			if tx.Err() != nil || !yield(key[len(stepPrefix):]) {
				return
			}
		}
	}
}

// strayedFrom returns the recorded effect that keeps a step from beginning, or "". It
// marks the claim of a step that begins although some are unreached.
func (tx *Tx) strayedFrom(req *pb.BeginStepRequest, claim *pb.Claim) string {
	if !mayHaveEffect(claim.GetKind()) || claim.GetRearmed() || len(req.GetUnreachedStepIds()) == 0 {
		return ""
	}
	// A step that was re-armed or added comes before the effects that were on record by then, so
	// those do not count.
	armed := tx.armedAt(claim.GetStepId())
	unreached := slices.DeleteFunc(tx.unreachedEffects(req.GetUnreachedStepIds()), func(u unreachedEffect) bool {
		return u.step.GetFirstSequence() < armed
	})
	if len(unreached) == 0 {
		return ""
	}

	if req.GetFromScript() {
		return renamedCommand(claim, unreached)
	}

	// Effects that look like this step under another name decide alone, if there are any.
	suspects := slices.DeleteFunc(slices.Clone(unreached), func(u unreachedEffect) bool { return !looksRenamed(claim, u) })
	if len(suspects) == 0 {
		// Once a loop has gone in another order, what it has passed over says nothing new.
		suspects = slices.DeleteFunc(unreached, func(u unreachedEffect) bool {
			return u.step.GetFirstSequence() < tx.record.GetReorderSequence()
		})
		if tx.goesOnWithItem(req, suspects) {
			suspects = nil
		}
	}
	if len(suspects) > 0 && !slices.ContainsFunc(suspects, func(u unreachedEffect) bool { return mayBeItemOfSameLoop(claim, u) }) {
		return suspects[0].id
	}
	claim.OutOfOrder = true
	return ""
}

// renamedCommand returns the unreached effect that another version of a script ran with the
// words of a new step, or "". Anything less is no evidence, since a script may share its
// workflow with others, and may leave out the items that it has dealt with.
func renamedCommand(asked *pb.Claim, unreached []unreachedEffect) string {
	for _, u := range unreached {
		recorded := u.step.GetClaim()
		if sameInput(asked, recorded) && asked.GetCallSite().GetCode() != recorded.GetCallSite().GetCode() {
			return u.id
		}
	}
	return ""
}

// armedAt returns the newest event at which an operator or the retry of an enclosing step
// had a step run, or 0. A step's own retries do not count.
func (tx *Tx) armedAt(id string) (sequence uint64) {
	step := tx.step(id)
	if step.GetRetrySequence() == 0 {
		return 0
	}
	for e, err := range tx.Source.Changes(step.GetFirstSequence(), min(step.GetRetrySequence(), tx.Stored)) {
		tx.Fail(err)
		if tx.Err() != nil {
			break
		}
		resolution := e.Change.GetStepResolved().GetResolution()
		byOperator := resolution == pb.Resolution_RESOLUTION_RETRY || resolution == pb.Resolution_RESOLUTION_UNCERTAIN ||
			e.Change.GetStepMatched().GetAdded() != nil
		if stepNamedBy(e.Change) == id && (byOperator || claimIn(e.Change).GetRearmed()) {
			sequence = e.Sequence
		}
	}
	return sequence
}

// goesOnWithItem reports whether a new step is the next one for an item of a loop, which
// the replay has taken ahead of another. It has then reached an effect of that item, from
// the very line of an earlier effect that is unreached.
func (tx *Tx) goesOnWithItem(req *pb.BeginStepRequest, unreached []unreachedEffect) bool {
	const maxLookAhead = 1000
	reported := req.GetUnreachedStepIds()
	if len(unreached) == 0 || len(reported) >= limit.Unreached { // A full list does not show what was reached.
		return false
	}
	first := unreached[0].step.GetFirstSequence()
	for e, err := range tx.Source.Changes(first, min(first+maxLookAhead, tx.Stored)) {
		tx.Fail(err)
		if tx.Err() != nil {
			break
		}
		reached := e.Change.GetStepFinished().GetClaim()
		isReported := func(id string) bool { return slices.Contains(reported, id) }
		if !mayHaveEffect(reached.GetKind()) || isReported(reached.GetStepId()) || anyScope(reached.GetStepId(), isReported) {
			continue
		}
		isPassedOver := func(u unreachedEffect) bool {
			return u.step.GetFirstSequence() < e.Sequence && isOfReachedItem(req.GetStepId(), reached, u)
		}
		if slices.ContainsFunc(unreached, isPassedOver) && tx.step(reached.GetStepId()) != nil {
			return true
		}
	}
	return false
}

// parkStray parks the workflow before a step, and returns the refusal that says why.
func (tx *Tx) parkStray(asked *pb.Claim, unreached string) error {
	id := asked.GetStepId()
	message := fmt.Sprintf("step %q of workflow %q would have a new effect, but the replay has not reached the recorded step %q; "+
		"run the code that recorded it, or say which is true: it is that step, renamed: %s; both are wanted: %s; "+
		"the recorded one is no longer needed: %s",
		id, tx.ID, unreached,
		command("resolve", tx.ID, id, "--renamed-from", unreached), command("resolve", tx.ID, id, "--new"),
		command("resolve", tx.ID, unreached, "--removed"))
	return tx.parkAtMismatch(&pb.Park{StepId: id, UnreachedStepId: unreached, Asked: asked, Message: message})
}

// parkIfUnreached keeps a workflow from completing with an effect that its last execution left out.
func (tx *Tx) parkIfUnreached(anchors []string) {
	unreached := tx.unreachedEffects(anchors)
	if len(unreached) == 0 {
		return
	}
	id := unreached[0].id
	message := fmt.Sprintf("workflow %q cannot complete: the replay has not reached the recorded step %q, which has had an effect; "+
		"run the code that recorded it, or if it is no longer needed: %s", tx.ID, id, command("resolve", tx.ID, id, "--removed"))
	_ = tx.parkAtMismatch(&pb.Park{UnreachedStepId: id, Message: message}) // CloseWorkflow reports the park.
}

package workflow

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
)

// A cut is what lies after a checkpoint: every step that had not ended when it
// was saved. A rewind sets that aside, and a fork leaves it out.
type cut struct {
	checkpoint *storedv1.Checkpoint
	steps      []string
	approvals  []string
	// chosen has the choice for each step that is an effect.
	chosen map[string]pb.EffectChoice
	// dropped are the effects that were kept before, and are now to be redone.
	dropped []uint64
	report  *pb.Cut
}

// auditSuffix follows a checkpoint's step ID in that of its own audit.
const auditSuffix = "/#audit"

// endSequence is the event at which a recorded step first had its outcome.
func endSequence(step *storedv1.Step) uint64 {
	return cmp.Or(step.GetReplacedSequence(), step.GetPayloadSequence())
}

// cutAt reads the history from the checkpoint on, so its cost follows what is cut.
func (tx *Tx) cutAt(checkpoint *storedv1.Checkpoint, choices *pb.EffectChoices) (*cut, error) {
	c := &cut{checkpoint: checkpoint, chosen: map[string]pb.EffectChoice{}, report: &pb.Cut{Checkpoint: tx.withEvidence(checkpoint)}}
	for _, s := range tx.bases() {
		if !slices.ContainsFunc(checkpoint.GetSnapshots(), sameEnvironment(s)) {
			c.report.EnvironmentsLeft = append(c.report.EnvironmentsLeft, s.GetEnvironment())
		}
	}
	// An audit that stands belongs to its checkpoint. Any other is made again.
	audit := checkpoint.GetSaved().GetClaim().GetStepId() + auditSuffix
	stands := tx.trust(checkpoint) == verified && tx.step(audit).GetState() == succeeded
	after, listed := map[string]bool{"": false}, map[string]bool{"": true}
	addApproval := func(id string) {
		if !listed[id] && !tx.approval(id).GetSummary().GetSetAside() {
			listed[id], c.approvals = true, append(c.approvals, id)
		}
	}
	consider := func(id string) bool {
		if _, seen := after[id]; seen {
			return after[id]
		}
		step := tx.step(id)
		ofAudit := stands && strings.HasPrefix(id+"/", audit+"/")
		before := isRecorded(step) && (ofAudit || endSequence(step) <= checkpoint.GetSequence())
		after[id] = step != nil && !before
		if after[id] {
			c.steps = append(c.steps, id)
			addApproval(step.GetApprovalId())
		}
		return after[id]
	}
	for e, err := range tx.ChangesFrom(checkpoint.GetSequence() + 1) {
		tx.Fail(err)
		if tx.Err() != nil {
			break
		}
		consider(stepNamedBy(e.Change))
		if id := e.Change.GetApprovalSettled().GetApprovalId(); id != "" && consider(tx.approval(id).GetSummary().GetStepId()) {
			addApproval(id)
		}
	}
	for _, id := range tx.openSteps() {
		consider(id)
	}
	return c, tx.choose(c, choices)
}

// effectOf reports whether a step has had an effect that no rewind undoes, and
// whether that is still open.
func effectOf(step *storedv1.Step) (effect, unsettled bool) {
	switch state, kind := step.GetState(), step.GetClaim().GetKind(); {
	case step.GetBlocked(), isGuarded(step) && (state == running || state == uncertain), kind == pb.StepKind_STEP_KIND_START_CHILD && state == waiting:
		return true, true
	case isGuarded(step):
		return state == succeeded || step.GetHeld() || state == failed && !step.GetNotDone(), false
	default:
		return state == succeeded && (kind == pb.StepKind_STEP_KIND_START_CHILD || kind == pb.StepKind_STEP_KIND_WRITE_MEMORY), false
	}
}

const (
	keep = pb.EffectChoice_EFFECT_CHOICE_KEEP
	redo = pb.EffectChoice_EFFECT_CHOICE_REDO
)

// keptAbove returns the outermost kept step that encloses a step and matches, or "".
func (c *cut) keptAbove(id string, match func(string) bool) (outer string) {
	anyScope(id, func(scope string) bool {
		if c.chosen[scope] == keep && match(scope) {
			outer = scope
		}
		return outer != ""
	})
	return outer
}

// toKeep returns the steps whose effects are kept. One that is nested in a kept
// result has no need: that body will not run again, and it must answer no other.
func (tx *Tx) toKeep(c *cut) (ids []string) {
	done := func(id string) bool { return tx.step(id).GetState() == succeeded }
	for _, id := range c.steps {
		if c.chosen[id] == keep && c.keptAbove(id, done) == "" {
			ids = append(ids, id)
		}
	}
	// Writes to one key must be kept in the order in which they were made.
	slices.SortFunc(ids, func(a, b string) int {
		return cmp.Compare(tx.step(a).GetPayloadSequence(), tx.step(b).GetPayloadSequence())
	})
	return ids
}

// signalStays reports whether a step took a signal that a kept body has acted on.
func (tx *Tx) signalStays(c *cut, id string) bool {
	return tx.step(id).GetSignalSequence() != 0 && c.keptAbove(id, func(outer string) bool { return tx.step(outer).GetState() != failed }) != ""
}

// choose applies the choices to the effects, and fills in the report.
func (tx *Tx) choose(c *cut, choices *pb.EffectChoices) error {
	named, used := map[string]pb.EffectChoice{}, map[string]bool{}
	for _, id := range choices.GetKeep() {
		named[id] = keep
	}
	for _, id := range choices.GetRedo() {
		named[id] = redo
	}
	for _, id := range c.steps {
		if isEffect, _ := effectOf(tx.step(id)); isEffect {
			c.chosen[id], used[id] = cmp.Or(named[id], choices.GetOthers()), true
		}
	}
	r, n := c.report, numberOf(c.checkpoint)
	var unsettled, undecided, decided []*pb.Effect
	for _, id := range c.steps {
		r.StepCount++
		if len(r.GetSteps()) < maxListedSteps {
			r.Steps = append(r.Steps, tx.stepSummary(id))
		}
		if tx.step(id).GetSignalSequence() != 0 && !tx.signalStays(c, id) {
			r.SignalCount++
		}
		if !used[id] {
			continue
		}
		if outer := c.keptAbove(id, func(string) bool { return true }); outer != "" {
			c.chosen[id] = keep
			if named[id] == redo {
				return refusal.New(pb.Reason_REASON_INVALID, "step %q of workflow %q cannot be redone, since it is nested in %q, which is kept; choose the same for both", id, tx.ID, outer)
			}
		}
		effect := &pb.Effect{Step: tx.stepSummary(id), Choice: c.chosen[id]}
		_, effect.Unsettled = effectOf(tx.step(id))
		if effect.GetUnsettled() {
			unsettled = append(unsettled, effect)
		} else if effect.GetChoice() == pb.EffectChoice_EFFECT_CHOICE_UNSPECIFIED {
			undecided = append(undecided, effect)
		} else {
			decided = append(decided, effect)
		}
	}
	for _, sequence := range tx.unmatchedKept() {
		kept := tx.kept(sequence)
		id := kept.GetClaim().GetStepId()
		step := &storedv1.Step{Claim: kept.GetClaim(), ChildWorkflowId: kept.GetChildWorkflowId()}
		effect := &pb.Effect{Step: tx.describe(id, step, true), Choice: named[id], KeptBefore: true}
		if sequence > c.checkpoint.GetSequence() {
			effect.Choice = cmp.Or(effect.GetChoice(), choices.GetOthers())
		}
		effect.Choice = cmp.Or(effect.GetChoice(), keep)
		if effect.GetChoice() == redo {
			c.dropped = append(c.dropped, sequence)
		}
		decided, used[id] = append(decided, effect), true
	}
	r.Effects = slices.Concat(unsettled, undecided, decided)
	r.Effects, r.EffectCount = r.GetEffects()[:min(len(r.GetEffects()), maxListedSteps)], uint32(len(r.GetEffects()))

	for _, id := range slices.Concat(choices.GetKeep(), choices.GetRedo()) {
		if !used[id] { // a slip of the pen must not leave the real one to the default
			return refusal.New(pb.Reason_REASON_INVALID, "step %q of workflow %q is no effect after checkpoint %d; see those there are with: %s",
				id, tx.ID, n, command("rewind", tx.ID, decimal(n), "--dry-run"))
		}
	}
	if len(unsettled) > 0 {
		step := unsettled[0].GetStep()
		next := "settle it with: " + command("resolve", tx.ID, step.GetStepId()) + " --done JSON | --retry | --fail MESSAGE"
		if step.GetState() == running || step.GetState() == waiting {
			next = "wait for it to end"
		}
		c.obstruct(pb.Obstacle_OBSTACLE_UNSETTLED, "step %q of workflow %q, after checkpoint %d, may or may not have had its effect; %s", step.GetStepId(), tx.ID, n, next)
	} else if len(undecided) > 0 {
		c.obstruct(pb.Obstacle_OBSTACLE_EFFECTS, "workflow %q has had effects since checkpoint %d, which going back does not undo: %s; say for each whether to keep or redo it",
			tx.ID, n, nameEffects(undecided))
	}
	return nil
}

// effectsSince finds the checkpoint in the message of OBSTACLE_EFFECTS. A dry run writes
// no event, so for a workflow that failed with that message it is the only record.
var effectsSince = regexp.MustCompile(`has had effects since checkpoint (\d+), which`)

func nameEffects(effects []*pb.Effect) string {
	const most = 5
	var names []string
	for _, effect := range effects[:min(len(effects), most)] {
		names = append(names, quote(effect.GetStep().GetStepId()))
	}
	if len(effects) > most {
		names = append(names, fmt.Sprintf("and %d more", len(effects)-most))
	}
	return strings.Join(names, ", ")
}

// obstruct notes an obstacle, in place of any that was noted before.
func (c *cut) obstruct(obstacle pb.Obstacle, format string, args ...any) {
	c.report.Obstacle, c.report.Message = obstacle, fmt.Sprintf(format, args...)
}

// refusal returns the obstacle as an error, or nil.
func (c *cut) refusal() error {
	if c.report.GetObstacle() == pb.Obstacle_OBSTACLE_UNSPECIFIED {
		return nil
	}
	return refusal.New(pb.Reason_REASON_WRONG_STATE, "%s", c.report.GetMessage())
}

// claimIn returns the claim in a change, if it has one.
func claimIn(c *pb.Change) *pb.Claim {
	return cmp.Or(c.GetStepBegan().GetClaim(), c.GetStepFinished().GetClaim(), c.GetStepWaiting().GetClaim(),
		c.GetCheckpointSaved().GetClaim(), c.GetEffectMet().GetClaim(), c.GetStepMatched().GetAdded())
}

// stepNamedBy returns the step whose state a change moves, if it names one.
func stepNamedBy(c *pb.Change) string {
	return cmp.Or(claimIn(c).GetStepId(), c.GetStepInterrupted().GetStepId(), c.GetStepResolved().GetStepId(),
		c.GetStepDue().GetStepId(), c.GetWaitWithdrawn().GetStepId(), c.GetStepMatched().GetStepId(), c.GetCutOffSet().GetStepId())
}

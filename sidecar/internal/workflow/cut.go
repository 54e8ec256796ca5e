package workflow

import (
	"cmp"
	"fmt"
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
	kept       []string
	report     *pb.Cut
}

// auditSuffix follows a checkpoint's step ID in that of its own audit.
const auditSuffix = "/#audit"

// endSequence is the event at which a recorded step first had its outcome.
func endSequence(step *storedv1.Step) uint64 {
	return cmp.Or(step.GetReplacedSequence(), step.GetPayloadSequence())
}

// cutAt reads the history from the checkpoint on, so its cost follows what is cut.
func (tx *Tx) cutAt(checkpoint *storedv1.Checkpoint, choices *pb.EffectChoices) (*cut, error) {
	c := &cut{checkpoint: checkpoint, report: &pb.Cut{Checkpoint: tx.withEvidence(checkpoint)}}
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
		if after[id] = step != nil && !before; after[id] {
			c.steps = append(c.steps, id)
			addApproval(step.GetApprovalId())
		}
		return after[id]
	}
	for e, err := range tx.changesFrom(checkpoint.GetSequence() + 1) {
		if tx.spoil(err); tx.err != nil {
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

// choose applies the choices to the effects, and fills in the report.
func (tx *Tx) choose(c *cut, choices *pb.EffectChoices) error {
	chosen := map[string]pb.EffectChoice{}
	for _, id := range choices.GetKeep() {
		chosen[id] = pb.EffectChoice_EFFECT_CHOICE_KEEP
	}
	for _, id := range choices.GetRedo() {
		chosen[id] = pb.EffectChoice_EFFECT_CHOICE_REDO
	}
	r := c.report
	var unsettled, undecided, decided []*pb.Effect
	for _, id := range c.steps {
		if r.StepCount++; len(r.GetSteps()) < maxListedSteps {
			r.Steps = append(r.Steps, tx.stepSummary(id))
		}
		if tx.step(id).GetSignalSequence() != 0 {
			r.SignalCount++
		}
		isEffect, open := effectOf(tx.step(id))
		if !isEffect {
			continue
		}
		effect := &pb.Effect{Step: tx.stepSummary(id), Choice: cmp.Or(chosen[id], choices.GetOthers()), Unsettled: open}
		delete(chosen, id)
		switch r.EffectCount++; {
		case open:
			unsettled = append(unsettled, effect)
		case effect.GetChoice() == pb.EffectChoice_EFFECT_CHOICE_UNSPECIFIED:
			undecided = append(undecided, effect)
		default:
			if decided = append(decided, effect); effect.GetChoice() == pb.EffectChoice_EFFECT_CHOICE_KEEP {
				c.kept = append(c.kept, id)
			}
		}
	}
	r.Effects = slices.Concat(unsettled, undecided, decided)[:min(r.GetEffectCount(), maxListedSteps)]

	n := numberOf(c.checkpoint)
	for _, id := range slices.Concat(choices.GetKeep(), choices.GetRedo()) {
		if _, unused := chosen[id]; unused { // a slip of the pen must not leave the real one to the default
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
	return cmp.Or(c.GetStepBegan().GetClaim(), c.GetStepFinished().GetClaim(), c.GetStepWaiting().GetClaim(), c.GetCheckpointSaved().GetClaim(), c.GetEffectMet().GetClaim())
}

// stepNamedBy returns the step whose state a change moves, if it names one.
func stepNamedBy(c *pb.Change) string {
	return cmp.Or(claimIn(c).GetStepId(), c.GetStepInterrupted().GetStepId(), c.GetStepResolved().GetStepId(), c.GetStepDue().GetStepId(), c.GetWaitWithdrawn().GetStepId())
}

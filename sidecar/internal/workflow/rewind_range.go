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

// A cut is the range of a rewind: every step that had not ended when a checkpoint was saved. A
// rewind sets those steps aside, and a fork leaves them out.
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

// cutAt works out the cut after a checkpoint. It reads the history only from that checkpoint on, so
// its cost depends on the size of the cut.
func (tx *Tx) cutAt(checkpoint *storedv1.Checkpoint, choices *pb.EffectChoices) (*cut, error) {
	c := &cut{checkpoint: checkpoint, chosen: map[string]pb.EffectChoice{}, report: &pb.Cut{Checkpoint: tx.withEvidence(checkpoint)}}
	for _, s := range tx.bases() {
		if !slices.ContainsFunc(checkpoint.GetSnapshots(), sameEnvironment(s)) {
			c.report.EnvironmentsLeft = append(c.report.EnvironmentsLeft, s.GetEnvironment())
		}
	}
	// An audit that has verified the checkpoint stays with it. Any other audit is cut, and so runs
	// again.
	audit := checkpoint.GetSaved().GetClaim().GetStepId() + auditSuffix
	stands := tx.trust(checkpoint) == verified && tx.step(audit).GetState() == succeeded
	after, listed := map[string]bool{"": false}, map[string]bool{"": true}
	addApproval := func(id string) {
		if !listed[id] && !tx.approval(id).GetSummary().GetSetAside() {
			listed[id] = true
			c.approvals = append(c.approvals, id)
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

// effectOf reports whether a step has had an effect, or may have, which no rewind undoes. unsettled
// says that nobody knows yet whether it has.
func effectOf(step *storedv1.Step) (effect, unsettled bool) {
	switch state, kind := step.GetState(), step.GetClaim().GetKind(); {
	case step.GetBlocked(), isGuarded(step) && (state == running || state == uncertain),
		kind == pb.StepKind_STEP_KIND_START_CHILD && state == waiting:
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

// toKeep returns the steps whose effects are kept. It leaves out a step that is nested in a kept
// result. The body around that step will not run again, and its effect must not be reused by
// another.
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
	return tx.step(id).GetSignalSequence() != 0 && c.keptAbove(id, func(outer string) bool {
		return tx.step(outer).GetState() != failed
	}) != ""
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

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

// A chooser applies a caller's choices to the effects in a cut, and fills in the cut's report.
type chooser struct {
	tx      *Tx
	cut     *cut
	choices *pb.EffectChoices
	// named has the choice for each step that the caller has named.
	named map[string]pb.EffectChoice
	// isEffect has the IDs that a choice can apply to.
	isEffect map[string]bool
	// The report lists the effects in this order.
	unsettled, undecided, decided []*pb.Effect
}

// choose decides for each effect in a cut whether it is kept or redone. It returns an error
// for choices that make no sense, and notes an obstacle if an effect is unsettled or has no choice.
func (tx *Tx) choose(c *cut, choices *pb.EffectChoices) error {
	ch := &chooser{tx: tx, cut: c, choices: choices, named: map[string]pb.EffectChoice{}, isEffect: map[string]bool{}}
	for _, id := range choices.GetKeep() {
		ch.named[id] = keep
	}
	for _, id := range choices.GetRedo() {
		ch.named[id] = redo
	}
	for _, id := range c.steps {
		if isEffect(tx.step(id)) {
			ch.isEffect[id] = true
			c.chosen[id] = cmp.Or(ch.named[id], choices.GetOthers())
		}
	}
	for _, id := range c.steps {
		if err := ch.addStep(id); err != nil {
			return err
		}
	}
	for _, sequence := range tx.unmatchedKept() {
		ch.addKeptBefore(sequence)
	}
	effects := slices.Concat(ch.unsettled, ch.undecided, ch.decided)
	c.report.EffectCount = uint32(len(effects))
	c.report.Effects = effects[:min(len(effects), maxListedSteps)]

	if err := ch.checkNames(); err != nil {
		return err
	}
	ch.noteObstacle()
	return nil
}

// addStep reports a step of the cut. An effect that is nested in a kept step is kept with it.
func (ch *chooser) addStep(id string) error {
	tx, c := ch.tx, ch.cut
	c.report.StepCount++
	if len(c.report.GetSteps()) < maxListedSteps {
		c.report.Steps = append(c.report.Steps, tx.stepSummary(id))
	}
	if tx.step(id).GetSignalSequence() != 0 && !tx.signalStays(c, id) {
		c.report.SignalCount++
	}
	if !ch.isEffect[id] {
		return nil
	}
	if outer := c.keptAbove(id, func(string) bool { return true }); outer != "" {
		c.chosen[id] = keep
		if ch.named[id] == redo {
			return refusal.New(pb.Reason_REASON_INVALID,
				"step %q of workflow %q cannot be redone, since it is nested in %q, which is kept; choose the same for both",
				id, tx.ID, outer)
		}
	}
	_, unsettled := effectOf(tx.step(id))
	effect := &pb.Effect{Step: tx.stepSummary(id), Choice: c.chosen[id], Unsettled: unsettled}
	switch {
	case unsettled:
		ch.unsettled = append(ch.unsettled, effect)
	case effect.GetChoice() == pb.EffectChoice_EFFECT_CHOICE_UNSPECIFIED:
		ch.undecided = append(ch.undecided, effect)
	default:
		ch.decided = append(ch.decided, effect)
	}
	return nil
}

// addKeptBefore reports an effect that an earlier rewind kept, and that no step has matched. It
// stays kept unless the caller chooses otherwise. The choice for unnamed effects applies to it
// only if it was kept after the checkpoint.
func (ch *chooser) addKeptBefore(sequence uint64) {
	kept := ch.tx.kept(sequence)
	id := kept.GetClaim().GetStepId()
	choice := ch.named[id]
	if sequence > ch.cut.checkpoint.GetSequence() {
		choice = cmp.Or(choice, ch.choices.GetOthers())
	}
	choice = cmp.Or(choice, keep)
	if choice == redo {
		ch.cut.dropped = append(ch.cut.dropped, sequence)
	}
	step := &storedv1.Step{Claim: kept.GetClaim(), ChildWorkflowId: kept.GetChildWorkflowId()}
	ch.decided = append(ch.decided, &pb.Effect{Step: ch.tx.describe(id, step, true), Choice: choice, KeptBefore: true})
	ch.isEffect[id] = true
}

// checkNames refuses a named step that is no effect. A mistyped ID must not leave the step that
// was meant to the choice for unnamed effects.
func (ch *chooser) checkNames() error {
	workflowID, n := ch.tx.ID, numberOf(ch.cut.checkpoint)
	for _, id := range slices.Concat(ch.choices.GetKeep(), ch.choices.GetRedo()) {
		if !ch.isEffect[id] {
			return refusal.New(pb.Reason_REASON_INVALID,
				"step %q of workflow %q is no effect after checkpoint %d; see those there are with: %s",
				id, workflowID, n, command("rewind", workflowID, decimal(n), "--dry-run"))
		}
	}
	return nil
}

func (ch *chooser) noteObstacle() {
	workflowID, n := ch.tx.ID, numberOf(ch.cut.checkpoint)
	switch {
	case len(ch.unsettled) > 0:
		step := ch.unsettled[0].GetStep()
		next := "settle it with: " + command("resolve", workflowID, step.GetStepId()) + " --done JSON | --retry | --fail MESSAGE"
		if step.GetState() == running || step.GetState() == waiting {
			next = "wait for it to end"
		}
		ch.cut.obstruct(pb.Obstacle_OBSTACLE_UNSETTLED,
			"step %q of workflow %q, after checkpoint %d, may or may not have had its effect; %s", step.GetStepId(), workflowID, n, next)
	case len(ch.undecided) > 0:
		ch.cut.obstruct(pb.Obstacle_OBSTACLE_EFFECTS,
			"workflow %q has had effects since checkpoint %d, which going back does not undo: %s; say for each whether to keep or redo it",
			workflowID, n, nameEffects(ch.undecided))
	}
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

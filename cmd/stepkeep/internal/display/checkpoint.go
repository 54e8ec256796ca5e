package display

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// listedEvidence is how many characters of each piece of evidence a list shows.
const listedEvidence = 30

// Checkpoint gives a checkpoint's number, and what else tells it from others.
func Checkpoint(c *stepkeepv1.Checkpoint) string {
	return checkpointName(c.GetNumber(), c.GetName()) +
		inParens(labeled("after step", quoted(c.GetLastCompletedStep())), labeled("version", c.GetVersion()))
}

// checkpointName leaves out the name that a checkpoint has by default.
func checkpointName(number uint32, name string) string {
	return join(" ", fmt.Sprint(number), when(name != "checkpoint", quoted(name)))
}

// Trust gives a checkpoint's state, and says if it is damaged or set aside.
func Trust(c *stepkeepv1.Checkpoint) string {
	if c.GetDamage() != "" {
		return "damaged"
	}
	return SetAside(Enum(c.GetState()), c.GetSetAside())
}

// SetAside marks the state of something that a rewind has set aside.
func SetAside(state string, is bool) string { return state + inParens(when(is, "set aside")) }

// InDoubt says whether a checkpoint is rejected, stale or set aside.
func InDoubt(c *stepkeepv1.Checkpoint) bool {
	rejected := c.GetState() == stepkeepv1.CheckpointState_CHECKPOINT_STATE_REJECTED
	stale := c.GetState() == stepkeepv1.CheckpointState_CHECKPOINT_STATE_STALE
	return rejected || stale || c.GetSetAside()
}

// FillCheckpoints adds a row for each checkpoint.
func FillCheckpoints(t *Table, checkpoints []*stepkeepv1.Checkpoint) {
	t.Row("CHECKPOINT", "NAME", "TYPE", "STATE", "REQUIRED", "SAVED", "AFTER STEP", "VERSION", "SNAPSHOTS", "REWINDS", "EVIDENCE")
	for _, c := range checkpoints {
		var environments, evidence []string
		for _, s := range c.GetSnapshots() {
			environments = append(environments, s.GetEnvironment())
		}
		for _, key := range slices.Sorted(maps.Keys(c.GetEvidence())) {
			evidence = append(evidence, key+"="+Abbreviate(c.GetEvidence()[key], listedEvidence))
		}
		needs := labeled("needs", strings.Join(c.GetMissingEvidence(), ", "))
		t.Row(nonzero(c.GetNumber()), c.GetName(), Enum(c.GetType()), Trust(c), when(c.GetRequired(), "yes"),
			Time(c.GetCreateTime()), c.GetLastCompletedStep(), c.GetVersion(), join(", ", environments...),
			nonzero(c.GetRewinds()), join("; ", join(", ", evidence...), needs))
	}
	t.DropIfEmpty("TYPE", "REQUIRED", "AFTER STEP", "VERSION", "SNAPSHOTS", "REWINDS", "EVIDENCE")
}

// FillCheckpoint adds the fields of one checkpoint, with its evidence in full.
func FillCheckpoint(t *Table, c *stepkeepv1.Checkpoint) {
	t.Field("Checkpoint", nonzero(c.GetNumber()))
	t.Field("Name", c.GetName())
	t.Field("Type", join(", ", Enum(c.GetType()), when(c.GetRequired(), "required")))
	t.Field("State", Trust(c))
	t.Field("Saved", Time(c.GetCreateTime()))
	t.Field("Stale at", Time(c.GetStaleTime()))
	t.Field("After step", c.GetLastCompletedStep())
	t.Field("Version", c.GetVersion())
	t.Field("Audited by", c.GetAuditedBy())
	t.Field("Reason", lines(c.GetAuditReason())...)
	var evidence, snapshots []string
	for _, key := range slices.Sorted(maps.Keys(c.GetEvidence())) {
		// The indent keeps a line of one value from passing for another key.
		text := lines(c.GetEvidence()[key])
		if len(text) == 1 {
			evidence = append(evidence, key+"="+text[0])
			continue
		}
		evidence = append(evidence, key+"=")
		for _, line := range text {
			evidence = append(evidence, "  "+line)
		}
	}
	t.Field("Evidence", evidence...)
	t.Field("Needs", strings.Join(c.GetMissingEvidence(), ", "))
	for _, s := range c.GetSnapshots() {
		snapshots = append(snapshots, join(": ", s.GetEnvironment(), string(s.GetDirectory())))
	}
	t.Field("Snapshots", snapshots...)
	t.Field("Rewinds", nonzero(c.GetRewinds()))
}

// lines splits a program's output, and widens its tabs so that they need no escape.
func lines(text string) []string {
	return strings.Split(strings.NewReplacer("\r\n", "\n", "\t", "  ").Replace(text), "\n")
}

// FillPlan adds a plan's objective and a row for each of its checkpoints.
func FillPlan(t *Table, plan *stepkeepv1.Plan) {
	t.Field("Objective", plan.GetObjective())
	t.Break()
	t.Row("NAME", "TYPE", "REQUIRED", "VALID FOR", "FINGERPRINT", "EVIDENCE")
	for _, p := range plan.GetCheckpoints() {
		t.Row(p.GetName(), Enum(p.GetType()), YesNo(!p.GetOptional()), when(p.GetValidFor() != nil, p.GetValidFor().AsDuration().String()),
			p.GetFingerprint(), strings.Join(p.GetRequiredEvidence(), ", "))
	}
	t.DropIfEmpty("VALID FOR", "FINGERPRINT")
}

// Saved gives the time and the spending that replays have saved, or "".
func Saved(l *stepkeepv1.GetLedgerResponse) string {
	d := l.GetSavedTime().AsDuration().Round(time.Millisecond)
	parts := []string{when(d > 0, d.String())}
	for _, unit := range slices.Sorted(maps.Keys(l.GetSavedSpend())) {
		if amount := l.GetSavedSpend()[unit]; amount > 0 {
			parts = append(parts, Number(amount)+" "+unit)
		}
	}
	return join(", ", parts...)
}

// Restore gives a restore's number and where it goes.
func Restore(r *stepkeepv1.Restore) string {
	return fmt.Sprint("restore ", r.GetNumber()) +
		inParens(labeled("to checkpoint", nonzero(r.GetCheckpoint())), labeled("undoes restore", nonzero(r.GetUndoes())))
}

// Cut counts the steps and the effects after a checkpoint.
func Cut(cut *stepkeepv1.Cut) string {
	return Count(cut.GetStepCount(), "step") + inParens(when(cut.GetEffectCount() > 0, Count(cut.GetEffectCount(), "effect")))
}

// FillCut lists the steps and the effects after a checkpoint.
func FillCut(t *Table, cut *stepkeepv1.Cut) {
	if cut.GetStepCount() > 0 {
		t.Break()
		t.Row("STEP", "KIND", "STATE")
		for _, s := range cut.GetSteps() {
			t.Row(s.GetStepId(), Enum(s.GetKind()), Enum(s.GetState()))
		}
		fillRest(t, int(cut.GetStepCount())-len(cut.GetSteps()))
	}
	if cut.GetEffectCount() > 0 {
		t.Break()
		FillEffects(t, cut)
	}
}

// FillEffects lists the effects after a checkpoint, and what becomes of each.
func FillEffects(t *Table, cut *stepkeepv1.Cut) {
	t.Row("EFFECT", "KIND", "STATE", "CHOICE")
	for _, e := range cut.GetEffects() {
		s := e.GetStep()
		state := cmp.Or(when(e.GetKeptBefore(), "kept before"), Enum(s.GetState()))
		t.Row(s.GetStepId(), Enum(s.GetKind()), state, cmp.Or(when(e.GetUnsettled(), "settle it first"), Enum(e.GetChoice()), "none yet"))
	}
	fillRest(t, int(cut.GetEffectCount())-len(cut.GetEffects()))
}

func fillRest(t *Table, n int) {
	if n > 0 {
		t.Row(fmt.Sprintf("and %d more", n))
	}
}

func nonzero[N uint32 | uint64](n N) string { return when(n != 0, fmt.Sprint(n)) }

// describeCheckpoint describes an event of a checkpoint, a rewind or a fork, and gives "" for any other.
func describeCheckpoint(e *stepkeepv1.Event) string {
	switch kind := e.GetChange().GetKind().(type) {
	case *stepkeepv1.Change_CheckpointSaved:
		c := kind.CheckpointSaved
		after := labeled("after step", quoted(c.GetLastCompletedStep()))
		turn := when(c.GetTurn() != nil, fmt.Sprintf("turn %d of %s", c.GetTurn().GetNumber(), quoted(c.GetTurn().GetLoopId())))
		return "checkpoint " + checkpointName(c.GetCheckpoint(), c.GetName()) + " saved" +
			inParens(payload("state", e), after, turn, labeled("version", c.GetVersion()))
	case *stepkeepv1.Change_SnapshotTaken:
		c := kind.SnapshotTaken
		return join(" ", "environment", quoted(c.GetEnvironment()), "saved", labeled("with checkpoint", nonzero(c.GetCheckpoint())),
			labeled("before restore", nonzero(c.GetRestore()))) + inParens(string(c.GetDirectory()))
	case *stepkeepv1.Change_EvidenceGiven:
		c := kind.EvidenceGiven
		return fmt.Sprintf("checkpoint %d was given evidence", c.GetCheckpoint()) + inParens(abbreviateList(c.GetKeys()))
	case *stepkeepv1.Change_CheckpointAudited:
		c := kind.CheckpointAudited
		verb := "rejected"
		if c.GetPassed() {
			verb = "verified"
		}
		return join(" ", fmt.Sprint("checkpoint ", c.GetCheckpoint()), verb, labeled("by", c.GetAuditedBy())) +
			inParens(labeled("in step", quoted(c.GetStepId())), labeled("evidence", abbreviateList(c.GetKeys())))
	case *stepkeepv1.Change_PlanDeclared:
		c := kind.PlanDeclared
		return join(": ", "plan declared"+inParens(Count(len(c.GetCheckpoints()), "checkpoint")), c.GetObjective())
	case *stepkeepv1.Change_StepsSetAside:
		c := kind.StepsSetAside
		steps := labeled(Count(len(c.GetStepIds()), "step")+":", abbreviateList(c.GetStepIds()))
		approvals := labeled(Count(len(c.GetApprovalIds()), "approval")+":", abbreviateList(c.GetApprovalIds()))
		return "set aside " + join(" and ", steps, approvals)
	case *stepkeepv1.Change_EffectKept:
		c := kind.EffectKept
		return "the effect of " + step(c.GetClaim().GetStepId(), "was kept") + inParens(labeled("child", quoted(c.GetChildWorkflowId())))
	case *stepkeepv1.Change_BackupRestored:
		return "restored or salvaged"
	case *stepkeepv1.Change_EffectDropped:
		return fmt.Sprintf("the effect kept at event %d was dropped, and is to be redone", kind.EffectDropped.GetKeptSequence())
	case *stepkeepv1.Change_EffectMet:
		c := kind.EffectMet
		return step(c.GetClaim().GetStepId(), fmt.Sprint("met the effect kept at event ", c.GetKeptSequence())) +
			inParens(when(c.GetBlocked(), "no input shows that it is the same"))
	case *stepkeepv1.Change_NoteLeft:
		return fmt.Sprintf("a note was left at checkpoint %d", kind.NoteLeft.GetCheckpoint()) + inParens(Size(e.GetPayloadSize()))
	case *stepkeepv1.Change_Rewound:
		return fmt.Sprintf("workflow rewound to checkpoint %d (generation %d begins)",
			kind.Rewound.GetCheckpoint(), kind.Rewound.GetGeneration())
	case *stepkeepv1.Change_RestoreOpened:
		r := kind.RestoreOpened.GetRestore()
		if len(r.GetPending()) == 0 {
			return fmt.Sprintf("restore %d was given up", r.GetUndoes())
		}
		return Restore(r) + " opened"
	case *stepkeepv1.Change_EnvironmentRestored:
		c := kind.EnvironmentRestored
		return fmt.Sprintf("environment %s restored (restore %d)", quoted(c.GetEnvironment()), c.GetRestore())
	case *stepkeepv1.Change_ForkCopied:
		c := kind.ForkCopied
		return fmt.Sprint("copied the original up to its event ", c.GetThroughSequence()) + inParens(when(c.GetComplete(), "complete"))
	}
	return ""
}

// abbreviateList joins the items with commas, and cuts the result short.
func abbreviateList(items []string) string { return Abbreviate(strings.Join(items, ", "), valueLimit) }

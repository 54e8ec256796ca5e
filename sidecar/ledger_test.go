package sidecar_test

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func TestTheLedgerSaysWhatToDoNext(t *testing.T) {
	for name, c := range map[string]struct {
		// reach is given a workflow that has saved the checkpoint "first".
		reach                  func(r *rig, lease string)
		decision, reason, next string
	}{
		"running":  {func(*rig, string) {}, "RESUME", "being executed", "watch w"},
		"released": {(*rig).release, "RESUME", "run its agent", "watch w"},
		"saved with no lease": {func(r *rig, lease string) {
			r.release(lease)
			r.save(saving(nil))
		}, "RESUME", "the state that it loads", "checkpoint load w"},
		"uncertain": {func(r *rig, lease string) {
			r.begin(guarded(lease, "pay it's"))
			r.release(lease)
		}, "RECONCILE", "stepkeep resolve w", `steps w 'pay it'\''s'`},
		"canceled while uncertain": {func(r *rig, lease string) {
			r.begin(guarded(lease, "pay"))
			r.release(lease)
			r.cancel("w")
		}, "RECONCILE", "may or may not", "steps w pay"},
		"waiting for a yes": {func(r *rig, lease string) { r.ask(lease, "ok?") }, "AWAIT_APPROVAL", "stepkeep approve APPROVAL_ID",
			"approvals APPROVAL_ID"},
		"rejected": {func(r *rig, lease string) {
			r.save(marking(lease, "second"))
			must(r, r.operator.AuditCheckpoint, auditing("second", false))
		}, "REVERIFY", `checkpoint 2 ("second") is rejected`, "rewind w 1 --dry-run"},
		"stale": {func(r *rig, lease string) {
			r.save(&pb.SaveCheckpointRequest{Lease: lease, StepId: "second", ValidFor: durationpb.New(time.Hour)})
			r.release(lease)
			r.pass(time.Hour)
		}, "REVERIFY", "stepkeep checkpoint verify w 2", "checkpoint show w 2"},
		"done but not verified": {func(r *rig, lease string) {
			must(r, r.agent.DeclarePlan, &pb.DeclarePlanRequest{
				Lease: lease,
				Plan:  &pb.Plan{Checkpoints: []*pb.PlannedCheckpoint{{Name: "first", RequiredEvidence: []string{"tests"}}}},
			})
			_ = try(r, r.agent.CloseWorkflow, completion(lease, jsonValue("1")))
		}, "REVERIFY", "--evidence", "checkpoint show w 1"},
		"failed": {func(r *rig, lease string) {
			must(r, r.agent.CloseWorkflow, &pb.CloseWorkflowRequest{
				Lease:   lease,
				Outcome: &pb.CloseWorkflowRequest_Error{Error: &pb.Error{}},
			})
		}, "NEEDS_PERSON", "has failed", "resume w"},
		"paused": {func(r *rig, lease string) {
			r.release(lease)
			must(r, r.operator.PauseWorkflow, &pb.PauseWorkflowRequest{WorkflowId: "w"})
		}, "NEEDS_PERSON", "is paused", "resume w"},
		"over budget": {func(r *rig, lease string) {
			must(r, r.operator.SetBudget, &pb.SetBudgetRequest{WorkflowId: "w", Unit: "usd"})
			r.refused(try(r, r.agent.BeginStep, plain(lease, "s")), parked)
		}, "NEEDS_PERSON", "usd", "budget w"},
		"mismatched": {func(r *rig, lease string) {
			_ = try(r, r.agent.BeginStep, plain(lease, "first"))
		}, "NEEDS_PERSON", "does not match", "steps w first"},
		"without its directory": {func(r *rig, lease string) {
			r.save(marking(lease, "files", r.snapshot("dir")))
			must(r, r.agent.CloseWorkflow, faulting(lease, 2, "it is gone"))
		}, "NEEDS_PERSON", "it is gone", "rewind w 2 --dry-run"},
		"rewound but not restored": {func(r *rig, lease string) {
			r.save(marking(lease, "files", r.snapshot("dir")))
			must(r, r.operator.RewindWorkflow, rewinding("files"))
		}, "RESUME", "has yet to be restored to checkpoint 2", "watch w"},
		"refused a rewind": {func(r *rig, lease string) {
			r.effect(lease, "pay")
			r.refused(try(r, r.agent.Rewind, &pb.RewindRequest{Lease: lease, Terms: &pb.RewindTerms{Checkpoint: "first"}}), parked)
		}, "NEEDS_PERSON", "stepkeep rewind w first --dry-run", "rewind w 1 --dry-run"},
		"completed": {(*rig).complete, "DONE", "completed", "steps w"},
		"canceled":  {func(r *rig, _ string) { r.cancel("w") }, "DONE", "canceled", "steps w"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			lease := r.open("w")
			r.save(marking(lease, "first"))
			c.reach(r, lease)
			l := r.ledger("w")
			if open := l.GetOpenApprovals(); len(open) > 0 {
				id := strings.NewReplacer("APPROVAL_ID", open[0].GetApprovalId())
				c.reason, c.next = id.Replace(c.reason), id.Replace(c.next)
			}
			r.equal([]string{l.GetDecision().String(), l.GetNextCommand()}, []string{"RESUME_DECISION_" + c.decision, "stepkeep " + c.next})
			if !strings.Contains(l.GetReason(), c.reason) {
				t.Errorf("%q does not mention %q", l.GetReason(), c.reason)
			}
		})
	}
}

func TestTheLedgerTrustsOnlyWhatIsVerifiedAndFreshIfThePlanHasIt(t *testing.T) {
	r := newRig(t)
	built := &pb.PlannedCheckpoint{
		Name:             "built",
		RequiredEvidence: []string{"tests"},
		ValidFor:         durationpb.New(time.Hour),
		Fingerprint:      "a",
	}
	plan := planning(built)
	plan.Plan.Objective = "ship"
	must(r, r.agent.DeclarePlan, plan)
	r.save(saving(nil))
	want := func(trusted uint32, state pb.CheckpointState) {
		t.Helper()
		l := r.ledger("w")
		r.equal([]any{l.GetObjective(), l.GetTrusted().GetNumber(), l.GetCheckpoints()[1].GetState()}, []any{"ship", trusted, state})
	}
	want(1, pb.CheckpointState_CHECKPOINT_STATE_PLANNED)
	r.save(&pb.SaveCheckpointRequest{WorkflowId: "w", Name: "built"})
	want(1, captured)

	pass := auditing("built", true)
	pass.Finding.Evidence = map[string]string{"tests": " "}
	r.refused(try(r, r.operator.AuditCheckpoint, pass), invalid, `requires the evidence ["tests"]`)
	pass.Finding.Evidence["tests"] = strings.Repeat("é", 200)
	must(r, r.operator.AuditCheckpoint, pass)
	want(2, verified)
	r.equal(r.ledger("w").GetTrusted().GetEvidence()["tests"], strings.Repeat("é", 98)+"...")
	r.pass(time.Hour)
	want(1, stale)
	must(r, r.operator.AuditCheckpoint, pass)
	want(2, verified)
	built.Fingerprint = "b"
	must(r, r.agent.DeclarePlan, plan)
	want(1, stale)
	must(r, r.operator.AuditCheckpoint, auditing("built", false))
	want(1, rejected)
	must(r, r.operator.AuditCheckpoint, auditing("1", false))
	want(0, rejected)
	r.save(&pb.SaveCheckpointRequest{WorkflowId: "w", Audited: true})
	want(0, rejected)
	must(r, r.operator.AuditCheckpoint, auditing("3", true))
	want(3, rejected)
}

func TestTheLedgerCountsExactlyWhatEachReplaySaved(t *testing.T) {
	r := newRig(t)
	lease := r.open("w")
	work := func(step string, d time.Duration, usd float64) {
		r.pass(d)
		must(r, r.agent.RecordSpend, &pb.RecordSpendRequest{Lease: lease, StepId: step, Unit: "usd", Amount: usd})
	}
	finish := func(step string) { must(r, r.agent.FinishStep, success(lease, step, jsonValue("1"))) }
	reopen := func(d time.Duration, usd float64) {
		t.Helper()
		lease = r.open("w")
		l := r.ledger("w")
		r.equal([]any{l.GetSavedTime().AsDuration(), l.GetSavedSpend()["usd"]}, []any{d, usd})
	}
	r.begin(plain(lease, "outer"))
	work("outer", time.Second, 0.1)
	r.begin(&pb.BeginStepRequest{Lease: lease, StepId: "outer/inner", ParentStepId: "outer"})
	work("outer/inner", 2*time.Second, 0.2)
	finish("outer/inner")
	finish("outer")
	r.save(marking(lease, "c"))
	r.pass(5 * time.Second) // between steps
	r.begin(plain(lease, "cut off"))
	work("cut off", 7*time.Second, 7)
	r.equal(r.ledger("w").GetSavedTime().AsDuration(), time.Duration(0))
	r.release(lease)
	reopen(3*time.Second, 0.3)

	r.begin(plain(lease, "cut off"))
	work("cut off", 10*time.Second, 10)
	finish("cut off")
	r.release(lease)
	r.losePower()
	reopen(16*time.Second, 10.6)

	must(r, r.operator.RewindWorkflow, rewinding("c"))
	reopen(19*time.Second, 10.9)
	r.equal(r.workflow("w").GetSpent()["usd"], 17.3)
	r.wantWhole()
}

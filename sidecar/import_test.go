package sidecar_test

import (
	"testing"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func TestAnImportParksInTheCommitThatPublishes(t *testing.T) {
	from, to := newRig(t), newRig(t)
	from.record(from.open("w"), "plan", jsonValue("1"))
	exported := from.export("w")

	var heads []uint64
	stop := to.store.Store.Notify(func(string) {
		if head, err := to.store.Head(to.ctx, "w"); err == nil && head.Sequence != 0 {
			heads = append(heads, head.Sequence)
		}
	})
	to.ok(to.tryImport(exported))
	stop()
	imported := to.workflow("w")
	to.equal(imported.GetPark().GetReason(), pb.ParkReason_PARK_REASON_RESTORED)
	to.equal(heads, []uint64{uint64(len(to.history("w", 0)))})
	to.wantWhole()
}

func TestAnOldExportOfAPausedWorkflowDoesNotRepeatALaterCharge(t *testing.T) {
	from, to := newRig(t), newRig(t)
	from.release(from.open("w"))
	must(from, from.operator.PauseWorkflow, &pb.PauseWorkflowRequest{WorkflowId: "w"})
	to.ok(to.tryImport(from.export("w")))

	charge := func(r *rig) *pb.BeginStepResponse {
		must(r, r.operator.ResumeWorkflow, &pb.ResumeWorkflowRequest{WorkflowId: "w"})
		return must(r, r.agent.BeginStep, &pb.BeginStepRequest{Lease: r.open("w"), StepId: "charge", Guarded: true})
	}
	key := charge(from).GetExecute().GetIdempotencyKey()
	to.equal(key != "" && charge(to).GetUncertain().GetIdempotencyKey() == key, true)
	to.wantWhole()
}

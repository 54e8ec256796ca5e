package sidecar_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// badCalls makes calls whose requests are valid but for what a test gives them.
type badCalls struct {
	*rig
	lease string
}

func (c badCalls) save(req *pb.SaveCheckpointRequest) error {
	req.WorkflowId = "new"
	return try(c.rig, c.agent.SaveCheckpoint, req)
}

func (c badCalls) snapshots(all ...*pb.Snapshot) error {
	return c.save(&pb.SaveCheckpointRequest{Snapshots: all})
}

func (c badCalls) plan(all ...*pb.PlannedCheckpoint) error {
	return try(c.rig, c.agent.DeclarePlan, &pb.DeclarePlanRequest{Lease: c.lease, Plan: &pb.Plan{Checkpoints: all}})
}

func (c badCalls) audit(a *pb.Audit) error {
	return try(c.rig, c.agent.FinishStep, &pb.FinishStepRequest{
		Lease:   c.lease,
		StepId:  "s",
		Outcome: &pb.FinishStepRequest_Audit{Audit: a},
	})
}

func (c badCalls) rewind(terms *pb.RewindTerms) error {
	return try(c.rig, c.agent.Rewind, &pb.RewindRequest{Lease: c.lease, Terms: terms})
}

func (c badCalls) effects(choices *pb.EffectChoices) error {
	return c.rewind(&pb.RewindTerms{Checkpoint: "c", Effects: choices})
}

func (c badCalls) write(w *pb.MemoryWrite) error {
	return try(c.rig, c.memory.WriteMemory, &pb.WriteMemoryRequest{Write: w})
}

// planOf returns n planned checkpoints that each require the given keys.
func planOf(n int, keys ...string) (all []*pb.PlannedCheckpoint) {
	for i := range n {
		all = append(all, &pb.PlannedCheckpoint{Name: fmt.Sprint("c", i), RequiredEvidence: keys})
	}
	return all
}

func TestALimitOfCheckpointsOrMemoryIsRefusedWithItsNameAndNumber(t *testing.T) {
	withRunningStep(t, func(r *rig, lease string) {
		type save = pb.SaveCheckpointRequest
		c, ref := badCalls{r, lease}, refOf([]byte("x"))
		over := func(err error, what string, limit int) {
			t.Helper()
			r.refused(err, overLimit, fmt.Sprintf("%s is %d bytes, over the limit of %d", what, limit+1, limit))
		}
		over(c.save(&save{Name: long(257)}), "a checkpoint's name", 256)
		over(c.save(&save{Version: long(257)}), "version", 256)
		over(c.save(&save{RequestId: long(257)}), "request_id", 256)
		over(c.save(&save{LastCompletedStep: long(2049)}), "last_completed_step", 2048)
		over(c.save(&save{State: dataValue(make([]byte, 3<<20+1))}), "state", 3<<20)
		over(c.save(&save{Evidence: map[string]string{long(257): "v"}}), "a key of evidence", 256)
		over(c.save(&save{Evidence: map[string]string{"k": long(64 << 10)}}), "the evidence", 64<<10)
		over(try(r, r.agent.SaveCheckpoint, &save{Lease: lease, StepId: "c", Turn: &pb.Turn{LoopId: long(2049)}}), "loop_id", 2048)
		over(c.snapshots(&pb.Snapshot{Environment: long(257), Blob: ref}), "environment", 256)
		over(c.snapshots(&pb.Snapshot{Environment: "e", Blob: ref, Directory: make([]byte, 4097)}), "directory", 4096)
		over(try(r, r.agent.DeclarePlan, &pb.DeclarePlanRequest{Lease: lease, Plan: &pb.Plan{Objective: long(1025)}}), "objective", 1024)
		over(c.plan(&pb.PlannedCheckpoint{Name: "c", Fingerprint: long(257)}), "fingerprint", 256)
		over(c.plan(planOf(1, long(257))...), "a key of required evidence", 256)
		over(c.audit(&pb.Audit{Checkpoint: 1, Finding: &pb.Finding{Reason: long(16<<10 + 1)}}), "reason", 16<<10)
		over(try(r, r.operator.AuditCheckpoint, &pb.AuditCheckpointRequest{
			WorkflowId: "w",
			Checkpoint: "c",
			Finding:    &pb.Finding{},
			AuditedBy:  long(257),
		}), "audited_by", 256)
		over(c.rewind(&pb.RewindTerms{Checkpoint: long(2049)}), "checkpoint", 2048)
		over(c.rewind(&pb.RewindTerms{Checkpoint: "c", Note: long(16<<10 + 1)}), "note", 16<<10)
		over(try(r, r.operator.ForkWorkflow, &pb.ForkWorkflowRequest{WorkflowId: "w", Checkpoint: "c", ForkId: long(257)}), "fork_id", 256)
		over(try(r, r.agent.CloseWorkflow, faulting(lease, 0, long(1025))), "the fault's message", 1024)
		over(c.write(&pb.MemoryWrite{Namespace: long(257)}), "namespace", 256)
		over(c.write(put(long(1025), "1")), "key", 1024)
		over(c.write(put("k", long(1<<20+1))), "the value", 1<<20)
		over(try(r, r.agent.BeginStep, writing(lease, "t", put("k", long(1<<20+1)))), "the value", 1<<20)

		r.refused(c.save(&save{Evidence: labels(33, 2)}), overLimit, "33 keys of evidence are over the limit of 32")
		r.refused(c.snapshots(make([]*pb.Snapshot, 17)...), overLimit, "17 environments are over the limit of 16")
		r.refused(c.plan(planOf(101)...), overLimit, "101 planned checkpoints are over the limit of 100")
		r.refused(c.plan(planOf(1, make([]string, 33)...)...), overLimit, "33 keys of required evidence are over the limit of 32")
		r.refused(c.plan(planOf(100, slices.Repeat([]string{long(256)}, 3)...)...), overLimit, "the plan is", "over the limit of 65536")
		r.refused(c.effects(&pb.EffectChoices{Redo: make([]string, 1001)}), overLimit, "1001 step IDs are over the limit of 1000")
	})
}

func TestPlansThatAddUpToTooMuchAreRefused(t *testing.T) {
	r := newRig(t)
	full := must(r, r.agent.DeclarePlan, planning(planOf(100)...))
	r.refused(try(r, r.agent.DeclarePlan, planning(&pb.PlannedCheckpoint{Name: "one more"})), overLimit, "101 planned checkpoints")
	r.equal(must(r, r.agent.DeclarePlan, planning()), full)
}

func TestAMalformedRequestAboutCheckpointsOrMemoryIsRefusedWithItsCause(t *testing.T) {
	withRunningStep(t, func(r *rig, lease string) {
		type save = pb.SaveCheckpointRequest
		c, dir := badCalls{r, lease}, &pb.Snapshot{Environment: "dir", Blob: refOf([]byte("x"))}
		bad := func(err error, cause string) {
			t.Helper()
			r.refused(err, invalid, cause)
		}
		bad(try(r, r.agent.SaveCheckpoint, &save{}), "exactly one of lease and workflow_id")
		bad(c.save(&save{Lease: lease}), "exactly one of lease and workflow_id")
		bad(c.save(&save{StepId: "s"}), "name the step that is done in last_completed_step")
		bad(c.save(&save{Name: "12"}), `"12" would be taken for another checkpoint`)
		bad(c.save(&save{Name: "@trusted"}), "would be taken for another checkpoint")
		bad(c.save(&save{State: jsonValue("{'a': 1}")}), `state.json is not JSON: unexpected "'" at byte 2`)
		bad(c.save(&save{ValidFor: durationpb.New(-time.Second)}), "valid_for is -1s")
		bad(c.save(&save{Evidence: map[string]string{"": "v"}}), "a key of evidence is empty")
		bad(try(r, r.agent.SaveCheckpoint, &save{Lease: lease}), "step ID is empty")
		bad(try(r, r.agent.SaveCheckpoint, &save{Lease: lease, StepId: "c", Complete: true}), "for a call with no lease")
		bad(try(r, r.agent.SaveCheckpoint, &save{Lease: lease, StepId: "s/c", ParentStepId: "s"}), "inside a step's body")
		bad(try(r, r.agent.SaveCheckpoint, &save{Lease: lease, StepId: "c", Turn: &pb.Turn{}}), "loop_id is empty")
		bad(c.snapshots(dir, dir), `environment "dir" is given twice`)
		bad(c.snapshots(&pb.Snapshot{Environment: "dir"}), "sha256 is 0 bytes")
		bad(c.snapshots(&pb.Snapshot{
			Environment: "dir",
			Blob:        &pb.BlobRef{Sha256: make([]byte, 32), Size: 1, Json: true},
		}), "marked as JSON")
		bad(try(r, r.agent.LoadCheckpoint, &pb.LoadCheckpointRequest{WorkflowId: "w", Checkpoint: "c", LoopId: "l"}), "set one at most")

		bad(try(r, r.agent.DeclarePlan, &pb.DeclarePlanRequest{WorkflowId: "new"}), "plan is missing")
		bad(c.plan(append(planOf(1), planOf(1)...)...), `checkpoint "c0" twice`)
		bad(c.plan(&pb.PlannedCheckpoint{}), "a checkpoint's name is empty")
		bad(c.plan(&pb.PlannedCheckpoint{Name: "c", Type: 99}), "type 99 is unknown")
		bad(try(r, r.operator.AuditCheckpoint, &pb.AuditCheckpointRequest{WorkflowId: "w", Checkpoint: "c"}), "finding is missing")
		bad(c.audit(&pb.Audit{Finding: &pb.Finding{}}), "the audit's checkpoint is missing")
		bad(try(r, r.agent.BeginStep, &pb.BeginStepRequest{
			Lease:   lease,
			StepId:  "t",
			Inspect: true,
			Guarded: true,
		}), "a step that inspects is plain")

		bad(c.rewind(nil), "terms is missing")
		bad(c.rewind(&pb.RewindTerms{}), "checkpoint is empty")
		bad(c.effects(&pb.EffectChoices{Keep: []string{"s"}, Redo: []string{"s"}}), "both to keep and to redo")
		bad(c.effects(&pb.EffectChoices{Others: 9}), "others 9 is unknown")
		bad(try(r, r.operator.ForkWorkflow, &pb.ForkWorkflowRequest{WorkflowId: "w", Checkpoint: "c"}), "fork_id is empty")
		bad(try(r, r.agent.RecordRestore, restored(lease, 0, "dir")), "restore is missing")
		bad(try(r, r.agent.RecordRestore, &pb.RecordRestoreRequest{Lease: lease, Restore: 1}), "the stage is missing")

		bad(c.write(nil), "write is missing")
		bad(c.write(put("", "1")), "key is empty")
		bad(c.write(put("a\nb", "1")), "has a control character")
		bad(c.write(put("k", "")), "the value is not JSON")
		bad(c.write(&pb.MemoryWrite{Namespace: "ns", Key: "k", Change: &pb.MemoryWrite_Delete{}}), "the change is missing")
		bad(c.write(&pb.MemoryWrite{Namespace: "ns", Key: "k", Change: &pb.MemoryWrite_RevertTo{}}), "versions count from 1")
		bad(try(r, r.memory.GovernNamespace, &pb.GovernNamespaceRequest{Namespace: "ns"}), "governed is missing")
		_, err := drain(must(r, r.memory.WatchMemory, &pb.WatchMemoryRequest{}))
		bad(err, "namespace is empty")
		_, err = drain(must(r, r.memory.WatchMemory, &pb.WatchMemoryRequest{Namespace: "ns", AfterSequence: 1, Follow: true}))
		bad(err, "read it again from 0")

		bad(try(r, r.operator.ListCheckpoints, &pb.ListCheckpointsRequest{WorkflowId: "w", PageToken: "?"}), "page_token is malformed")
		bad(try(r, r.memory.ListMemory, &pb.ListMemoryRequest{Namespace: "ns", PageToken: "?"}), "page_token is malformed")
		bad(try(r, r.memory.ListMemoryVersions, &pb.ListMemoryVersionsRequest{
			Namespace: "ns",
			Key:       "k",
			PageToken: "?",
		}), "page_token is malformed")
		bad(try(r, r.memory.ListNamespaces, &pb.ListNamespacesRequest{PageToken: "?"}), "page_token is malformed")
		r.equal(must(r, r.memory.ListNamespaces, &pb.ListNamespacesRequest{}), &pb.ListNamespacesResponse{})
	})
}

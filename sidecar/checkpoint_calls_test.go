package sidecar_test

import (
	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// Short forms of the calls about checkpoints, rewinds and memory.

const (
	captured = pb.CheckpointState_CHECKPOINT_STATE_CAPTURED
	verified = pb.CheckpointState_CHECKPOINT_STATE_VERIFIED
	rejected = pb.CheckpointState_CHECKPOINT_STATE_REJECTED
	stale    = pb.CheckpointState_CHECKPOINT_STATE_STALE
)

var keepAll = &pb.EffectChoices{Others: pb.EffectChoice_EFFECT_CHOICE_KEEP}

// marking saves a checkpoint as a step of the same name.
func marking(lease, name string, snapshots ...*pb.Snapshot) *pb.SaveCheckpointRequest {
	return &pb.SaveCheckpointRequest{Lease: lease, StepId: name, Name: name, Snapshots: snapshots}
}

// saving saves a checkpoint of "w" with no lease.
func saving(state *pb.Value) *pb.SaveCheckpointRequest {
	return &pb.SaveCheckpointRequest{WorkflowId: "w", State: state}
}

func loading(id string) *pb.LoadCheckpointRequest { return &pb.LoadCheckpointRequest{WorkflowId: id} }

func auditing(checkpoint string, passed bool) *pb.AuditCheckpointRequest {
	return &pb.AuditCheckpointRequest{WorkflowId: "w", Checkpoint: checkpoint, Finding: &pb.Finding{Passed: passed}}
}

func rewinding(checkpoint string) *pb.RewindWorkflowRequest {
	return &pb.RewindWorkflowRequest{WorkflowId: "w", Terms: &pb.RewindTerms{Checkpoint: checkpoint}}
}

func forking(checkpoint string) *pb.ForkWorkflowRequest {
	return &pb.ForkWorkflowRequest{WorkflowId: "w", Checkpoint: checkpoint, ForkId: "fork"}
}

func planning(checkpoints ...*pb.PlannedCheckpoint) *pb.DeclarePlanRequest {
	return &pb.DeclarePlanRequest{WorkflowId: "w", Plan: &pb.Plan{Checkpoints: checkpoints}}
}

func restored(lease string, restore uint32, environment string) *pb.RecordRestoreRequest {
	return &pb.RecordRestoreRequest{Lease: lease, Restore: restore, Stage: &pb.RecordRestoreRequest_Restored{Restored: environment}}
}

func savedForUndo(lease string, restore uint32, s *pb.Snapshot) *pb.RecordRestoreRequest {
	return &pb.RecordRestoreRequest{Lease: lease, Restore: restore, Stage: &pb.RecordRestoreRequest_Saved{Saved: s}}
}

func faulting(lease string, checkpoint uint32, message string) *pb.CloseWorkflowRequest {
	return &pb.CloseWorkflowRequest{
		Lease: lease,
		Outcome: &pb.CloseWorkflowRequest_EnvironmentFault{EnvironmentFault: &pb.EnvironmentFault{Checkpoint: checkpoint,
			Message: message}},
	}
}

func (r *rig) save(req *pb.SaveCheckpointRequest) *pb.Checkpoint {
	r.Helper()
	return must(r, r.agent.SaveCheckpoint, req).GetCheckpoint()
}

// effect records a guarded step.
func (r *rig) effect(lease, step string) {
	r.Helper()
	r.begin(guarded(lease, step))
	must(r, r.agent.FinishStep, success(lease, step, jsonValue("1")))
}

// snapshot uploads to "w" a snapshot that needs the given parts.
func (r *rig) snapshot(environment string, parts ...*pb.BlobRef) *pb.Snapshot {
	r.Helper()
	b, err := proto.Marshal(&pb.SnapshotData{Parts: parts, Data: []byte(environment)})
	r.ok(err)
	return &pb.Snapshot{Environment: environment, Blob: r.upload("w", b), Directory: []byte("/" + environment)}
}

func (r *rig) ledger(id string) *pb.GetLedgerResponse {
	r.Helper()
	return must(r, r.operator.GetLedger, &pb.GetLedgerRequest{WorkflowId: id})
}

type paged interface{ GetNextPageToken() string }

// pages returns the items on every page of a list. token is the request's own.
func pages[Req interface{ GetPageSize() uint32 }, Resp paged, Item any](
	r *rig, list rpc[Req, Resp], req Req, token *string, items func(Resp) []Item,
) (all []Item) {
	r.Helper()
	for {
		page := must(r, list, req)
		if most := int(req.GetPageSize()); most > 0 && len(items(page)) > most {
			r.Errorf("a page of %d has %d items", most, len(items(page)))
		}
		all = append(all, items(page)...)
		*token = page.GetNextPageToken()
		if *token == "" {
			return all
		}
	}
}

func each[T, U any](all []T, field func(T) U) (fields []U) {
	for _, item := range all {
		fields = append(fields, field(item))
	}
	return fields
}

func numbers(all []*pb.Checkpoint) []uint32 { return each(all, (*pb.Checkpoint).GetNumber) }

func (r *rig) checkpoints(req *pb.ListCheckpointsRequest) []*pb.Checkpoint {
	r.Helper()
	return pages(r, r.operator.ListCheckpoints, req, &req.PageToken, (*pb.ListCheckpointsResponse).GetCheckpoints)
}

// put sets a key of the namespace "ns".
func put(key, json string) *pb.MemoryWrite {
	return &pb.MemoryWrite{Namespace: "ns", Key: key, Change: &pb.MemoryWrite_Json{Json: json}}
}

func writing(lease, step string, w *pb.MemoryWrite) *pb.BeginStepRequest {
	return &pb.BeginStepRequest{Lease: lease, StepId: step, Wait: &pb.BeginStepRequest_WriteMemory{WriteMemory: w}}
}

func (r *rig) write(w *pb.MemoryWrite) *pb.WriteMemoryResponse {
	r.Helper()
	return must(r, r.memory.WriteMemory, &pb.WriteMemoryRequest{Write: w})
}

func (r *rig) get(key string) *pb.Memory {
	r.Helper()
	return must(r, r.memory.GetMemory, &pb.GetMemoryRequest{Namespace: "ns", Key: key}).GetMemory()
}

func (r *rig) govern(governed bool) {
	r.Helper()
	must(r, r.memory.GovernNamespace, &pb.GovernNamespaceRequest{Namespace: "ns", Governed: &governed})
}

// changes returns the feed of "ns" as far as it goes.
func (r *rig) changes(after uint64) (all []*pb.Memory) {
	r.Helper()
	news, err := drain(must(r, r.memory.WatchMemory, &pb.WatchMemoryRequest{Namespace: "ns", AfterSequence: after}))
	r.ok(err)
	for _, some := range news {
		all = append(all, some.GetChanges()...)
	}
	return all
}

package sidecar_test

import (
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
)

func TestEveryCallAboutCheckpointsIsSafeToRepeat(t *testing.T) {
	type (
		agent    = pb.AgentServiceClient
		operator = pb.OperatorServiceClient
	)
	r := newRig(t)
	repeat(r, &r.agent, agent.DeclarePlan, planning(&pb.PlannedCheckpoint{Name: "built", RequiredEvidence: []string{"tests"}}))
	repeat(r, &r.agent, agent.SaveCheckpoint, &pb.SaveCheckpointRequest{WorkflowId: "w", RequestId: "save 1", IfNewest: new(uint32(0))})

	lease := r.open("w")
	repeat(r, &r.agent, agent.DeclarePlan, &pb.DeclarePlanRequest{Lease: lease, Plan: &pb.Plan{Objective: "ship"}})
	repeat(r, &r.agent, agent.SaveCheckpoint, marking(lease, "built"))
	audit := auditing("built", true)
	audit.RequestId, audit.Finding.Evidence = "audit 1", map[string]string{"tests": "ok"}
	repeat(r, &r.operator, operator.AuditCheckpoint, audit)
	r.begin(&pb.BeginStepRequest{Lease: lease, StepId: "built/#audit", Inspect: true})
	repeat(r, &r.agent, agent.FinishStep, &pb.FinishStepRequest{
		Lease:   lease,
		StepId:  "built/#audit",
		Attempt: 1,
		Outcome: &pb.FinishStepRequest_Audit{Audit: &pb.Audit{Checkpoint: 2, Finding: audit.GetFinding()}},
	})
	r.save(marking(lease, "files", r.snapshot("dir")))
	repeat(r, &r.agent, agent.BeginStep, writing(lease, "remember", put("k", "1")))
	r.equal(r.get("k").GetVersion(), uint64(1))

	// The resend of a rewind has no cut, so its reply is not compared.
	rewind := &pb.RewindRequest{
		Lease: lease,
		Terms: &pb.RewindTerms{Checkpoint: "files", Note: "once", Effects: keepAll, RequestId: "rewind 1"},
	}
	r.equal(must(r, r.agent.Rewind, rewind).GetCut().GetEffectCount(), uint32(1))
	r.refused(r.renew(lease), rewound)
	lease = r.open("w")
	r.equal(repeat(r, &r.agent, agent.Rewind, rewind), &pb.RewindResponse{})
	r.equal(repeat(r, &r.agent, agent.SaveCheckpoint, marking(lease, "files")).GetNotes(), []string{"once"})
	repeat(r, &r.agent, agent.RecordRestore, savedForUndo(lease, 1, r.snapshot("dir", r.upload("w", []byte("edited")))))
	repeat(r, &r.agent, agent.RecordRestore, restored(lease, 1, "dir"))
	r.release(lease)
	r.equal(repeat(r, &r.operator, operator.UndoRestore,
		&pb.UndoRestoreRequest{WorkflowId: "w", RequestId: "undo 1"}).GetRestore().GetUndoes(), uint32(1))
	undone := restored("", 2, "dir")
	undone.WorkflowId = "w"
	repeat(r, &r.agent, agent.RecordRestore, undone)

	back := rewinding("built")
	back.Terms.RequestId = "rewind 2"
	must(r, r.operator.RewindWorkflow, back)
	r.equal(repeat(r, &r.operator, operator.RewindWorkflow, back).GetWorkflow().GetGeneration(), uint32(2))
	repeat(r, &r.operator, operator.ForkWorkflow, forking("built"))

	repeat(r, &r.memory, pb.MemoryServiceClient.WriteMemory, &pb.WriteMemoryRequest{Write: put("k", "2"), RequestId: "write 1"})
	repeat(r, &r.memory, pb.MemoryServiceClient.GovernNamespace, &pb.GovernNamespaceRequest{Namespace: "ns", Governed: new(true)})
	staged := repeat(r, &r.memory, pb.MemoryServiceClient.WriteMemory, &pb.WriteMemoryRequest{Write: put("k", "3"), RequestId: "write 2"})
	repeat(r, &r.operator, operator.DecideApproval, deciding(staged.GetApprovalId(), yes))
	r.equal(each(r.changes(0), (*pb.Memory).GetJson), []string{"1", "2", "3"})
	r.wantWhole()
}

// A carrier makes a call of AgentService in one of the two ways.
type carrier func(*pb.Call) *pb.Reply

// unary sends a call as the RPC of its own, and words the answer as a stream would.
// A status has no park reason: that is in the workflow "w".
func (r *rig) unary(call *pb.Call) *pb.Reply {
	m, reply := call.ProtoReflect(), &pb.Reply{}
	field := m.WhichOneof(m.Descriptor().Oneofs().ByName("request"))
	name := field.Message().Name()
	method := "/stepkeep.v1.AgentService/" + string(name[:len(name)-len("Request")])
	resp := reply.ProtoReflect().Mutable(reply.ProtoReflect().Descriptor().Fields().ByName(field.Name())).Message().Interface()
	if err := r.conn.Invoke(r.ctx, method, m.Get(field).Message().Interface(), resp); err != nil {
		refused := refusal.FromStatus(err)
		if refused.Reason == pb.Reason_REASON_PARKED {
			refused.Park = r.workflow("w").GetPark().GetReason()
		}
		reply.Response = &pb.Reply_Refusal{Refusal: refused.Proto()}
	}
	return reply
}

// callOf puts a request in the field of a Call that has its type.
func callOf(req proto.Message) *pb.Call {
	call := &pb.Call{}
	fields := call.ProtoReflect().Descriptor().Fields()
	for i := range fields.Len() {
		if field := fields.Get(i); field.Message() == req.ProtoReflect().Descriptor() {
			call.ProtoReflect().Set(field, protoreflect.ValueOfMessage(req.ProtoReflect()))
		}
	}
	return call
}

func TestTheStreamAnswersAboutCheckpointsAsTheUnaryCallsDo(t *testing.T) {
	story := func(r *rig, send carrier) (replies []*pb.Reply) {
		tell := func(want pb.Reason, requests ...proto.Message) {
			t.Helper()
			for _, req := range requests {
				reply := send(callOf(req))
				if reply.GetRefusal().GetReason() != want {
					t.Errorf("%T got %v, want %v", req, reply, want)
				}
				replies = append(replies, reply)
			}
		}
		const served = pb.Reason_REASON_UNSPECIFIED
		tell(pb.Reason_REASON_NOT_FOUND, loading("w"))
		tell(served, planning(&pb.PlannedCheckpoint{Name: "c"}), saving(jsonValue("1")), loading("w"))
		lease, dir := r.open("w"), r.snapshot("dir")
		rewind := &pb.RewindRequest{Lease: lease, Terms: &pb.RewindTerms{Checkpoint: "c", Note: "again"}}
		tell(pb.Reason_REASON_BUSY, saving(nil), planning())
		tell(pb.Reason_REASON_INVALID, marking(lease, "7"), loading(""), &pb.RewindRequest{Lease: lease}, restored(lease, 0, "dir"),
			&pb.DeclarePlanRequest{Lease: lease})
		tell(served, &pb.SaveCheckpointRequest{Lease: lease, StepId: "c", Peek: true}, marking(lease, "c", dir), rewind)
		tell(pb.Reason_REASON_REWOUND, marking(lease, "d"), rewind, restored(lease, 1, "dir"))
		lease = r.open("w")
		tell(pb.Reason_REASON_RESTORING, marking(lease, "d"), plain(lease, "s"))
		tell(served, marking(lease, "c"), savedForUndo(lease, 1, dir), restored(lease, 1, "dir"), writing(lease, "s", put("k", "1")),
			loading("w"))
		tell(pb.Reason_REASON_PARKED, &pb.RewindRequest{Lease: lease, Terms: rewind.GetTerms()})
		return replies
	}
	one, other := newRig(t), newRig(t)
	one.equal(story(one, one.attach().call), story(other, other.unary))
}

package rpc

import (
	"encoding/base64"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
	"github.com/stepkeep/stepkeep/sidecar/internal/engine"
)

// naming calls visit with a request for each field of it, at any depth, that names a
// workflow, a namespace or a lease. Only that field is set.
func naming(request proto.Message, value func(field protoreflect.Name) string, visit func(path string, request proto.Message)) {
	var walk func(path []protoreflect.FieldDescriptor, m protoreflect.MessageDescriptor)
	walk = func(path []protoreflect.FieldDescriptor, m protoreflect.MessageDescriptor) {
		for i := range m.Fields().Len() {
			field := m.Fields().Get(i)
			if name := string(field.Name()); field.Message() != nil && !field.IsList() && !slices.Contains(path, field) {
				walk(append(slices.Clip(path), field), field.Message())
			} else if strings.Contains(name, "workflow_id") || name == "fork_id" || name == "namespace" || name == "lease" {
				filled := proto.Clone(request)
				at := filled.ProtoReflect()
				for _, outer := range path {
					at = at.Mutable(outer).Message()
				}
				at.Set(field, protoreflect.ValueOfString(value(field.Name())))
				visit(string(field.FullName()), filled)
			}
		}
	}
	walk(nil, request.ProtoReflect().Descriptor())
}

func TestEveryFieldThatNamesSomethingIsHeldToThePrefix(t *testing.T) {
	f := start(t, nil)
	leases, c, tried := map[string]string{}, engine.Caller{Prefix: "a/"}, 0
	for _, id := range []string{"a/w", "a", "b/a/"} {
		leases[id] = f.as("agent").open(id)
	}
	for _, m := range f.methods() {
		for id, lease := range leases {
			value := func(field protoreflect.Name) string { return map[bool]string{true: lease, false: id}[field == "lease"] }
			naming(newRequest(m), value, func(path string, request proto.Message) {
				tried++
				// The rules let a workflow await only a child that it has started.
				if err := checkPrefix(c, request); (err == nil) != (id == "a/w") && path != "stepkeep.v1.AwaitChild.workflow_id" {
					t.Errorf("%s with %s for %q: %v", m.Name(), path, id, err)
				}
			})
		}
	}
	if tried == 0 {
		t.Error("no field was tried")
	}
}

func TestEveryRPCThatNamesSomethingOutsideThePrefixIsDenied(t *testing.T) {
	f := start(t, nil)
	u, lease := f.as("a/admin"), f.as("agent").open("b/w")
	text, terms, plan := jsonValue("1"), &pb.RewindTerms{Checkpoint: "1"}, &pb.Plan{Objective: "o"}
	// What makes a request well formed, apart from the strings that are filled in below.
	extras := []proto.Message{
		&pb.FinishStepRequest{Outcome: &pb.FinishStepRequest_Result{Result: text}}, &pb.ResolveStepRequest{Resolution: &pb.ResolveStepRequest_Done{Done: text}},
		&pb.ReadBlobRequest{Blob: &pb.BlobRef{Sha256: make([]byte, 32)}}, &pb.RewindRequest{Terms: terms}, &pb.RewindWorkflowRequest{Terms: terms},
		&pb.DeclarePlanRequest{Plan: plan}, &pb.AuditCheckpointRequest{Finding: &pb.Finding{Passed: true}}, &pb.GovernNamespaceRequest{Governed: proto.Bool(false)},
		&pb.RecordRestoreRequest{Restore: 1, Stage: &pb.RecordRestoreRequest_Restored{Restored: "e"}}, &pb.WriteMemoryRequest{Write: put("b/w")},
	}
	// Other tests have those of the API.
	namesNothing := strings.Fields(`Check List Watch ServerReflectionInfo GetCaller Attach AwaitWork ListWorkflows ListNamespaces GetApproval DecideApproval ImportWorkflow`)
	for _, m := range f.methods() {
		if slices.Contains(namesNothing, string(m.Name())) {
			continue
		}
		request, fields := newRequest(m), m.Input().Fields()
		for _, extra := range extras {
			if extra.ProtoReflect().Descriptor() == m.Input() {
				request = extra
			}
		}
		for _, name := range []protoreflect.Name{"workflow_id", "namespace", "lease", "fork_id", "step_id", "name", "signal", "unit", "checkpoint", "key"} {
			if field := fields.ByName(name); field != nil && name == "lease" {
				request.ProtoReflect().Set(field, protoreflect.ValueOfString(lease))
			} else if field != nil && (name != "workflow_id" || fields.ByName("lease") == nil) {
				request.ProtoReflect().Set(field, protoreflect.ValueOfString("b/w"))
			}
		}
		if err := u.send(m, request); reasonOf(err) != denied {
			t.Errorf("%s: %v", m.Name(), err)
		}
		if carried, err := u.sendAttached(request); carried && reasonOf(err) != denied {
			t.Errorf("%s on Attach: %v", m.Name(), err)
		}
	}
	f.refused(errOf(u.BeginStep(f.ctx, &pb.BeginStepRequest{Lease: u.open("a/w"), StepId: "s", Wait: &pb.BeginStepRequest_AwaitChild{AwaitChild: &pb.AwaitChild{WorkflowId: "b/w"}}})),
		pb.Reason_REASON_INVALID, "has no child")
}

func TestListsOffersFindingsAndPageTokensShowNothingOutsideThePrefix(t *testing.T) {
	f := start(t, nil)
	u, all, approvals := f.as("a/admin"), f.as("admin"), map[string]string{}
	for _, name := range []string{"0/hidden", "a/1", "a/2", "b/hidden"} {
		_, approvals[name] = all.ask(name)
		must(all, all.WriteMemory, &pb.WriteMemoryRequest{Write: put(name)})
		must(all, all.StartWorkflow, &pb.StartWorkflowRequest{WorkflowId: name + "+", Name: "job"})
	}
	pages := func(from string, page func(token string) ([]string, string)) (listed []string) {
		for token := base64.RawURLEncoding.EncodeToString([]byte(from)); ; {
			var names []string
			names, token = page(token)
			if text, _ := base64.RawURLEncoding.DecodeString(token); strings.Contains(string(text), "hidden") {
				t.Errorf("a page token is %q", text)
			}
			listed = append(listed, names...)
			if token == "" {
				return listed
			}
		}
	}
	for _, from := range []string{"", "\x00"} { // the second is a token that no page gave
		f.equal(pages(from, func(token string) ([]string, string) {
			page := must(u, u.ListWorkflows, &pb.ListWorkflowsRequest{PageSize: 1, PageToken: token})
			return each(page.GetWorkflows(), (*pb.Workflow).GetWorkflowId), page.GetNextPageToken()
		}), "a/1", "a/1+", "a/2", "a/2+")
		f.equal(pages(from, func(token string) ([]string, string) {
			page := must(u, u.ListApprovals, &pb.ListApprovalsRequest{PageSize: 1, PageToken: token})
			return each(page.GetApprovals(), (*pb.Approval).GetWorkflowId), page.GetNextPageToken()
		}), "a/1", "a/2")
		f.equal(pages(from, func(token string) ([]string, string) {
			page := must(u, u.ListNamespaces, &pb.ListNamespacesRequest{PageSize: 1, PageToken: token})
			return each(page.GetNamespaces(), (*pb.Namespace).GetName), page.GetNextPageToken()
		}), "a/1", "a/2")
	}
	offers := must(u, u.AwaitWork, &pb.AwaitWorkRequest{Registrations: []*pb.Registration{{Name: "job"}}, Limit: 10}).GetOffers()
	f.equal(each(offers, (*pb.Offer).GetWorkflowId), "a/1+", "a/2+")
	findings, err := drain(must(u, u.Verify, &pb.VerifyRequest{}))
	f.ok(err)
	f.equal(each(findings, func(v *pb.VerifyResponse) string { return v.GetWorkflowId() + ":" + v.GetNamespace() }), ":a/1", ":a/2", "a/1+:", "a/1:", "a/2+:", "a/2:")

	f.refused(errOf(u.GetApproval(f.ctx, &pb.GetApprovalRequest{ApprovalId: approvals["b/hidden"]})), pb.Reason_REASON_NOT_FOUND, "")
	f.refused(errOf(u.DecideApproval(f.ctx, approving(approvals["b/hidden"]))), pb.Reason_REASON_NOT_FOUND, "")
	must(u, u.DecideApproval, approving(approvals["a/1"]))

	// Nor does a workflow inside it lend a way to a namespace outside.
	must(all, all.GovernNamespace, &pb.GovernNamespaceRequest{Namespace: "b/rules", Governed: proto.Bool(true)})
	must(all, all.BeginStep, &pb.BeginStepRequest{Lease: all.open("a/3"), StepId: "w", Wait: &pb.BeginStepRequest_WriteMemory{WriteMemory: put("b/rules")}})
	staged := must(u, u.GetStep, &pb.GetStepRequest{WorkflowId: "a/3", StepId: "w"}).GetStep().GetApprovalId()
	f.refused(errOf(u.DecideApproval(f.ctx, approving(staged))), denied, "b/rules")
	must(all, all.DecideApproval, approving(staged))
}

func TestAnImportStaysInsideThePrefix(t *testing.T) {
	from, to := start(t, nil).as("admin"), start(t, nil).as("a/admin")
	for id, child := range map[string]string{"a/plain": "a/child", "a/parent": "b/child", "b/parent": "a/orphan"} {
		step := &pb.BeginStepRequest{Lease: from.open(id), StepId: "s", Wait: &pb.BeginStepRequest_StartChild{StartChild: &pb.StartChild{Name: "n", WorkflowId: child}}}
		poll.Until(from, "the child has started", func() bool { return must(from, from.BeginStep, step).GetRecorded() != nil })
	}
	must(from, from.GovernNamespace, &pb.GovernNamespaceRequest{Namespace: "b/rules", Governed: proto.Bool(true)})
	must(from, from.BeginStep, &pb.BeginStepRequest{Lease: from.open("a/writer"), StepId: "w", Wait: &pb.BeginStepRequest_WriteMemory{WriteMemory: put("b/rules")}})
	move := func(id, namespace string) error {
		batches, err := drain(must(from, from.ExportWorkflow, &pb.ExportWorkflowRequest{WorkflowId: id}))
		from.ok(err)
		stream, err := to.ImportWorkflow(to.ctx)
		to.ok(err)
		for _, batch := range batches {
			for _, record := range batch.GetRecords() {
				if begin := record.GetBegin(); begin != nil {
					begin.Namespace = namespace
				}
			}
			_ = stream.Send(&pb.ImportWorkflowRequest{Records: batch.GetRecords()}) // a refusal comes at the end
		}
		return errOf(stream.CloseAndRecv())
	}
	to.refused(move("b/parent", ""), denied, "b/parent")
	to.refused(move("a/parent", ""), denied, "b/child")
	to.refused(move("a/orphan", ""), denied, "b/parent")
	to.refused(move("a/plain", "b/rules"), pb.Reason_REASON_INVALID, "not the export of one workflow")
	to.refused(move("a/writer", ""), denied, "b/rules")
	to.ok(move("a/plain", ""))
	to.equal(each(must(to, to.ListWorkflows, &pb.ListWorkflowsRequest{}).GetWorkflows(), (*pb.Workflow).GetWorkflowId), "a/plain")
}

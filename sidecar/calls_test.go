package sidecar_test

import (
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// Short forms of the calls that most tests make.

const (
	stateRunning   = pb.WorkflowState_WORKFLOW_STATE_RUNNING
	statePending   = pb.WorkflowState_WORKFLOW_STATE_PENDING
	stateParked    = pb.WorkflowState_WORKFLOW_STATE_PARKED
	stateCompleted = pb.WorkflowState_WORKFLOW_STATE_COMPLETED
	stateCanceled  = pb.WorkflowState_WORKFLOW_STATE_CANCELED
)

func jsonValue(s string) *pb.Value { return &pb.Value{Kind: &pb.Value_Json{Json: s}} }
func dataValue(b []byte) *pb.Value { return &pb.Value{Kind: &pb.Value_Data{Data: b}} }

func blobValue(b *pb.BlobRef) *pb.Value { return &pb.Value{Kind: &pb.Value_Blob{Blob: b}} }

func opening(id string) *pb.OpenWorkflowRequest { return &pb.OpenWorkflowRequest{WorkflowId: id} }

func plain(lease, step string) *pb.BeginStepRequest {
	return &pb.BeginStepRequest{Lease: lease, StepId: step}
}

func guarded(lease, step string) *pb.BeginStepRequest {
	return &pb.BeginStepRequest{Lease: lease, StepId: step, Guarded: true}
}

func success(lease, step string, v *pb.Value) *pb.FinishStepRequest {
	return &pb.FinishStepRequest{Lease: lease, StepId: step, Outcome: &pb.FinishStepRequest_Result{Result: v}}
}

func failure(lease, step string, e *pb.Error) *pb.FinishStepRequest {
	return &pb.FinishStepRequest{Lease: lease, StepId: step, Outcome: &pb.FinishStepRequest_Error{Error: e}}
}

func completion(lease string, v *pb.Value) *pb.CloseWorkflowRequest {
	return &pb.CloseWorkflowRequest{Lease: lease, Outcome: &pb.CloseWorkflowRequest_Result{Result: v}}
}

func (r *rig) open(id string) (lease string) {
	r.Helper()
	return must(r, r.agent.OpenWorkflow, opening(id)).GetLease()
}

// begin begins a step that should run.
func (r *rig) begin(req *pb.BeginStepRequest) *pb.Attempt {
	r.Helper()
	resp := must(r, r.agent.BeginStep, req)
	if resp.GetExecute() == nil {
		r.Fatalf("step %q is not to run: %v", req.GetStepId(), resp)
	}
	return resp.GetExecute()
}

func (r *rig) record(lease, step string, v *pb.Value) {
	r.Helper()
	r.begin(plain(lease, step))
	must(r, r.agent.FinishStep, success(lease, step, v))
}

func (r *rig) replay(req *pb.BeginStepRequest) *pb.Value {
	r.Helper()
	return must(r, r.agent.BeginStep, req).GetRecorded().GetResult()
}

func (r *rig) release(lease string) {
	r.Helper()
	must(r, r.agent.CloseWorkflow, &pb.CloseWorkflowRequest{Lease: lease})
}

func (r *rig) complete(lease string) {
	r.Helper()
	must(r, r.agent.CloseWorkflow, completion(lease, jsonValue(`"done"`)))
}

func (r *rig) renew(lease string) error {
	return try(r, r.agent.RenewLease, &pb.RenewLeaseRequest{Lease: lease})
}

func (r *rig) workflow(id string) *pb.Workflow {
	r.Helper()
	return must(r, r.operator.GetWorkflow, &pb.GetWorkflowRequest{WorkflowId: id}).GetWorkflow()
}

func (r *rig) step(id, step string) *pb.GetStepResponse {
	r.Helper()
	return must(r, r.operator.GetStep, &pb.GetStepRequest{WorkflowId: id, StepId: step})
}

func (r *rig) cancel(id string) {
	r.Helper()
	must(r, r.operator.CancelWorkflow, &pb.CancelWorkflowRequest{WorkflowId: id})
}

func (r *rig) delete(id string) {
	r.Helper()
	must(r, r.operator.DeleteWorkflow, &pb.DeleteWorkflowRequest{WorkflowId: id})
}

// list returns the IDs on every page of a list.
func (r *rig) list(req *pb.ListWorkflowsRequest) (ids []string) {
	r.Helper()
	for {
		page := must(r, r.operator.ListWorkflows, req)
		if most := int(req.GetPageSize()); most > 0 && len(page.GetWorkflows()) > most {
			r.Errorf("a page of %d has %d workflows", most, len(page.GetWorkflows()))
		}
		for _, w := range page.GetWorkflows() {
			ids = append(ids, w.GetWorkflowId())
		}
		req.PageToken = page.GetNextPageToken()
		if req.GetPageToken() == "" {
			return ids
		}
	}
}

// damage returns the findings of Verify that report damage.
func (r *rig) damage() map[string]*pb.VerifyResponse {
	r.Helper()
	findings, err := drain(must(r, r.operator.Verify, &pb.VerifyRequest{}))
	r.ok(err)
	bad := map[string]*pb.VerifyResponse{}
	for _, finding := range findings {
		if finding.GetDamage() != "" {
			bad[finding.GetWorkflowId()] = finding
		}
	}
	return bad
}

func (r *rig) wantWhole() {
	r.Helper()
	if bad := r.damage(); len(bad) > 0 {
		r.Fatalf("Verify found %v", bad)
	}
}

package rpc

import (
	"cmp"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
)

func validateListWorkflows(req *pb.ListWorkflowsRequest) error {
	return cmp.Or(
		enum("state", req.GetState(), pb.WorkflowState_name),
		limit.Text("name", req.GetName(), limit.Name),
		limit.LabelSet(req.GetLabels()),
		limit.Text("id_contains", req.GetIdContains(), limit.WorkflowID),
	)
}

func validateListSteps(req *pb.ListStepsRequest) error {
	return cmp.Or(workflowID(req), enum("state", req.GetState(), pb.StepState_name))
}

func validateGetStep(req *pb.GetStepRequest) error {
	return cmp.Or(workflowID(req), stepID(req))
}

func validateResolveStep(req *pb.ResolveStepRequest) error {
	return cmp.Or(resolution(req), workflowID(req), stepID(req), requestID(req), note("note", req.GetNote()))
}

func validateResumeWorkflow(req *pb.ResumeWorkflowRequest) error {
	if req.GetKeepFailures() && len(req.GetStepIds()) > 0 {
		return invalid("keep_failures re-arms no step, so it cannot go with step_ids")
	}
	return cmp.Or(workflowID(req), requestID(req), stepIDs(req.GetStepIds()))
}

func validateCancelWorkflow(req *pb.CancelWorkflowRequest) error {
	return cmp.Or(workflowID(req), note("reason", req.GetReason()))
}

func validateSetBudget(req *pb.SetBudgetRequest) error {
	return cmp.Or(workflowID(req), limit.Amount(req.GetUnit(), req.GetLimit()))
}

func validateGetApproval(req *pb.GetApprovalRequest) error {
	return limit.ID("approval_id", req.GetApprovalId(), limit.Name)
}

func validateDecideApproval(req *pb.DecideApprovalRequest) error {
	return decision(req)
}

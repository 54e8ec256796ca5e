package engine

import (
	"context"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// ResolveStep settles a step on an operator's word.
func (e *Engine) ResolveStep(ctx context.Context, c Caller, req *pb.ResolveStepRequest) (*pb.ResolveStepResponse, error) {
	return decide(ctx, e, c, req.GetWorkflowId(), func(tx *workflow.Tx) (*pb.ResolveStepResponse, error) {
		return tx.ResolveStep(req)
	})
}

// ResumeWorkflow reopens a parked or failed workflow.
func (e *Engine) ResumeWorkflow(ctx context.Context, c Caller, req *pb.ResumeWorkflowRequest) (*pb.ResumeWorkflowResponse, error) {
	return decide(ctx, e, c, req.GetWorkflowId(), func(tx *workflow.Tx) (*pb.ResumeWorkflowResponse, error) {
		return tx.ResumeWorkflow(req)
	})
}

// PauseWorkflow parks a workflow at its next step.
func (e *Engine) PauseWorkflow(ctx context.Context, c Caller, req *pb.PauseWorkflowRequest) (*pb.PauseWorkflowResponse, error) {
	return decide(ctx, e, c, req.GetWorkflowId(), func(tx *workflow.Tx) (*pb.PauseWorkflowResponse, error) {
		return tx.PauseWorkflow(req)
	})
}

// CancelWorkflow ends a workflow for good.
func (e *Engine) CancelWorkflow(ctx context.Context, c Caller, req *pb.CancelWorkflowRequest) (*pb.CancelWorkflowResponse, error) {
	return decide(ctx, e, c, req.GetWorkflowId(), func(tx *workflow.Tx) (*pb.CancelWorkflowResponse, error) {
		return tx.CancelWorkflow(req)
	})
}

// DeleteWorkflow removes an ended workflow.
func (e *Engine) DeleteWorkflow(ctx context.Context, c Caller, req *pb.DeleteWorkflowRequest) (*pb.DeleteWorkflowResponse, error) {
	return decide(ctx, e, c, req.GetWorkflowId(), func(tx *workflow.Tx) (*pb.DeleteWorkflowResponse, error) {
		return tx.DeleteWorkflow(req)
	})
}

// SetBudget sets a limit on a workflow's spending.
func (e *Engine) SetBudget(ctx context.Context, c Caller, req *pb.SetBudgetRequest) (*pb.SetBudgetResponse, error) {
	return decide(ctx, e, c, req.GetWorkflowId(), func(tx *workflow.Tx) (*pb.SetBudgetResponse, error) {
		return tx.SetBudget(req)
	})
}

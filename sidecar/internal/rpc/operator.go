package rpc

import (
	"context"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

type operatorService struct {
	pb.UnimplementedOperatorServiceServer
	*Server
}

func (s operatorService) ListWorkflows(ctx context.Context, req *pb.ListWorkflowsRequest) (*pb.ListWorkflowsResponse, error) {
	return unary(ctx, req, s.engine.ListWorkflows)
}

func (s operatorService) GetWorkflow(ctx context.Context, req *pb.GetWorkflowRequest) (*pb.GetWorkflowResponse, error) {
	return unary(ctx, req, s.engine.GetWorkflow)
}

func (s operatorService) ListSteps(ctx context.Context, req *pb.ListStepsRequest) (*pb.ListStepsResponse, error) {
	return unary(ctx, req, s.engine.ListSteps)
}

func (s operatorService) GetStep(ctx context.Context, req *pb.GetStepRequest) (*pb.GetStepResponse, error) {
	return unary(ctx, req, s.engine.GetStep)
}

func (s operatorService) ListEvents(ctx context.Context, req *pb.ListEventsRequest) (*pb.ListEventsResponse, error) {
	return unary(ctx, req, s.engine.ListEvents)
}

func (s operatorService) ResolveStep(ctx context.Context, req *pb.ResolveStepRequest) (*pb.ResolveStepResponse, error) {
	return unary(ctx, req, s.engine.ResolveStep)
}

func (s operatorService) ResumeWorkflow(ctx context.Context, req *pb.ResumeWorkflowRequest) (*pb.ResumeWorkflowResponse, error) {
	return unary(ctx, req, s.engine.ResumeWorkflow)
}

func (s operatorService) PauseWorkflow(ctx context.Context, req *pb.PauseWorkflowRequest) (*pb.PauseWorkflowResponse, error) {
	return unary(ctx, req, s.engine.PauseWorkflow)
}

func (s operatorService) CancelWorkflow(ctx context.Context, req *pb.CancelWorkflowRequest) (*pb.CancelWorkflowResponse, error) {
	return unary(ctx, req, s.engine.CancelWorkflow)
}

func (s operatorService) DeleteWorkflow(ctx context.Context, req *pb.DeleteWorkflowRequest) (*pb.DeleteWorkflowResponse, error) {
	return unary(ctx, req, s.engine.DeleteWorkflow)
}

func (s operatorService) WatchWorkflow(req *pb.WatchWorkflowRequest, stream pb.OperatorService_WatchWorkflowServer) error {
	return s.stream(stream.Context(), req, func(ctx context.Context) error { return s.engine.WatchWorkflow(ctx, req, stream.Send) })
}

func (s operatorService) Verify(req *pb.VerifyRequest, stream pb.OperatorService_VerifyServer) error {
	return s.stream(stream.Context(), req, func(ctx context.Context) error {
		return s.engine.Verify(ctx, principalOf(ctx).caller(), req, stream.Send)
	})
}

func (s operatorService) ListApprovals(ctx context.Context, req *pb.ListApprovalsRequest) (*pb.ListApprovalsResponse, error) {
	return unary(ctx, req, s.engine.ListApprovals)
}

func (s operatorService) GetApproval(ctx context.Context, req *pb.GetApprovalRequest) (*pb.GetApprovalResponse, error) {
	return unary(ctx, req, s.engine.GetApproval)
}

func (s operatorService) DecideApproval(ctx context.Context, req *pb.DecideApprovalRequest) (*pb.DecideApprovalResponse, error) {
	return unary(ctx, req, s.engine.DecideApproval)
}

func (s operatorService) SetBudget(ctx context.Context, req *pb.SetBudgetRequest) (*pb.SetBudgetResponse, error) {
	return unary(ctx, req, s.engine.SetBudget)
}

func (s operatorService) GetLedger(ctx context.Context, req *pb.GetLedgerRequest) (*pb.GetLedgerResponse, error) {
	return unary(ctx, req, s.engine.GetLedger)
}

func (s operatorService) ListCheckpoints(ctx context.Context, req *pb.ListCheckpointsRequest) (*pb.ListCheckpointsResponse, error) {
	return unary(ctx, req, s.engine.ListCheckpoints)
}

func (s operatorService) AuditCheckpoint(ctx context.Context, req *pb.AuditCheckpointRequest) (*pb.AuditCheckpointResponse, error) {
	return unary(ctx, req, s.engine.AuditCheckpoint)
}

func (s operatorService) RewindWorkflow(ctx context.Context, req *pb.RewindWorkflowRequest) (*pb.RewindWorkflowResponse, error) {
	return unary(ctx, req, s.engine.RewindWorkflow)
}

func (s operatorService) ForkWorkflow(ctx context.Context, req *pb.ForkWorkflowRequest) (*pb.ForkWorkflowResponse, error) {
	return unary(ctx, req, s.engine.ForkWorkflow)
}

func (s operatorService) GetRestore(ctx context.Context, req *pb.GetRestoreRequest) (*pb.GetRestoreResponse, error) {
	return unary(ctx, req, s.engine.GetRestore)
}

func (s operatorService) UndoRestore(ctx context.Context, req *pb.UndoRestoreRequest) (*pb.UndoRestoreResponse, error) {
	return unary(ctx, req, s.engine.UndoRestore)
}

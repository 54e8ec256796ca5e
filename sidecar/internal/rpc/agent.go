package rpc

import (
	"context"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

type agentService struct {
	pb.UnimplementedAgentServiceServer
	*Server
}

func (s agentService) OpenWorkflow(ctx context.Context, req *pb.OpenWorkflowRequest) (*pb.OpenWorkflowResponse, error) {
	return unary(ctx, req, s.engine.OpenWorkflow)
}

func (s agentService) BeginStep(ctx context.Context, req *pb.BeginStepRequest) (*pb.BeginStepResponse, error) {
	return unary(ctx, req, s.engine.BeginStep)
}

func (s agentService) FinishStep(ctx context.Context, req *pb.FinishStepRequest) (*pb.FinishStepResponse, error) {
	return unary(ctx, req, s.engine.FinishStep)
}

func (s agentService) CloseWorkflow(ctx context.Context, req *pb.CloseWorkflowRequest) (*pb.CloseWorkflowResponse, error) {
	return unary(ctx, req, s.engine.CloseWorkflow)
}

func (s agentService) RenewLease(ctx context.Context, req *pb.RenewLeaseRequest) (*pb.RenewLeaseResponse, error) {
	return unary(ctx, req, s.engine.RenewLease)
}

func (s agentService) ReportProgress(ctx context.Context, req *pb.ReportProgressRequest) (*pb.ReportProgressResponse, error) {
	return unary(ctx, req, s.engine.ReportProgress)
}

func (s agentService) ReadOutcomes(ctx context.Context, req *pb.ReadOutcomesRequest) (*pb.ReadOutcomesResponse, error) {
	return unary(ctx, req, s.engine.ReadOutcomes)
}

func (s agentService) AwaitStep(ctx context.Context, req *pb.AwaitStepRequest) (*pb.AwaitStepResponse, error) {
	return await(ctx, s.Server, req, s.engine.AwaitStep)
}

func (s agentService) AwaitWorkflow(ctx context.Context, req *pb.AwaitWorkflowRequest) (*pb.AwaitWorkflowResponse, error) {
	return await(ctx, s.Server, req, s.engine.AwaitWorkflow)
}

func (s agentService) StartWorkflow(ctx context.Context, req *pb.StartWorkflowRequest) (*pb.StartWorkflowResponse, error) {
	return unary(ctx, req, s.engine.StartWorkflow)
}

func (s agentService) SignalWorkflow(ctx context.Context, req *pb.SignalWorkflowRequest) (*pb.SignalWorkflowResponse, error) {
	return unary(ctx, req, s.engine.SignalWorkflow)
}

func (s agentService) RecordSpend(ctx context.Context, req *pb.RecordSpendRequest) (*pb.RecordSpendResponse, error) {
	return unary(ctx, req, s.engine.RecordSpend)
}

func (s agentService) AwaitWork(ctx context.Context, req *pb.AwaitWorkRequest) (*pb.AwaitWorkResponse, error) {
	return await(ctx, s.Server, req, s.engine.AwaitWork)
}

func (s agentService) SaveCheckpoint(ctx context.Context, req *pb.SaveCheckpointRequest) (*pb.SaveCheckpointResponse, error) {
	return unary(ctx, req, s.engine.SaveCheckpoint)
}

func (s agentService) LoadCheckpoint(ctx context.Context, req *pb.LoadCheckpointRequest) (*pb.LoadCheckpointResponse, error) {
	return unary(ctx, req, s.engine.LoadCheckpoint)
}

func (s agentService) DeclarePlan(ctx context.Context, req *pb.DeclarePlanRequest) (*pb.DeclarePlanResponse, error) {
	return unary(ctx, req, s.engine.DeclarePlan)
}

func (s agentService) Rewind(ctx context.Context, req *pb.RewindRequest) (*pb.RewindResponse, error) {
	return unary(ctx, req, s.engine.Rewind)
}

func (s agentService) RecordRestore(ctx context.Context, req *pb.RecordRestoreRequest) (*pb.RecordRestoreResponse, error) {
	return unary(ctx, req, s.engine.RecordRestore)
}

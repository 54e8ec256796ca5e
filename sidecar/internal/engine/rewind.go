package engine

import (
	"context"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/logs"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// Rewind takes a workflow back for its own agent.
func (e *Engine) Rewind(ctx context.Context, c Caller, req *pb.RewindRequest) (*pb.RewindResponse, error) {
	return leased(ctx, e, c, req.GetLease(), func(tx *workflow.Tx, lease workflow.Lease) (*pb.RewindResponse, error) {
		return tx.Rewind(lease, req)
	})
}

// RewindWorkflow takes a workflow back on an operator's word.
func (e *Engine) RewindWorkflow(ctx context.Context, c Caller, req *pb.RewindWorkflowRequest) (*pb.RewindWorkflowResponse, error) {
	return decide(ctx, e, c, req.GetWorkflowId(), func(tx *workflow.Tx) (*pb.RewindWorkflowResponse, error) {
		return tx.RewindWorkflow(req)
	})
}

// RecordRestore notes how far a restore is.
func (e *Engine) RecordRestore(ctx context.Context, c Caller, req *pb.RecordRestoreRequest) (*pb.RecordRestoreResponse, error) {
	if id := req.GetWorkflowId(); id != "" {
		return decide(ctx, e, c, id, func(tx *workflow.Tx) (*pb.RecordRestoreResponse, error) {
			return tx.RecordRestore(nil, req)
		})
	}
	return leased(ctx, e, c, req.GetLease(), func(tx *workflow.Tx, lease workflow.Lease) (*pb.RecordRestoreResponse, error) {
		return tx.RecordRestore(&lease, req)
	})
}

// GetRestore returns a restore.
func (e *Engine) GetRestore(ctx context.Context, _ Caller, req *pb.GetRestoreRequest) (*pb.GetRestoreResponse, error) {
	return inspect(ctx, e, req.GetWorkflowId(), func(tx *workflow.Tx, _ *logs.Source) (*pb.GetRestoreResponse, error) {
		return tx.GetRestore(req.GetRestore())
	})
}

// UndoRestore opens a restore of what an earlier one saved.
func (e *Engine) UndoRestore(ctx context.Context, c Caller, req *pb.UndoRestoreRequest) (*pb.UndoRestoreResponse, error) {
	return decide(ctx, e, c, req.GetWorkflowId(), func(tx *workflow.Tx) (*pb.UndoRestoreResponse, error) {
		return tx.UndoRestore(req)
	})
}

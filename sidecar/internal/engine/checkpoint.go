package engine

import (
	"context"
	"strconv"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/logs"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// SaveCheckpoint saves a checkpoint, as a step or for an agent with no lease.
func (e *Engine) SaveCheckpoint(ctx context.Context, c Caller, req *pb.SaveCheckpointRequest) (*pb.SaveCheckpointResponse, error) {
	unstage, err := e.stage(ctx, req, req.GetState())
	if err != nil {
		return nil, err
	}
	defer unstage()
	if id := req.GetWorkflowId(); id != "" {
		incarnation := e.randomBytes()
		return decide(ctx, e, c, id, func(tx *workflow.Tx) (*pb.SaveCheckpointResponse, error) {
			return tx.SaveState(req, incarnation)
		})
	}
	return leased(ctx, e, c, req.GetLease(), func(tx *workflow.Tx, lease workflow.Lease) (*pb.SaveCheckpointResponse, error) {
		return tx.SaveCheckpoint(lease, req)
	})
}

// LoadCheckpoint returns a state to go on from.
func (e *Engine) LoadCheckpoint(ctx context.Context, c Caller, req *pb.LoadCheckpointRequest) (*pb.LoadCheckpointResponse, error) {
	return view(ctx, e, req.GetWorkflowId(), func(tx *workflow.Tx, src *logs.Source) (*pb.LoadCheckpointResponse, error) {
		src.Inline = c.inline()
		if req.GetStateAsBlob() {
			src.Inline = 0
		}
		return tx.LoadCheckpoint(req)
	})
}

// DeclarePlan declares a plan, or adds to it.
func (e *Engine) DeclarePlan(ctx context.Context, c Caller, req *pb.DeclarePlanRequest) (*pb.DeclarePlanResponse, error) {
	if id := req.GetWorkflowId(); id != "" {
		incarnation := e.randomBytes()
		return decide(ctx, e, c, id, func(tx *workflow.Tx) (*pb.DeclarePlanResponse, error) {
			return tx.DeclarePlanUnowned(req.GetPlan(), incarnation)
		})
	}
	return leased(ctx, e, c, req.GetLease(), func(tx *workflow.Tx, lease workflow.Lease) (*pb.DeclarePlanResponse, error) {
		return tx.DeclarePlan(lease, req)
	})
}

// AuditCheckpoint verifies or rejects a checkpoint.
func (e *Engine) AuditCheckpoint(ctx context.Context, c Caller, req *pb.AuditCheckpointRequest) (*pb.AuditCheckpointResponse, error) {
	if c.Named {
		req.AuditedBy = c.Actor
	}
	return decide(ctx, e, c, req.GetWorkflowId(), func(tx *workflow.Tx) (*pb.AuditCheckpointResponse, error) {
		return tx.AuditCheckpoint(req)
	})
}

// ListCheckpoints returns a page of checkpoints.
func (e *Engine) ListCheckpoints(ctx context.Context, _ Caller, req *pb.ListCheckpointsRequest) (*pb.ListCheckpointsResponse, error) {
	from, err := strconv.ParseUint("0"+req.GetPageToken(), 10, 32)
	if err != nil {
		return nil, badToken()
	}
	return view(ctx, e, req.GetWorkflowId(), func(tx *workflow.Tx, _ *logs.Source) (*pb.ListCheckpointsResponse, error) {
		resp, p, scanned := &pb.ListCheckpointsResponse{}, newPage(req.GetPageSize()), 0
		for n, listed := range tx.Checkpoints(req, uint32(from)) {
			scanned++
			if listed != nil && p.full() || scanned > maxPageScan {
				resp.NextPageToken = strconv.FormatUint(uint64(n), 10)
				break
			}
			if listed != nil {
				resp.Checkpoints = append(resp.Checkpoints, listed)
				p.add(listed)
			}
		}
		return resp, tx.Exists()
	})
}

// GetLedger says where a workflow stands.
func (e *Engine) GetLedger(ctx context.Context, _ Caller, req *pb.GetLedgerRequest) (*pb.GetLedgerResponse, error) {
	return inspect(ctx, e, req.GetWorkflowId(), func(tx *workflow.Tx, _ *logs.Source) (*pb.GetLedgerResponse, error) {
		ledger := tx.Ledger()
		e.dispatcher.NoteWorkers(ledger.GetWorkflow())
		return ledger, nil
	})
}

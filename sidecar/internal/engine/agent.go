package engine

import (
	"context"
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/logs"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// OpenWorkflow creates a workflow if there is none, and takes its lease.
func (e *Engine) OpenWorkflow(ctx context.Context, c Caller, req *pb.OpenWorkflowRequest) (*pb.OpenWorkflowResponse, error) {
	opening := workflow.Opening{Local: c.Session.processOf(req.GetOwner()).Direct, Incarnation: e.randomBytes(), Salt: e.randomBytes()}
	var resp *pb.OpenWorkflowResponse
	err := transact(ctx, e, c, req.GetWorkflowId(), func(t *transaction, tx *workflow.Tx) (err error) {
		resp, err = tx.OpenWorkflow(req, opening)
		if resp.GetLease() != "" {
			t.lease, err = workflow.ParseLease(resp.GetLease())
		}
		return err
	})
	if err == nil || hasReason(err, pb.Reason_REASON_BUSY) {
		e.dispatcher.Withdraw(req.GetWorkflowId())
	}
	if err != nil {
		return nil, err
	}
	return resp, nil
}

// BeginStep says whether to run a step's body.
func (e *Engine) BeginStep(ctx context.Context, c Caller, req *pb.BeginStepRequest) (*pb.BeginStepResponse, error) {
	rule := func(tx *workflow.Tx, lease workflow.Lease) (*pb.BeginStepResponse, error) {
		return tx.BeginStep(lease, req)
	}
	if req.GetWriteMemory() != nil { // It joins a namespace.
		return leased(ctx, e, c, req.GetLease(), rule)
	}
	return grouped(ctx, e, c, req, rule)
}

// FinishStep records how an attempt ended.
func (e *Engine) FinishStep(ctx context.Context, c Caller, req *pb.FinishStepRequest) (*pb.FinishStepResponse, error) {
	unstage, err := e.stage(ctx, req, req.GetResult())
	if err != nil {
		return nil, err
	}
	defer unstage()
	return grouped(ctx, e, c, req, func(tx *workflow.Tx, lease workflow.Lease) (*pb.FinishStepResponse, error) {
		return tx.FinishStep(lease, req)
	})
}

// CloseWorkflow ends an execution.
func (e *Engine) CloseWorkflow(ctx context.Context, c Caller, req *pb.CloseWorkflowRequest) (*pb.CloseWorkflowResponse, error) {
	unstage, err := e.stage(ctx, req, req.GetResult())
	if err != nil {
		return nil, err
	}
	defer unstage()
	e.forgetBases(req)
	return leased(ctx, e, c, req.GetLease(), func(tx *workflow.Tx, lease workflow.Lease) (*pb.CloseWorkflowResponse, error) {
		return tx.CloseWorkflow(lease, req)
	})
}

// RenewLease keeps a lease.
func (e *Engine) RenewLease(ctx context.Context, c Caller, req *pb.RenewLeaseRequest) (*pb.RenewLeaseResponse, error) {
	return leased(ctx, e, c, req.GetLease(), (*workflow.Tx).RenewLease)
}

// ReportProgress records progress.
func (e *Engine) ReportProgress(ctx context.Context, c Caller, req *pb.ReportProgressRequest) (*pb.ReportProgressResponse, error) {
	return leased(ctx, e, c, req.GetLease(), func(tx *workflow.Tx, lease workflow.Lease) (*pb.ReportProgressResponse, error) {
		return tx.ReportProgress(lease, req)
	})
}

// SignalWorkflow sends a signal.
func (e *Engine) SignalWorkflow(ctx context.Context, c Caller, req *pb.SignalWorkflowRequest) (*pb.SignalWorkflowResponse, error) {
	return decide(ctx, e, c, req.GetWorkflowId(), func(tx *workflow.Tx) (*pb.SignalWorkflowResponse, error) {
		return tx.SignalWorkflow(req)
	})
}

// RecordSpend adds to what a workflow has spent.
func (e *Engine) RecordSpend(ctx context.Context, c Caller, req *pb.RecordSpendRequest) (*pb.RecordSpendResponse, error) {
	rule := func(tx *workflow.Tx, lease workflow.Lease) (*pb.RecordSpendResponse, error) {
		return tx.RecordSpend(lease, req)
	}
	if req.GetRequestId() == "" { // It would count twice if a group's append were in doubt and it ran again.
		return leased(ctx, e, c, req.GetLease(), rule)
	}
	return grouped(ctx, e, c, req, rule)
}

// AwaitWorkflow blocks while another execution owns a workflow, or until it ends.
func (e *Engine) AwaitWorkflow(ctx context.Context, c Caller, req *pb.AwaitWorkflowRequest) (*pb.AwaitWorkflowResponse, error) {
	resp := &pb.AwaitWorkflowResponse{}
	check := func(tx *workflow.Tx) (busy bool, err error) {
		if req.GetUntilEnded() {
			resp, err = tx.AwaitEnd()
			return resp == nil, err
		}
		resp.State = tx.Status()
		return tx.Busy(), tx.Exists()
	}
	err := e.await(ctx, req.GetWorkflowId(), func() (bool, time.Time, error) {
		// Locking the workflow would conflict with its owner on another sidecar, and a read of its
		// record is enough here.
		if e.shared != nil {
			busy, _ := logs.View(ctx, e.store, e.store, req.GetWorkflowId(),
				func(tx *workflow.Tx, _ *logs.Source) (bool, error) { return check(tx) })
			if busy {
				return true, time.Time{}, nil
			}
		}
		busy, err := decide(ctx, e, c, req.GetWorkflowId(), check)
		return busy, time.Time{}, err
	})
	if err != nil {
		return nil, err
	}
	return resp, nil
}

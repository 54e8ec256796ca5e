package engine

import (
	"context"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/dispatch"
	"github.com/stepkeep/stepkeep/sidecar/internal/logs"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// StartWorkflow creates a workflow for a worker to run.
func (e *Engine) StartWorkflow(ctx context.Context, c Caller, req *pb.StartWorkflowRequest) (*pb.StartWorkflowResponse, error) {
	incarnation := e.randomBytes()
	resp, err := decide(ctx, e, c, req.GetWorkflowId(), func(tx *workflow.Tx) (*pb.StartWorkflowResponse, error) {
		return tx.StartWorkflow(req, incarnation)
	})
	e.dispatcher.NoteWorkers(resp.GetWorkflow())
	return resp, err
}

// AwaitWork blocks until it can offer a worker something.
func (e *Engine) AwaitWork(ctx context.Context, c Caller, req *pb.AwaitWorkRequest) (*pb.AwaitWorkResponse, error) {
	worker := dispatch.Caller{Prefix: c.Prefix}
	if c.Session != nil {
		worker.Session = c.Session.number
	}
	offers, err := e.dispatcher.AwaitWork(ctx, worker, req)
	if err != nil {
		return nil, logs.Explain("", err)
	}
	return &pb.AwaitWorkResponse{Offers: offers}, nil
}

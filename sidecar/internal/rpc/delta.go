package rpc

import (
	"context"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/engine"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// expanding returns a handler that first replaces a delta in its request with the whole value.
func expanding[Req interface{ GetLease() string }, Resp any](
	e *engine.Engine, valueOf func(Req) *pb.Value, handle func(context.Context, engine.Caller, Req) (Resp, error),
) func(context.Context, engine.Caller, Req) (Resp, error) {
	return func(ctx context.Context, c engine.Caller, req Req) (none Resp, err error) {
		v := valueOf(req)
		if v.GetDelta() == nil {
			return handle(ctx, c, req)
		}
		id, err := workflowOf(req)
		if err != nil {
			return none, err
		}
		release, err := e.Expand(ctx, id, v)
		if err != nil {
			return none, err
		}
		defer release()
		if whole, isJSON := v.GetKind().(*pb.Value_Json); isJSON {
			if err := checkJSON("the value that the delta makes", whole.Json); err != nil {
				return none, err
			}
		}
		return handle(ctx, c, req)
	}
}

func workflowOf(req interface{ GetLease() string }) (string, error) {
	if named, ok := req.(interface{ GetWorkflowId() string }); ok && named.GetWorkflowId() != "" {
		return named.GetWorkflowId(), nil
	}
	lease, err := workflow.ParseLease(req.GetLease())
	return lease.WorkflowID, err
}

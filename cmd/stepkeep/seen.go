package main

import (
	"context"

	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// see reads a workflow before a command changes it. A sidecar that is stuck may serve
// the command long after, and can then tell what has happened since.
func (r *remote) see(ctx context.Context, id string) (*stepkeepv1.Seen, error) {
	reply, err := r.operator.GetWorkflow(ctx, &stepkeepv1.GetWorkflowRequest{WorkflowId: id})
	if isRefusal(err, stepkeepv1.Reason_REASON_DAMAGED) { // it can still be canceled and deleted
		return nil, nil
	}
	return seenAs(reply.GetWorkflow()), err
}

func seenAs(w *stepkeepv1.Workflow) *stepkeepv1.Seen {
	return &stepkeepv1.Seen{CreateTime: w.GetCreateTime(), Sequence: w.GetSequence()}
}

package remote

import (
	"context"
	"slices"

	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// ReadSeen reads a workflow before a command changes it. A sidecar that is stuck may serve
// the command long after, and can then tell what has happened since.
func (r *Sidecar) ReadSeen(ctx context.Context, id string) (*stepkeepv1.Seen, error) {
	reply, err := r.Operator.GetWorkflow(ctx, &stepkeepv1.GetWorkflowRequest{WorkflowId: id})
	if IsRefusal(err, stepkeepv1.Reason_REASON_DAMAGED) { // it can still be canceled and deleted
		return nil, nil
	}
	return SeenAs(reply.GetWorkflow()), err
}

func SeenAs(w *stepkeepv1.Workflow) *stepkeepv1.Seen {
	return &stepkeepv1.Seen{CreateTime: w.GetCreateTime(), Sequence: w.GetSequence()}
}

func (r *Sidecar) Ledger(ctx context.Context, id string) (*stepkeepv1.GetLedgerResponse, error) {
	return r.Operator.GetLedger(ctx, &stepkeepv1.GetLedgerRequest{WorkflowId: id})
}

func AwaitedSignals(reply *stepkeepv1.GetWorkflowResponse) (names []string) {
	for _, s := range reply.GetOpenSteps() {
		if s.GetSignal() != "" && !slices.Contains(names, s.GetSignal()) {
			names = append(names, s.GetSignal())
		}
	}
	return names
}

package remote

import (
	"context"
	"slices"

	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// ReadSeen reads a workflow, and returns the precondition for a command that will change it. A
// stuck sidecar may serve the command long after it was sent. The precondition lets it refuse
// the command if the workflow has moved on.
func (r *Sidecar) ReadSeen(ctx context.Context, id string) (*stepkeepv1.Seen, error) {
	reply, err := r.Operator.GetWorkflow(ctx, &stepkeepv1.GetWorkflowRequest{WorkflowId: id})
	if IsRefusal(err, stepkeepv1.Reason_REASON_DAMAGED) {
		return nil, nil // A damaged workflow can still be canceled and deleted.
	}
	return SeenAs(reply.GetWorkflow()), err
}

// SeenAs returns the precondition that the workflow is still as w shows it.
func SeenAs(w *stepkeepv1.Workflow) *stepkeepv1.Seen {
	return &stepkeepv1.Seen{CreateTime: w.GetCreateTime(), Sequence: w.GetSequence()}
}

// Ledger reads a workflow's ledger.
func (r *Sidecar) Ledger(ctx context.Context, id string) (*stepkeepv1.GetLedgerResponse, error) {
	return r.Operator.GetLedger(ctx, &stepkeepv1.GetLedgerRequest{WorkflowId: id})
}

// AwaitedSignals returns the names of the signals that a workflow's open steps wait for.
func AwaitedSignals(reply *stepkeepv1.GetWorkflowResponse) (names []string) {
	for _, s := range reply.GetOpenSteps() {
		if s.GetSignal() != "" && !slices.Contains(names, s.GetSignal()) {
			names = append(names, s.GetSignal())
		}
	}
	return names
}

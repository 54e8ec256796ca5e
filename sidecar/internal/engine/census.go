package engine

import (
	"cmp"
	"context"
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/logs"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// Census calls count with each workflow in r, or only with those in a given state. For a workflow
// that has ended, is damaged or has gone, it passes only the state, which is in the index. count
// must not keep its argument.
func (e *Engine) Census(ctx context.Context, r journal.Reader, only pb.WorkflowState, count func(*pb.Workflow)) error {
	for _, state := range states(only) {
		prefix, bare := workflow.All.Prefix(state), &pb.Workflow{State: state}
		for pair, err := range r.Scan(ctx, journal.Range{Space: journal.Index, Prefix: prefix}) {
			if err := cmp.Or(err, ctx.Err()); err != nil {
				return err
			}
			if HasEnded(state) {
				count(bare)
				continue
			}
			w, err := logs.View(ctx, e.store, r, workflow.PlacedID(pair.Key[len(prefix):]),
				func(tx *workflow.Tx, _ *logs.Source) (*pb.Workflow, error) { return tx.Summary(), tx.Exists() })
			if isDamage(err) {
				w = bare
			} else if err != nil {
				return err
			}
			count(w)
		}
	}
	return nil
}

// HasEnded reports whether a state is completed, failed or canceled.
func HasEnded(state pb.WorkflowState) bool {
	return state == pb.WorkflowState_WORKFLOW_STATE_COMPLETED || state == pb.WorkflowState_WORKFLOW_STATE_FAILED ||
		state == pb.WorkflowState_WORKFLOW_STATE_CANCELED
}

// PendingApprovals returns how many there are, and how long the oldest has waited.
func (e *Engine) PendingApprovals(ctx context.Context) (n int, oldest time.Duration, _ error) {
	for pair, err := range e.store.Scan(ctx, journal.Range{Space: journal.Index, Prefix: string(workflow.Pending)}) {
		if err != nil {
			return 0, 0, err
		}
		n++
		if n == 1 {
			opened, _ := workflow.Pending.Parse(pair.Key)
			oldest = max(0, e.store.Now().Sub(time.Unix(0, opened)))
		}
	}
	return n, oldest, nil
}

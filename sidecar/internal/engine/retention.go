package engine

import (
	"context"
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// The bounds of the time between two sweeps, which is a tenth of the age.
const (
	minSweep = time.Second
	maxSweep = time.Hour
)

// sweepReport is how often a long sweep logs how far it is.
const sweepReport = 5 * time.Second

// Sweep deletes the workflows that have been over for the retention age and that
// nothing needs. It returns when to sweep again.
func (e *Engine) Sweep(ctx context.Context) time.Time {
	now := e.store.Now()
	cutoff, reported, examined, deleted := now.Add(-e.retain), now, 0, 0
	for _, state := range workflow.EndStates {
		// One that was created after the cutoff cannot have ended before it.
		for from := workflow.CreatedBy(cutoff); ctx.Err() == nil; {
			places, err := firstPlaces(ctx, e.store, workflow.All, []pb.WorkflowState{state}, from, maxRound)
			if err != nil && ctx.Err() == nil {
				e.log.Error("cannot list the workflows to delete", "error", err)
			}
			gone := make(chan bool, len(places))
			e.inParallel(places, func(place string) {
				if e.expire(ctx, workflow.PlacedID(place), cutoff) {
					gone <- true
				}
			})
			if examined, deleted = examined+len(places), deleted+len(gone); len(places) < maxRound {
				break
			}
			from = places[len(places)-1] + "\x00"
			if e.store.Now().Sub(reported) >= sweepReport {
				reported = e.store.Now()
				e.log.Info("deleting ended workflows", "examined", examined, "deleted", deleted)
			}
		}
	}
	if deleted > 0 {
		e.log.Info("deleted ended workflows", "deleted", deleted, "older_than", e.retain.String())
	}
	return now.Add(min(max(e.retain/10, minSweep), maxSweep))
}

func (e *Engine) expire(ctx context.Context, id string, cutoff time.Time) (deleted bool) {
	err := e.transact(ctx, sidecar, id, func(t *turn) error {
		deleted = false
		if !t.tx.Expired(cutoff, e.notify != nil) {
			return nil
		}
		if parent := t.tx.Parent(); parent != nil {
			needed, err := view(ctx, e, parent.GetWorkflowId(), func(tx *workflow.Tx, _ *source) (bool, error) { return tx.Needs(parent), nil })
			if needed || err != nil {
				return err
			}
		}
		_, err := t.tx.DeleteWorkflow()
		deleted = err == nil
		return err
	})
	if err != nil && ctx.Err() == nil {
		e.log.Error("cannot delete an ended workflow", "workflow", id, "error", err)
	}
	return deleted && err == nil
}

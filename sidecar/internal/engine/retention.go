package engine

import (
	"context"
	"math"
	"sync"
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/logs"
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
	originals := sync.OnceValues(func() (map[string]bool, error) { return e.originals(ctx) })
	for _, state := range workflow.EndStates {
		// A workflow that was created after the cutoff cannot have ended before it.
		for from := workflow.CreatedBy(cutoff); ctx.Err() == nil; {
			places, err := firstPlaces(ctx, e.store, workflow.All, []pb.WorkflowState{state}, from, maxRound)
			if err != nil && ctx.Err() == nil {
				e.logFailure("cannot list the workflows to delete", err)
			}
			gone := make(chan bool, len(places))
			e.inParallel(places, func(place string) {
				if e.expire(ctx, workflow.PlacedID(place), cutoff, originals) {
					gone <- true
				}
			})
			examined, deleted = examined+len(places), deleted+len(gone)
			if len(places) < maxRound {
				break
			}
			from = places[len(places)-1] + "\x00"
			if e.store.Now().Sub(reported) >= sweepReport {
				reported = e.store.Now()
				e.logger.Info("deleting ended workflows", "examined", examined, "deleted", deleted)
			}
		}
	}
	if deleted > 0 {
		e.logger.Info("deleted ended workflows", "deleted", deleted, "older_than", e.retain.String())
	}
	return now.Add(min(max(e.retain/10, minSweep), maxSweep))
}

// originals returns the workflows from which a fork has yet to be completed. Such a
// fork cannot have run, so it is pending or parked.
func (e *Engine) originals(ctx context.Context) (map[string]bool, error) {
	idle := []pb.WorkflowState{pb.WorkflowState_WORKFLOW_STATE_PENDING, pb.WorkflowState_WORKFLOW_STATE_PARKED}
	places, err := firstPlaces(ctx, e.store, workflow.All, idle, "", math.MaxInt)
	originals := map[string]bool{}
	for _, place := range places {
		original, err := view(ctx, e, workflow.PlacedID(place), func(tx *workflow.Tx, _ *logs.Source) (string, error) {
			return tx.Original(), nil
		})
		if err != nil && !isDamage(err) {
			return nil, err
		}
		originals[original] = true
	}
	return originals, err
}

func (e *Engine) expire(ctx context.Context, id string, cutoff time.Time, originals func() (map[string]bool, error)) (deleted bool) {
	err := transact(ctx, e, sidecar, id, func(_ *transaction, tx *workflow.Tx) error {
		deleted = false
		if !tx.Expired(cutoff, e.notify != nil) {
			return nil
		}
		if tx.Summary().GetCheckpoint() != 0 { // Only a workflow with a checkpoint can be forked.
			if needed, err := originals(); needed[id] || err != nil {
				return err
			}
		}
		if parent := tx.Parent(); parent != nil {
			needed, err := view(ctx, e, parent.GetWorkflowId(), func(tx *workflow.Tx, _ *logs.Source) (bool, error) {
				return tx.Needs(parent), nil
			})
			if needed || err != nil {
				return err
			}
		}
		_, err := tx.DeleteWorkflow(nil)
		deleted = err == nil
		return err
	})
	if err != nil && ctx.Err() == nil {
		e.logFailure("cannot delete an ended workflow", err, "workflow", id)
	}
	return deleted && err == nil
}

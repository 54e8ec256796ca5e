package engine

import (
	"context"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// Adopt takes in a workflow that load writes straight to the store, as an import does. It
// holds the workflow's lock while load runs. load returns the transaction that it committed,
// or nil if the store had the workflow already.
func (e *Engine) Adopt(ctx context.Context, c Caller, id string, load func() (*workflow.Tx, error)) (*pb.Workflow, error) {
	if err := e.loadLocked(ctx, id, load); err != nil {
		return nil, err
	}
	// This transaction also sets the workflow's timers, so it runs even if the caller has gone.
	return decide(context.WithoutCancel(ctx), e, c, id, func(tx *workflow.Tx) (*pb.Workflow, error) {
		return tx.Summary(), tx.Exists()
	})
}

func (e *Engine) loadLocked(ctx context.Context, id string, load func() (*workflow.Tx, error)) error {
	log := e.acquire(id)
	defer e.release(log)
	if err := log.lock(ctx); err != nil {
		return err
	}
	defer log.unlock()

	tx, err := load()
	log.stale.Store(true)
	e.noMarks.Store(false) // A load that failed may have left a mark.
	if err == nil && tx != nil && e.observer.Decided != nil {
		tx.Events = nil // The observer hears of none, since they happened elsewhere.
		e.observe(Decision{Tx: tx})
	}
	return err
}

package engine

import (
	"context"
	"slices"
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/cursor"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// A workflow can have thousands of steps that wait, each in a call of AwaitStep. If every commit woke
// them all, the work would grow with the square of their number. So a commit of this engine wakes
// only the waiters of the steps that it has changed. Any change that the engine has not made
// itself, or is unsure of, wakes them all.

// AwaitStep blocks while a step is waiting.
func (e *Engine) AwaitStep(ctx context.Context, c Caller, req *pb.AwaitStepRequest) (*pb.AwaitStepResponse, error) {
	lease, err := workflow.ParseLease(req.GetLease())
	if err != nil {
		return nil, err
	}
	log := e.acquire(lease.WorkflowID)
	defer e.release(log)
	woken, stop := e.watchStep(log, req.GetStepId())
	defer stop()
	for {
		var waiting bool
		var until time.Time
		err := transact(ctx, e, c, log.id, func(_ *transaction, tx *workflow.Tx) (err error) {
			waiting, until, err = tx.AwaitStep(lease, req.GetStepId())
			return err
		})
		if err != nil {
			return nil, err
		}
		if !waiting {
			return &pb.AwaitStepResponse{}, nil
		}
		select {
		case <-woken:
		case <-cursor.After(e.store, until):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// watchStep returns a notifier for the changes that may end a step's wait, until stop is called.
func (e *Engine) watchStep(log *cachedLog, stepID string) (woken cursor.Notifier, stop func()) {
	woken = cursor.NewNotifier()
	e.mu.Lock()
	defer e.mu.Unlock()
	if log.stepWaiters == nil {
		log.stepWaiters = map[string][]cursor.Notifier{}
	}
	log.stepWaiters[stepID] = append(log.stepWaiters[stepID], woken)
	return woken, func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		others := slices.DeleteFunc(log.stepWaiters[stepID], func(n cursor.Notifier) bool { return n == woken })
		log.stepWaiters[stepID] = others
		if len(others) == 0 {
			delete(log.stepWaiters, stepID)
		}
	}
}

// wakeStepsChangedBy wakes the waiters whose answer a committed decision may have changed.
func (e *Engine) wakeStepsChangedBy(log *cachedLog, tx *workflow.Tx) {
	if !tx.Changed() {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(log.stepWaiters) == 0 {
		return
	}
	if tx.MayEndAnyWait() {
		log.wakeAllSteps()
		return
	}
	for id := range tx.ChangedSteps() {
		for _, waiter := range log.stepWaiters[id] {
			waiter.Notify()
		}
	}
}

// wakeSteps wakes every waiter of a workflow's steps.
func (e *Engine) wakeSteps(log *cachedLog) {
	e.mu.Lock()
	defer e.mu.Unlock()
	log.wakeAllSteps()
}

// wakeAllSteps is wakeSteps for a caller that holds Engine.mu.
func (log *cachedLog) wakeAllSteps() {
	for _, waiters := range log.stepWaiters {
		for _, waiter := range waiters {
			waiter.Notify()
		}
	}
}

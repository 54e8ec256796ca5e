package engine

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// A handler runs its rule in one of these ways:
//
//   - decide, for a command that may change a log;
//   - leased, for such a command from the holder of a workflow's lease;
//   - grouped, for such a command that comes from parallel steps, so that they share commits;
//   - view or inspect, for a command that only reads. They take no lock.
//
// The type of the rule's Tx says which kind of log it is for.

// decide runs a rule under the log's lock, and returns once what it decided is durable.
// The rule may run more than once, so it must have no other effect.
func decide[T txn.Tx, R any](ctx context.Context, e *Engine, c Caller, id string, rule func(T) (R, error)) (R, error) {
	var reply, none R
	err := transact(ctx, e, c, id, func(_ *transaction, tx T) (err error) {
		reply, err = rule(tx)
		return err
	})
	if err != nil {
		return none, err
	}
	return reply, nil
}

// leased is decide for a command that carries a lease.
func leased[R any](ctx context.Context, e *Engine, c Caller, token string, rule func(*workflow.Tx, workflow.Lease) (R, error)) (R, error) {
	var reply, none R
	lease, err := workflow.ParseLease(token)
	if err != nil {
		return none, err
	}
	err = e.alone(ctx, c, lease, func(tx *workflow.Tx) (err error) {
		reply, err = rule(tx, lease)
		return err
	})
	if err != nil {
		return none, err
	}
	return reply, nil
}

// alone runs a rule for the holder of a lease, in a commit of its own.
func (e *Engine) alone(ctx context.Context, c Caller, lease workflow.Lease, rule func(*workflow.Tx) error) error {
	return transact(ctx, e, c, lease.WorkflowID, func(t *transaction, tx *workflow.Tx) error {
		t.lease = lease
		return rule(tx)
	})
}

// Apply runs a rule of the sidecar's own on a workflow. Such a rule refuses nothing.
func (e *Engine) Apply(ctx context.Context, id string, rule func(*workflow.Tx)) error {
	return transact(ctx, e, sidecar, id, func(_ *transaction, tx *workflow.Tx) error {
		rule(tx)
		return nil
	})
}

// background is Apply for a rule that no caller waits for.
func (e *Engine) background(ctx context.Context, id string, rule func(*workflow.Tx)) {
	e.retryIfFailed(ctx, id, e.Apply(ctx, id, rule))
}

// backgroundAll runs a background rule on several workflows at once, so that they share fsyncs.
func (e *Engine) backgroundAll(ctx context.Context, ids []string, rule func(*workflow.Tx)) {
	e.inParallel(ids, func(id string) { e.background(ctx, id, rule) })
}

// retryIfFailed sets a log's timer after background work on it has failed, so that whatever
// is due is still noticed.
func (e *Engine) retryIfFailed(ctx context.Context, id string, err error) {
	if err == nil || ctx.Err() != nil {
		return
	}
	e.logFailure("cannot update a workflow", err, "workflow", id)
	log := e.acquire(id)
	defer e.release(log)
	e.schedule(log, e.store.Now().Add(retryAfter))
}

func (e *Engine) inParallel(ids []string, serve func(id string)) {
	var g errgroup.Group
	g.SetLimit(e.parallel)
	for _, id := range ids {
		g.Go(func() error {
			serve(id)
			return nil
		})
	}
	_ = g.Wait() // None of them returns an error.
}

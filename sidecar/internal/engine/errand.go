package engine

import (
	"cmp"
	"context"
	"errors"
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// serveDue fires a workflow's timers and does its next errand. If it has more,
// it is due again in the next round.
func (e *Engine) serveDue(ctx context.Context, id string) error {
	var errand *workflow.Errand
	var incarnation string
	var start *workflow.ChildStart
	var report *workflow.ChildReport
	err := e.transact(ctx, sidecar, id, func(t *turn) error {
		tx := t.tx
		tx.Tick()
		errand, incarnation, start, report = tx.DueErrand(), tx.Incarnation(), nil, nil
		if errand != nil && errand.GetStartChild() != 0 {
			start = tx.ChildToStart(errand.GetStartChild())
		} else if errand != nil && errand.GetTellParent() {
			report = tx.Report()
		}
		// If the errand fails, its retry is timed, so the cursor is not to hear of it yet.
		t.quiet = errand != nil
		return nil
	})
	if err != nil || errand == nil {
		return err
	}

	r, started := errandRun{e, id, incarnation, errand.Sequence}, false
	switch child, cancels := errand.GetKind().(*pb.Errand_CancelChild); {
	case start != nil:
		started, err = r.startChild(ctx, start)
	case report != nil:
		err = r.tellParent(ctx, report)
	case cancels:
		err = r.deliver(ctx, child.CancelChild, func(tx *workflow.Tx) { tx.CancelAsChild(id, incarnation) })
	}
	if errors.Is(err, errErrandDone) {
		return e.apply(ctx, id, func(*workflow.Tx) {}) // for the cursor to hear of the next
	} else if err != nil {
		return err
	}
	return e.apply(ctx, id, func(tx *workflow.Tx) {
		if start != nil {
			tx.ChildStarted(start.Parent, started)
		}
		tx.Tried(incarnation, errand.Sequence, nil)
	})
}

// An errandRun is one try of a workflow's errand to another.
type errandRun struct {
	*Engine
	from, incarnation string
	sequence          uint64
}

var errErrandDone error = refusal.New(pb.Reason_REASON_WRONG_STATE, "another sidecar has done the errand")

// deliver applies the errand, unless another sidecar has done it, and perhaps later
// ones. It looks within the receiver's turn, so that one done after the look is a conflict.
func (e errandRun) deliver(ctx context.Context, to string, rule func(*workflow.Tx)) error {
	return e.transact(ctx, sidecar, to, func(t *turn) error {
		if e.shared != nil {
			queued, err := viewIn(ctx, e.Engine, e.store, e.from, func(tx *workflow.Tx, _ *source) (bool, error) { return tx.HasErrand(e.incarnation, e.sequence), nil })
			if err != nil || !queued {
				return cmp.Or(err, errErrandDone)
			}
		}
		rule(t.tx)
		return nil
	})
}

func (e errandRun) startChild(ctx context.Context, start *workflow.ChildStart) (started bool, err error) {
	child := start.Request.GetWorkflowId()
	if err := e.carry(ctx, start.Parent.GetWorkflowId(), child, start.Input); err != nil {
		return false, err
	}
	err = e.deliver(ctx, child, func(tx *workflow.Tx) { started = tx.CreateChild(start) })
	return started, err
}

func (e errandRun) tellParent(ctx context.Context, report *workflow.ChildReport) error {
	parent := report.Parent.GetWorkflowId()
	if report.Outcome.Bytes == nil { // a large outcome is copied only if it is wanted
		wanted := false
		err := e.apply(ctx, parent, func(tx *workflow.Tx) { wanted = tx.Wants(report) })
		if err == nil && wanted {
			err = e.carry(ctx, report.Change.GetWorkflowId(), parent, report.Outcome)
		}
		if err != nil {
			return err
		}
	}
	return e.deliver(ctx, parent, func(tx *workflow.Tx) { tx.Hear(report) })
}

// Notify sends the next notification of each workflow that has one due. It
// returns when the next is due, or zero.
func (e *Engine) Notify(ctx context.Context) time.Time {
	now := e.store.Now()
	ids, failed := e.takeDue(ctx, e.outbox, now)
	e.inParallel(ids, func(id string) { e.retryIfFailed(ctx, id, e.sendNotification(ctx, id)) })
	return e.outbox.next(now, failed)
}

func (e *Engine) sendNotification(ctx context.Context, id string) error {
	if e.shared != nil {
		release, err := e.claimOutbox(ctx, id)
		if release == nil { // the next poll finds it again, if it is still due
			return err
		}
		defer release()
	}
	var incarnation string
	n, err := view(ctx, e, id, func(tx *workflow.Tx, _ *source) (*workflow.Notification, error) {
		incarnation = tx.Incarnation()
		return tx.DueNotification(), nil
	})
	if err != nil {
		return err
	} else if n == nil { // the clock has gone back, and the cursor must hear of it again
		return e.apply(ctx, id, func(*workflow.Tx) {})
	}
	failure := e.notify(ctx, n)
	if ctx.Err() != nil {
		return ctx.Err()
	} else if failure != nil {
		e.log.Warn("the webhook did not take a notification", "workflow", id, "type", n.Type, "error", failure)
	}
	return e.apply(ctx, id, func(tx *workflow.Tx) { tx.Tried(incarnation, n.Errand, failure) })
}

package engine

import (
	"cmp"
	"context"
	"errors"
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/sidecar/internal/logs"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// What one workflow must tell another goes through its outbox: a child's start, its outcome
// or its cancellation. The protocol calls such a message an Errand. It is queued in the
// commit that causes it, and delivered until it is recorded as done. A repeat is harmless.

// A delivery is one try at delivering a message from a workflow's outbox.
type delivery struct {
	engine *Engine
	// from and incarnation name the sender.
	from, incarnation string
	message           *workflow.Errand
	// start or report is set if the message starts a child, or reports to a parent.
	start  *workflow.ChildStart
	report *workflow.ChildReport
}

var errDelivered error = refusal.New(pb.Reason_REASON_WRONG_STATE, "another sidecar has done the errand")

const (
	// largeMessage is the size of a child's input or outcome above which copying it would delay timers.
	largeMessage = 1 << 20
	// maxLargeDeliveries is how many such values are copied at once.
	maxLargeDeliveries = 4
)

// serveDue fires a log's timers, and delivers the next message of its outbox. If there are
// more, the log is due again in the next round. It passes the delivery of a large message to start.
func (e *Engine) serveDue(ctx context.Context, id string, start func(slow func())) error {
	log := e.acquire(id)
	defer e.release(log)
	// A large delivery that ends after this line makes the log due again.
	delivering := log.delivering.Load()
	var next *delivery
	var stepTimer time.Time
	err := transact(ctx, e, sidecar, id, func(t *transaction, tx txn.Tx) error {
		tx.Tick()
		if w, ok := tx.(*workflow.Tx); ok {
			next = e.nextDelivery(w)
			stepTimer = w.NextStepTimer()
		}
		// If the delivery fails, retryIfFailed times the next try. The cursor would retry at once.
		t.holdTimer = next != nil
		return nil
	})
	if err != nil || next == nil {
		return err
	}
	if !delivering && next.size() <= largeMessage {
		return next.run(ctx)
	}
	// The cursor hears nothing of this log until the delivery ends, so the heap has its timers.
	e.schedule(log, e.store.Now().Add(retryAfter))
	if !stepTimer.IsZero() {
		e.schedule(log, stepTimer)
	}
	if !delivering {
		e.startLargeDelivery(ctx, next, start)
	}
	return nil
}

// startLargeDelivery keeps other rounds from delivering the sender's messages until this one has ended.
func (e *Engine) startLargeDelivery(ctx context.Context, d *delivery, start func(slow func())) {
	log := e.acquire(d.from)
	log.delivering.Store(true)
	start(func() {
		defer e.release(log)
		err := e.largeDeliveries.Acquire(ctx, 1)
		if err == nil {
			err = d.run(ctx)
			e.largeDeliveries.Release(1)
		}
		log.delivering.Store(false)
		if err == nil { // A round may have passed over the sender's next message meanwhile.
			err = e.announceAgain(ctx, d.from)
		}
		e.retryIfFailed(ctx, d.from, err)
	})
}

// size returns the size of the value that the message carries.
func (d *delivery) size() uint64 {
	switch {
	case d.start != nil:
		return d.start.Input.Size
	case d.report != nil:
		return d.report.Outcome.Size
	}
	return 0
}

// nextDelivery returns nil if no message is due.
func (e *Engine) nextDelivery(tx *workflow.Tx) *delivery {
	message := tx.DueErrand()
	if message == nil {
		return nil
	}
	d := &delivery{engine: e, from: tx.ID, incarnation: tx.Incarnation(), message: message}
	if sequence := message.GetStartChild(); sequence != 0 {
		d.start = tx.ChildToStart(sequence)
	} else if message.GetTellParent() {
		d.report = tx.Report()
	}
	return d
}

// run delivers the message, and records that in the sender.
func (d *delivery) run(ctx context.Context) (err error) {
	started := false
	cancel, cancels := d.message.GetKind().(*pb.Errand_CancelChild)
	switch {
	case d.start != nil:
		started, err = d.startChild(ctx)
	case d.report != nil:
		err = d.tellParent(ctx)
	case cancels:
		err = d.applyTo(ctx, cancel.CancelChild, func(tx *workflow.Tx) { tx.CancelAsChild(d.from, d.incarnation) })
	}
	if errors.Is(err, errDelivered) {
		return d.engine.announceAgain(ctx, d.from)
	}
	if err != nil {
		return err
	}
	return d.engine.Apply(ctx, d.from, func(tx *workflow.Tx) {
		if d.start != nil {
			tx.ChildStarted(d.start.Parent, started)
		}
		tx.Tried(d.incarnation, d.message.Sequence, nil)
	})
}

// applyTo runs the message's rule on its receiver, unless another sidecar has delivered it
// already, and perhaps later messages too. It checks that under the receiver's lock, so a
// delivery that comes after the check makes this one conflict.
func (d *delivery) applyTo(ctx context.Context, to string, rule func(*workflow.Tx)) error {
	e := d.engine
	stillQueued := func(sender *workflow.Tx, _ *logs.Source) (bool, error) {
		return sender.HasErrand(d.incarnation, d.message.Sequence), nil
	}
	return transact(ctx, e, sidecar, to, func(_ *transaction, receiver *workflow.Tx) error {
		if e.shared != nil {
			queued, err := logs.View(ctx, e.store, e.store, d.from, stillQueued)
			if err != nil || !queued {
				return cmp.Or(err, errDelivered)
			}
		}
		rule(receiver)
		return nil
	})
}

func (d *delivery) startChild(ctx context.Context) (started bool, err error) {
	child := d.start.Request.GetWorkflowId()
	if err := d.engine.copyPayload(ctx, d.from, child, d.start.Input); err != nil {
		return false, err
	}
	err = d.applyTo(ctx, child, func(tx *workflow.Tx) { started = tx.CreateChild(d.start) })
	return started, err
}

func (d *delivery) tellParent(ctx context.Context) error {
	parent := d.report.Parent.GetWorkflowId()
	if d.report.Outcome.Bytes == nil { // A large outcome is copied only if the parent wants it.
		wanted := false
		err := d.engine.Apply(ctx, parent, func(tx *workflow.Tx) { wanted = tx.Wants(d.report) })
		if err == nil && wanted {
			err = d.engine.copyPayload(ctx, d.from, parent, d.report.Outcome)
		}
		if err != nil {
			return err
		}
	}
	return d.applyTo(ctx, parent, func(tx *workflow.Tx) { tx.ApplyReport(d.report) })
}

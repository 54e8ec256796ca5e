package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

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

	// delivered is set once the receiver has the message. started then says whether a child is the sender's.
	delivered, started bool
}

var errDelivered error = refusal.New(pb.Reason_REASON_WRONG_STATE, "another sidecar has done the errand")

const (
	// largeMessage is the size of a child's input or outcome above which copying it would delay timers.
	largeMessage = 1 << 20
	// maxLargeDeliveries is how many such values are copied at once.
	maxLargeDeliveries = 4
	// maxStarts is how many of a workflow's children are started in one round.
	maxStarts = 64
)

// serveDue fires a log's timers, and delivers the next messages of its outbox. If there are
// more, the log is due again in the next round. It passes the delivery of a large message to start.
func (e *Engine) serveDue(ctx context.Context, id string, start func(slow func())) error {
	log := e.acquire(id)
	defer e.release(log)
	// A large delivery that ends after this line makes the log due again.
	delivering := log.delivering.Load()
	var due []*delivery
	var stepTimer time.Time
	err := transact(ctx, e, sidecar, id, func(t *transaction, tx txn.Tx) error {
		tx.Tick()
		if w, ok := tx.(*workflow.Tx); ok {
			due = e.dueDeliveries(w)
			stepTimer = w.NextStepTimer()
		}
		// If the delivery fails, retryIfFailed times the next try. The cursor would retry at once.
		t.holdTimer = len(due) > 0
		return nil
	})
	if err != nil || len(due) == 0 {
		return err
	}
	if !delivering && due[0].size() <= largeMessage {
		return e.deliverAll(ctx, id, due...)
	}
	// The cursor hears nothing of this log until the delivery ends, so the heap has its timers.
	e.schedule(log, e.store.Now().Add(retryAfter))
	if !stepTimer.IsZero() {
		e.schedule(log, stepTimer)
	}
	if !delivering {
		e.startLargeDelivery(ctx, due[0], start)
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
			err = e.deliverAll(ctx, d.from, d)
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

// dueDeliveries returns the messages to deliver in one round. That is the first that is due. If it
// starts a child, the starts that follow it come too, since their order does not matter.
func (e *Engine) dueDeliveries(tx *workflow.Tx) (due []*delivery) {
	var size uint64
	for message := range tx.DueErrands() {
		d := &delivery{engine: e, from: tx.ID, incarnation: tx.Incarnation(), message: message}
		sequence := message.GetStartChild()
		if sequence != 0 {
			d.start = tx.ChildToStart(sequence)
		} else if message.GetTellParent() {
			d.report = tx.Report()
		}
		size += d.size()
		canShare := sequence != 0 && size <= largeMessage
		if canShare || len(due) == 0 {
			due = append(due, d)
		}
		if !canShare || len(due) == maxStarts {
			break
		}
	}
	return due
}

// deliverAll delivers some of a workflow's messages at once, and then records them in one commit.
func (e *Engine) deliverAll(ctx context.Context, from string, all ...*delivery) error {
	var g errgroup.Group
	g.SetLimit(e.parallel)
	for _, d := range all {
		g.Go(func() error {
			err := d.deliver(ctx)
			d.delivered = err == nil
			if errors.Is(err, errDelivered) {
				return nil
			}
			return err
		})
	}
	failure := g.Wait()
	if failure != nil && !slices.ContainsFunc(all, func(d *delivery) bool { return d.delivered }) {
		return failure // Any commit would make the sender due again at once.
	}
	err := e.Apply(ctx, from, func(tx *workflow.Tx) {
		for _, d := range all {
			d.record(tx)
		}
	})
	return cmp.Or(failure, err)
}

func (d *delivery) deliver(ctx context.Context) error {
	cancel, cancels := d.message.GetKind().(*pb.Errand_CancelChild)
	switch {
	case d.start != nil:
		return d.startChild(ctx)
	case d.report != nil:
		return d.tellParent(ctx)
	case cancels:
		return d.applyTo(ctx, cancel.CancelChild, func(tx *workflow.Tx) { tx.CancelAsChild(d.from, d.incarnation) })
	}
	return nil
}

// record notes in the sender that the message was delivered, if it was.
func (d *delivery) record(sender *workflow.Tx) {
	if !d.delivered {
		return
	}
	if d.start != nil {
		sender.ChildStarted(d.start.Parent, d.started)
	}
	sender.Tried(d.incarnation, d.message.Sequence, nil)
}

// applyTo runs the message's rule on its receiver.
func (d *delivery) applyTo(ctx context.Context, to string, rule func(*workflow.Tx)) error {
	return transact(ctx, d.engine, sidecar, to, func(_ *transaction, receiver *workflow.Tx) error {
		return d.applyOnce(ctx, receiver, rule)
	})
}

// applyOnce runs the message's rule, unless another sidecar has delivered the message already, and
// perhaps later ones too. It checks that under the receiver's lock, so a delivery that comes after
// the check makes this one conflict.
func (d *delivery) applyOnce(ctx context.Context, receiver *workflow.Tx, rule func(*workflow.Tx)) error {
	if e := d.engine; e.shared != nil {
		queued, err := logs.View(ctx, e.store, e.store, d.from, func(sender *workflow.Tx, _ *logs.Source) (bool, error) {
			return sender.HasErrand(d.incarnation, d.message.Sequence), nil
		})
		if err != nil || !queued {
			return cmp.Or(err, errDelivered)
		}
	}
	rule(receiver)
	return nil
}

func (d *delivery) startChild(ctx context.Context) error {
	child := d.start.Request.GetWorkflowId()
	if err := d.engine.copyPayload(ctx, d.from, child, d.start.Input); err != nil {
		return err
	}
	return d.applyTo(ctx, child, func(tx *workflow.Tx) { d.started = tx.CreateChild(d.start) })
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
	size := func() int { return len(d.report.Outcome.Bytes) }
	return d.engine.inGroup(ctx, sidecar, workflow.Lease{WorkflowID: parent}, size, func(tx *workflow.Tx) error {
		return d.applyOnce(ctx, tx, func(tx *workflow.Tx) { tx.ApplyReport(d.report) })
	})
}

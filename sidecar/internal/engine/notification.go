package engine

import (
	"context"
	"errors"
	"time"

	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/logs"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// claimTime is how long a claim on a workflow's notifications lasts. It outlasts a call of the webhook.
const claimTime = 20 * time.Second

// Notify sends the next notification of each workflow that has one due. It
// returns when the next is due, or zero.
func (e *Engine) Notify(ctx context.Context) time.Time {
	if e.WebhookGone() {
		return time.Time{}
	}
	now := e.store.Now()
	ids, failed := e.takeDue(ctx, e.notificationCursor, now)
	e.inParallel(ids, func(id string) { e.retryIfFailed(ctx, id, e.sendNotification(ctx, id)) })
	return nextScan(e.notificationCursor, now, failed)
}

// WebhookGone reports whether the webhook has said that it wants no more notifications. This engine
// then sends none. It still queues them, so the engine that follows a restart sends them all.
func (e *Engine) WebhookGone() bool { return e.webhookGone.Load() }

func (e *Engine) sendNotification(ctx context.Context, id string) error {
	if e.WebhookGone() { // Another workflow's notification found that out in this round.
		return nil
	}
	if e.shared != nil {
		release, err := e.claimNotifications(ctx, id)
		if release == nil { // The next poll finds the notification again, if it is still due.
			return err
		}
		defer release()
	}
	var incarnation string
	n, err := view(ctx, e, id, func(tx *workflow.Tx, _ *logs.Source) (*workflow.Notification, error) {
		incarnation = tx.Incarnation()
		return tx.DueNotification(), nil
	})
	if err != nil {
		return err
	}
	if n == nil { // The clock has gone back.
		return e.announceAgain(ctx, id)
	}
	failure := e.notify(ctx, n)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if failure != nil {
		e.logger.Warn("the webhook did not take a notification", "workflow", id, "type", n.Type, "error", failure)
		e.stopIfGone(failure)
	}
	return e.Apply(ctx, id, func(tx *workflow.Tx) { tx.Tried(incarnation, n.Errand, failure) })
}

func (e *Engine) stopIfGone(failure error) {
	rejection, ok := errors.AsType[*workflow.Rejection](failure)
	if !ok || !rejection.Gone {
		return
	}
	known := e.webhookGone.Swap(true)
	if !known {
		e.logger.Error("the webhook answered 410 Gone, so notifications wait until the sidecar is restarted; "+
			"restart it with a URL that wants them, or with none", "error", failure)
	}
}

// claimNotifications keeps other sidecars from sending a workflow's next notification too.
// It returns no function if one of them has the claim. No decision depends on a claim: it
// only makes duplicates rare.
func (e *Engine) claimNotifications(ctx context.Context, id string) (release func(), _ error) {
	name := logs.CoordinationPrefix + id
	tip, err := e.store.Tip(ctx, name)
	now := e.store.Now()
	if err != nil || tip.LeaseExpiry.After(now) {
		return nil, err
	}
	claim := &journal.Append{Log: name, Expect: tip.Head, Head: logs.EventlessHead(e.random), LeaseExpiry: now.Add(claimTime)}
	err = e.store.Append(ctx, claim)
	if errors.Is(err, journal.ErrConflict) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return func() {
		// If this fails, the claim expires.
		_ = e.store.Append(context.WithoutCancel(ctx), &journal.Append{Log: name, Expect: claim.Head})
	}, nil
}

package engine

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/stepkeep/stepkeep/journal"
)

// No decision rests on anything in this file. It only keeps sidecars that share a
// store out of each other's way.

const (
	// claimMark starts the name of a log that is only a claim on a workflow's outbox.
	// No workflow ID has a control character.
	claimMark = "\x02"
	// claimTime outlasts a call of the webhook.
	claimTime = 20 * time.Second
)

// claimOutbox keeps other sidecars from sending a workflow's next notification too.
// It returns no function if one of them has the claim.
func (e *Engine) claimOutbox(ctx context.Context, id string) (release func(), _ error) {
	tip, err := e.store.Tip(ctx, claimMark+id)
	now := e.store.Now()
	if err != nil || tip.LeaseExpiry.After(now) {
		return nil, err
	}
	claim := &journal.Append{Log: claimMark + id, Expect: tip.Head, Head: e.eventlessHead(), LeaseExpiry: now.Add(claimTime)}
	if err := e.store.Append(ctx, claim); errors.Is(err, journal.ErrConflict) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return func() {
		_ = e.store.Append(context.WithoutCancel(ctx), &journal.Append{Log: claim.Log, Expect: claim.Head}) // or else it runs out
	}, nil
}

// reservationTime bounds what others lose if this sidecar dies or freezes with one.
const reservationTime = time.Second

// A reservation holds other sidecars back from the logs of a command that keeps losing
// to them. A workflow that runs steps without pause could otherwise never be canceled
// through another sidecar, which needs longer to decide than it has between two commits.
type reservation struct{ own, joined string }

func (r *reservation) extend(ctx context.Context, t *turn, conflicts int) {
	if t.engine.shared == nil {
		return
	} else if conflicts > 1 { // the first may only show that memory was out of date
		r.own = t.id
	}
	if t.joined != nil {
		r.joined = cmp.Or(r.joined, t.joined.id)
	}
	r.set(ctx, t.engine, reservationTime)
}

func (r *reservation) release(ctx context.Context, e *Engine) { r.set(ctx, e, 0) }

func (r *reservation) set(ctx context.Context, e *Engine, d time.Duration) {
	for _, id := range []string{r.own, r.joined} {
		if id != "" {
			_ = e.shared.Reserve(ctx, id, d) // it is only a favour
		}
	}
}

package engine

import (
	"cmp"
	"context"
	"time"
)

// reservationTime bounds how long other sidecars wait if this one dies or freezes with a reservation.
const reservationTime = time.Second

// A reservation holds other sidecars back from the logs of a command that keeps conflicting
// with them. Without it, a workflow that runs steps without pause could never be canceled
// through another sidecar, which needs longer to decide than the time between two commits.
// No decision depends on a reservation.
type reservation struct{ own, joined string }

func (r *reservation) extend(ctx context.Context, t *transaction, conflicts int) {
	if t.engine.shared == nil {
		return
	}
	if conflicts > 1 { // The first conflict may only show that the cache was out of date.
		r.own = t.ID
	}
	if t.joined != nil {
		r.joined = cmp.Or(r.joined, t.joined.ID)
	}
	r.set(ctx, t.engine, reservationTime)
}

func (r *reservation) release(ctx context.Context, e *Engine) { r.set(ctx, e, 0) }

func (r *reservation) set(ctx context.Context, e *Engine, d time.Duration) {
	for _, id := range []string{r.own, r.joined} {
		if id != "" {
			_ = e.shared.Reserve(ctx, id, d) // The command is safe without it.
		}
	}
}

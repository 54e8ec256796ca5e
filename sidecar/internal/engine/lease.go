package engine

import (
	"time"

	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// A lease's expiry is no event. The store keeps it in a lease record beside the log's head,
// which a renewal replaces without an fsync. Only workflows have leases.

func (log *cachedLog) leaseLooksExpired(now time.Time) bool {
	w, ok := log.state.(*workflow.State)
	return ok && w.Owned() && !now.Before(w.Expiry)
}

// expiry returns when a held lease runs out. The holder is not blamed for a time in which it
// could not renew. It gets time to come back after a restart, and after this sidecar has
// been without its shared store.
func (e *Engine) expiry(w *workflow.State, tip journal.Tip, now time.Time) (time.Time, error) {
	if e.shared == nil {
		if tip.LeaseExpiry.IsZero() {
			return now.Add(w.Grace()), nil
		}
		return tip.LeaseExpiry, nil
	}
	since, err := e.shared.Contact()
	if graced := since.Add(w.LeaseTTL()); graced.After(tip.LeaseExpiry) {
		return graced, err
	}
	return tip.LeaseExpiry, err
}

// leaseRecord returns the lease record that a decision leaves. Only the holder's own calls
// move it, so the grace that one sidecar gives does not bind the others.
func (t *transaction) leaseRecord() time.Time {
	w, ok := t.log.state.(*workflow.State)
	if !ok {
		return time.Time{}
	}
	stored := t.log.tip.LeaseExpiry
	if w.Owned() && !w.HeldBy(t.lease) && !stored.IsZero() {
		return stored
	}
	return w.Expiry
}

// skipRenewal spares a shared store a write that would add under a hundredth to the lease,
// as each BeginStep of a busy stream would. The lease then keeps its stored expiry.
func (t *transaction) skipRenewal() bool {
	e, log := t.engine, t.log
	w, ok := log.state.(*workflow.State)
	if !ok || e.shared == nil || t.caller.Session == nil || !w.Owned() || e.renewedElsewhere(log) {
		return false
	}
	if w.Expiry.Sub(log.tip.LeaseExpiry).Abs() >= w.LeaseTTL()/100 {
		return false
	}
	w.Expiry = log.tip.LeaseExpiry
	return true
}

// renewedElsewhere reports whether the lease's holder was last heard from through another
// sidecar. The caller holds the log's lock.
func (e *Engine) renewedElsewhere(log *cachedLog) bool {
	return e.shared != nil && !log.tip.LeaseExpiry.Equal(log.renewed)
}

// outlastPermit holds back the answer to a command, such as a pause, until no step can start against
// it under a permit. The lease's holder needs no such wait, since its own call voids its permit.
func (t *transaction) outlastPermit() error {
	if t.permitLeft == 0 || t.lease != (workflow.Lease{}) || t.caller == sidecar {
		return nil
	}
	select {
	case <-time.After(t.permitLeft):
		return nil
	case <-t.Context.Done():
		return t.Context.Err()
	}
}

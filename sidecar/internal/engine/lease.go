package engine

import (
	"time"

	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// expiry returns when a held lease runs out. Its holder is not blamed for a time in
// which it could not renew: after a restart, or with a shared store after this sidecar
// has been without it, it gets time to come back.
func (e *Engine) expiry(state *workflow.State, tip journal.Tip, now time.Time) (time.Time, error) {
	if e.shared == nil {
		if tip.LeaseExpiry.IsZero() {
			return now.Add(state.Grace()), nil
		}
		return tip.LeaseExpiry, nil
	}
	since, err := e.shared.Contact()
	if graced := since.Add(state.LeaseTTL()); graced.After(tip.LeaseExpiry) {
		return graced, err
	}
	return tip.LeaseExpiry, err
}

// leaseRecord returns the one that a decision leaves. Only the holder's calls move it,
// so that one sidecar's grace does not bind the others.
func (t *turn) leaseRecord() time.Time {
	state, stored := t.slot.state, t.slot.tip.LeaseExpiry
	if state.Owned() && !state.HeldBy(t.lease) && !stored.IsZero() {
		return stored
	}
	return state.Expiry
}

// skipRenewal spares a shared store a write that would add under a hundredth to the
// lease, as each BeginStep of a busy stream would.
func (t *turn) skipRenewal() bool {
	s := t.slot
	skip := t.engine.shared != nil && t.caller.Session != nil && s.state.Owned() && !t.engine.renewedElsewhere(s) &&
		s.state.Expiry.Sub(s.tip.LeaseExpiry).Abs() < s.state.LeaseTTL()/100
	if skip {
		s.state.Expiry = s.tip.LeaseExpiry
	}
	return skip
}

// renewedElsewhere reports, in the slot's turn, whether its holder was last heard
// from through another sidecar.
func (e *Engine) renewedElsewhere(s *slot) bool {
	return e.shared != nil && !s.tip.LeaseExpiry.Equal(s.renewed)
}

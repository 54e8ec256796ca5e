package engine

import (
	"context"

	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// A Session is one Attach stream.
type Session struct {
	number uint64
	local  bool
	notify func(lease string)
}

// A holder is the session that last used a workflow's lease.
type holder struct {
	session *Session
	lease   workflow.Lease
}

// Attach starts a session. notify, which must not block, is called with a lease
// of the session when its workflow is canceled or the lease is taken away.
func (e *Engine) Attach(local bool, notify func(lease string)) *Session {
	return &Session{number: e.sessions.Add(1), local: local, notify: notify}
}

// Detach ends a session whose peer has gone, once its calls have returned. On
// one machine that means the process has most likely died, so its leases are
// freed. A remote peer may only be cut off, and keeps them until they expire.
func (e *Engine) Detach(ctx context.Context, session *Session) {
	e.dispatch.forget(session)
	if !session.local {
		return
	}
	ids := e.loaded(func(s *slot) bool { return s.holder.Load().of(session) })
	e.each(ctx, ids, func(tx *workflow.Tx) {
		s := e.acquire(tx.ID)
		defer e.release(s)
		if h := s.holder.Load(); h.of(session) && !e.renewedElsewhere(s) { // it has not come back on a new stream
			tx.Disconnect(h.lease)
		}
	})
}

func (h *holder) of(session *Session) bool { return h != nil && h.session == session }

// bind notes which session holds the lease after a command, and tells the holder
// if somebody else has changed what it may do: by this command, or through another
// sidecar if the command has brought news of that.
func (s *slot) bind(session *Session, lease workflow.Lease, changed, news bool) {
	h := s.holder.Load()
	switch {
	case h == nil:
	case s.state.HeldBy(h.lease) && !s.state.Ended():
	case h.lease != lease && (changed || news), news && s.state.HeldBy(h.lease):
		h.session.notify(h.lease.Token)
	}
	if h != nil && !s.state.HeldBy(h.lease) {
		h = nil
	}
	// A call can still arrive on a stream that its peer has replaced.
	if session != nil && s.state.HeldBy(lease) && (h == nil || h.session.number < session.number) {
		h = &holder{session, lease}
	}
	s.holder.Store(h)
}

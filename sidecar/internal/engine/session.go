package engine

import (
	"context"
	"slices"
	"sync"

	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// A Session is one Attach stream.
type Session struct {
	number uint64
	locate func(owner string) Process
	notify func(lease string)

	mu sync.Mutex
	// owner is the last that was located. A client has only one.
	owner   string
	process *Process
}

// A Process is what a broken stream says of the process that owns a lease. The zero value
// says nothing: it may only be cut off, as behind a proxy or on another machine.
type Process struct {
	// Direct says that it holds the stream's other end itself, so it has died or left.
	Direct bool
	// Died, if set, finds out whether it has died.
	Died func() bool
}

func (p Process) isGone() bool { return p.Direct || p.Died != nil && p.Died() }

// A holder is the session that last used a workflow's lease.
type holder struct {
	session *Session
	lease   workflow.Lease
	process Process
}

// Attach starts a session. locate, which may be nil, finds the process of an execution's
// owner. notify, which must not block, is called with a lease of the session when its
// workflow is canceled or the lease is taken away.
func (e *Engine) Attach(locate func(owner string) Process, notify func(lease string)) *Session {
	return &Session{number: e.sessions.Add(1), locate: locate, notify: notify}
}

func (s *Session) processOf(owner string) Process {
	if s == nil || s.locate == nil {
		return Process{}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.process == nil || s.owner != owner {
		s.owner, s.process = owner, new(s.locate(owner))
	}
	return *s.process
}

// Detach ends a session whose peer has gone, once its calls have returned. It frees the
// leases of a process that is known to have died. Any other keeps them until they expire.
func (e *Engine) Detach(ctx context.Context, session *Session) {
	e.dispatch.forget(session)
	if session.locate == nil {
		return
	}
	processes := map[string]Process{}
	ids := e.loaded(func(s *slot) bool {
		h := s.holder.Load()
		if h.of(session) {
			processes[h.lease.WorkflowID] = h.process
		}
		return h.of(session)
	})
	ids = slices.DeleteFunc(ids, func(id string) bool { return !processes[id].isGone() })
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
		h = &holder{session, lease, session.processOf(s.state.Owner())}
	}
	s.holder.Store(h)
}

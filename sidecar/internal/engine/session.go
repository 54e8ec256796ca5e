package engine

import (
	"context"
	"slices"
	"sync"

	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// A Session is one Attach stream.
type Session struct {
	// number is higher for a later session, and never 0.
	number uint64
	locate func(owner string) Process
	notify func(lease string)

	mu sync.Mutex
	// owner and process cache the last call of locate. A client has only one owner.
	owner   string
	process *Process
}

// A Process tells whether the owner of a lease has died when its stream breaks. With the
// zero value nobody can tell: the owner may only be cut off, as behind a proxy or on
// another machine.
type Process struct {
	// Direct says that the process holds the stream's other end itself. A broken stream then
	// means that it has died or left.
	Direct bool
	// Died, if set, finds out whether the process has died.
	Died func() bool
}

func (p Process) isGone() bool { return p.Direct || p.Died != nil && p.Died() }

// A holder is the session that last used a workflow's lease.
type holder struct {
	session *Session
	lease   workflow.Lease
	process Process
}

func (h *holder) is(session *Session) bool { return h != nil && h.session == session }

// Attach starts a session. locate, which may be nil, finds the process of an execution's
// owner. notify must not block. It is called with a lease of the session when the workflow
// is canceled or the lease is taken away.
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
	e.dispatcher.Forget(session.number)
	if session.locate == nil {
		return
	}
	processes := map[string]Process{}
	ids := e.cachedIDs(func(log *cachedLog) bool {
		h := log.holder.Load()
		if h.is(session) {
			processes[log.id] = h.process
		}
		return h.is(session)
	})
	ids = slices.DeleteFunc(ids, func(id string) bool { return !processes[id].isGone() })
	e.backgroundAll(ctx, ids, func(tx *workflow.Tx) {
		log := e.acquire(tx.ID)
		defer e.release(log)
		// The holder may have come back meanwhile, on a new stream or through another sidecar.
		if h := log.holder.Load(); h.is(session) && !e.renewedElsewhere(log) {
			tx.Disconnect(h.lease)
		}
	})
}

// trackHolder notes which session holds the workflow's lease after a commit. It notifies the
// earlier holder if that has lost its lease or its workflow.
func (t *transaction) trackHolder(w *workflow.State) {
	log, session := t.log, t.caller.Session
	if w.HeldBy(t.lease) {
		log.renewed = log.tip.LeaseExpiry
	}
	h := log.holder.Load()
	if h != nil && t.mustNotify(h, w) {
		h.session.notify(h.lease.Token)
	}
	if h != nil && !w.HeldBy(h.lease) {
		h = nil
	}
	// A call can still arrive on a stream that its peer has replaced with a later one.
	if session != nil && w.HeldBy(t.lease) && (h == nil || h.session.number < session.number) {
		h = &holder{session, t.lease, session.processOf(w.Owner())}
	}
	if t.engine.renewedElsewhere(log) { // The holder has failed over, and is notified there.
		h = nil
	}
	log.holder.Store(h)
}

// mustNotify reports whether a holder has yet to hear that it cannot go on. Someone else's
// command may have stopped it here, or the store may show that one did through another sidecar.
func (t *transaction) mustNotify(h *holder, w *workflow.State) bool {
	if w.HeldBy(h.lease) && !w.Ended() {
		return false
	}
	maybeChangedElsewhere := t.reloaded && t.engine.shared != nil
	if h.lease != t.lease {
		return t.tx.Base().Changed() || maybeChangedElsewhere
	}
	return maybeChangedElsewhere && w.HeldBy(h.lease)
}

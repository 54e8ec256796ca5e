package engine

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// Sidecars that share a store have no leader and never call each other. Each does
// whatever it finds due, and the condition on an append lets one of them win. Each
// learns of the others' work by polling, and sooner if a notice arrives.
const pollEvery = time.Second

// Ready refuses if the store is out of reach, so that a caller can try another
// sidecar. It does not wait.
func (e *Engine) Ready() error {
	if store, ok := e.store.(journal.Monitored); ok {
		if err := store.Health(); err != nil {
			return refusal.New(pb.Reason_REASON_UNAVAILABLE, "the sidecar cannot use its store: %v", err)
		}
	}
	if e.shared != nil {
		if _, err := e.shared.Contact(); err != nil {
			return refusal.New(pb.Reason_REASON_UNAVAILABLE, "the sidecar cannot use its store: %v", err)
		}
	}
	return nil
}

// NoteFailover hears of a client that has several addresses. If no other sidecar can
// have this store, they had better all lead here.
func (e *Engine) NoteFailover() {
	if e.shared == nil {
		e.unshared.Do(func() {
			e.log.Warn("a client has several addresses, but no other sidecar shares this data directory: " +
				"it has none to fail over to; give it one address, or serve one PostgreSQL with --store")
		})
	}
}

// complain logs a failure of background work, unless the store is out of reach and
// has said so itself.
func (e *Engine) complain(message string, err error, attributes ...any) {
	if e.Ready() == nil {
		e.log.Error(message, append(attributes, "error", err)...)
	}
}

// at returns a reader that sees a log only while it has this head. With no other
// sidecar, the log's turn is enough for that.
func (e *Engine) at(id string, head journal.Head) journal.Reader {
	if e.shared == nil {
		return e.store
	}
	return e.shared.At(id, head)
}

// follow keeps up with the other sidecars until ctx is done.
func (e *Engine) follow(ctx context.Context) {
	defer e.shared.Listen(e.heard)()
	polls := time.NewTicker(pollEvery)
	defer polls.Stop()
	for {
		if err := e.Poll(ctx); err != nil && ctx.Err() == nil {
			e.complain("cannot look for what other sidecars have done", err)
		}
		select {
		case <-polls.C:
		case <-ctx.Done():
			return
		}
	}
}

// heard takes a notice. Timers and notifications are left to the sidecar that wrote
// them, and to the poll in case that has gone.
func (e *Engine) heard(n journal.Notice) {
	for _, id := range n.Logs {
		s := e.acquire(id)
		s.stale.Store(true)
		e.tellHolder(s)
		e.changed(id)
		e.release(s)
	}
	if bytes.Contains(n.Indexed, []byte(workflow.ReadyPrefix)) {
		e.dispatch.lookAgain()
	}
}

// tellHolder gives a workflow that is held here a turn, in which its holder hears of
// a cancel or a takeover through another sidecar.
func (e *Engine) tellHolder(s *slot) {
	if s.holder.Load() != nil {
		e.schedule(s, e.store.Now())
	}
}

// see wakes a slot's waiters if a head is news to them, and reports whether it was.
func (e *Engine) see(s *slot, head journal.Head) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if s.seen != nil && *s.seen == head {
		return false
	}
	s.seen = &head
	s.wake()
	return true
}

// Poll finds all that notices would have told, and what other sidecars have left undone.
// The store must be shared.
func (e *Engine) Poll(ctx context.Context) error {
	if err := e.Ready(); err != nil {
		return err
	}
	for _, c := range []*cursor{e.due, e.outbox} {
		c.lower(0)
		c.rouse()
	}
	e.dispatch.lookAgain()
	return errors.Join(e.pollHeads(ctx), e.pollLeases(ctx), e.pollWorkers(ctx))
}

func (e *Engine) pollHeads(ctx context.Context) error {
	ids := e.loaded(func(s *slot) bool { return s.changed != nil || s.holder.Load() != nil })
	heads, err := e.shared.Heads(ctx, ids)
	for i, head := range heads {
		s := e.acquire(ids[i])
		if e.see(s, head) {
			e.tellHolder(s)
		}
		e.release(s)
	}
	return err
}

func (e *Engine) pollLeases(ctx context.Context) error {
	now := e.store.Now()
	ids, err := e.shared.Expired(ctx, now)
	for _, id := range ids {
		if claimed, ok := strings.CutPrefix(id, claimMark); ok { // its sidecar has gone
			if release, _ := e.claimOutbox(ctx, claimed); release != nil {
				release()
			}
			continue
		}
		s := e.acquire(id)
		e.schedule(s, now)
		e.release(s)
	}
	return err
}

// maxLongReads is how many snapshots of a shared store may wait on their callers.
const maxLongReads = 3

// longSnapshot is for a call that keeps one while it sends. In a shared store each
// is one of few connections, and slow callers must leave some for the others.
func (e *Engine) longSnapshot(ctx context.Context) (_ journal.Reader, release func(), _ error) {
	leave := func() {}
	if e.shared != nil {
		if err := e.longReads.Acquire(ctx, 1); err != nil {
			return nil, nil, err
		}
		leave = func() { e.longReads.Release(1) }
	}
	snapshot, err := e.store.Snapshot(ctx)
	if err != nil {
		leave()
		return nil, nil, err
	}
	return snapshot, func() { snapshot.Close(); leave() }, nil
}

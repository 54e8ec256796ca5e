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
	"github.com/stepkeep/stepkeep/sidecar/internal/cursor"
	"github.com/stepkeep/stepkeep/sidecar/internal/logs"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// Sidecars that share a store have no leader and never call each other. Each does
// whatever it finds due, and the condition on an append lets one of them win. Each
// learns of the others' work by polling, and sooner if a notice arrives.
const pollEvery = time.Second

// Ready refuses if the store is out of reach, so that a caller can try another
// sidecar. It does not wait.
func (e *Engine) Ready() error {
	var err error
	if store, ok := e.store.(journal.Monitored); ok {
		err = store.Health()
	}
	if err == nil && e.shared != nil {
		_, err = e.shared.Contact()
	}
	if err != nil {
		return refusal.New(pb.Reason_REASON_UNAVAILABLE, "the sidecar cannot use its store: %v", err)
	}
	return nil
}

// NoteFailover is called for a client that has several addresses. It warns if no other
// sidecar can serve this store, since the client then has nowhere to fail over to.
func (e *Engine) NoteFailover() {
	if e.shared == nil {
		e.failoverWarning.Do(func() {
			e.logger.Warn("a client has several addresses, but no other sidecar shares this data directory: " +
				"it has none to fail over to; give it one address, or serve one PostgreSQL with --store")
		})
	}
}

// logFailure logs a failure of background work. A store that is out of reach has logged that itself.
func (e *Engine) logFailure(message string, err error, attributes ...any) {
	if e.Ready() == nil {
		e.logger.Error(message, append(attributes, "error", err)...)
	}
}

// readerAt returns a reader that sees a log only while it has this head. If there is no
// other sidecar, holding the log's lock is enough for that.
func (e *Engine) readerAt(id string, head journal.Head) journal.Reader {
	if e.shared == nil {
		return e.store
	}
	return e.shared.At(id, head)
}

// follow keeps up with the other sidecars until ctx is done.
func (e *Engine) follow(ctx context.Context) {
	stopListening := e.shared.Listen(e.onNotice)
	defer stopListening()
	polls := time.NewTicker(pollEvery)
	defer polls.Stop()
	for {
		if err := e.Poll(ctx); err != nil && ctx.Err() == nil {
			e.logFailure("cannot look for what other sidecars have done", err)
		}
		select {
		case <-polls.C:
		case <-ctx.Done():
			return
		}
	}
}

// onNotice reacts to another sidecar's commits. The timers and notifications that they set are
// left to that sidecar. If it dies, the poll finds them.
func (e *Engine) onNotice(n journal.Notice) {
	for _, id := range n.Logs {
		log := e.acquire(id)
		log.stale.Store(true)
		e.checkHolder(log)
		e.changed(id)
		e.wakeSteps(log) // An append of this engine may be under way, which changed would take this for.
		e.release(log)
	}
	if bytes.Contains(n.Indexed, []byte(workflow.ReadyPrefix)) {
		e.dispatcher.Rescan()
	}
}

// checkHolder schedules a transaction on a workflow whose lease is held through this sidecar.
// That tells the holder of a cancel or a takeover through another sidecar.
func (e *Engine) checkHolder(log *cachedLog) {
	if log.holder.Load() != nil {
		e.schedule(log, e.store.Now())
	}
}

// noteHead wakes a log's waiters if they have not been woken for this head, and reports whether it did.
func (e *Engine) noteHead(log *cachedLog, head journal.Head) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if log.seen != nil && *log.seen == head {
		return false
	}
	log.seen = &head
	log.wake()
	return true
}

// Poll finds all that notices would have told, and what other sidecars have left undone.
// The store must be shared.
func (e *Engine) Poll(ctx context.Context) error {
	if err := e.Ready(); err != nil {
		return err
	}
	for _, c := range []*cursor.Cursor{e.timerCursor, e.notificationCursor} {
		c.Lower(0)
		c.Notify()
	}
	e.dispatcher.Rescan()
	return errors.Join(e.pollHeads(ctx), e.pollLeases(ctx), e.dispatcher.Poll(ctx))
}

// pollHeads looks for changes to the logs that someone here waits on or holds.
func (e *Engine) pollHeads(ctx context.Context) error {
	ids := e.cachedIDs(func(log *cachedLog) bool {
		return log.changed != nil || len(log.stepWaiters) > 0 || log.holder.Load() != nil
	})
	heads, err := e.shared.Heads(ctx, ids)
	for i, head := range heads {
		log := e.acquire(ids[i])
		if e.noteHead(log, head) {
			e.wakeSteps(log)
			e.checkHolder(log)
		}
		e.release(log)
	}
	return err
}

// pollLeases schedules the workflows whose leases have expired, and clears away expired claims.
func (e *Engine) pollLeases(ctx context.Context) error {
	now := e.store.Now()
	ids, err := e.shared.Expired(ctx, now)
	for _, id := range ids {
		if claimed, ok := strings.CutPrefix(id, logs.CoordinationPrefix); ok {
			if release, _ := e.claimNotifications(ctx, claimed); release != nil {
				release()
			}
			continue
		}
		log := e.acquire(id)
		e.schedule(log, now)
		e.release(log)
	}
	return err
}

// maxLongReads is how many snapshots of a shared store may wait on their callers.
const maxLongReads = 3

// LongSnapshot returns a snapshot for a call that keeps it while sending. In a shared store
// each snapshot takes one of few connections, so slow callers must leave some for the others.
func (e *Engine) LongSnapshot(ctx context.Context) (_ journal.Reader, release func(), _ error) {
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
	return snapshot, func() {
		snapshot.Close()
		leave()
	}, nil
}

package engine

import (
	"container/heap"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/stepkeep/stepkeep/sidecar/internal/cursor"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// The engine has two sorts of timer. Those that a log stores are in a time index, which a
// cursor follows. Those of leases and claims, which are not stored, are in a heap.

const (
	// retryAfter spaces the tries of a timer that cannot be served.
	retryAfter = 5 * time.Second
	// maxRound is how many logs one round takes from an index.
	maxRound = 1000
)

// Run fires timers, delivers the outbox, sends notifications, applies retention and follows
// other sidecars until ctx is done. Each has a goroutine, so that none delays a timer.
func (e *Engine) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	if e.shared != nil {
		running.Go(func() { e.follow(ctx) })
	}
	if e.notify != nil {
		running.Go(func() { e.repeat(ctx, e.notificationCursor.Notifier, e.Notify) })
	}
	running.Go(func() { e.cleanUp(ctx, e.collections, e.collect) })
	if e.retain > 0 {
		running.Go(func() { e.cleanUp(ctx, e.sweeps, e.Sweep) })
	}
	e.repeat(ctx, e.timerCursor.Notifier, func(ctx context.Context) time.Time { return e.tick(ctx, running.Go) })
}

// repeat calls round at the time that it last returned, and whenever wake is notified.
func (e *Engine) repeat(ctx context.Context, wake cursor.Notifier, round func(context.Context) time.Time) {
	for ctx.Err() == nil {
		next := round(ctx)
		select {
		case <-cursor.After(e.store, next):
		case <-wake:
		case <-ctx.Done():
		}
	}
}

// cleanUp is repeat for a round that is too costly to run early. wake only has it look at the clock.
func (e *Engine) cleanUp(ctx context.Context, wake cursor.Notifier, round func(context.Context) time.Time) {
	var next time.Time
	e.repeat(ctx, wake, func(ctx context.Context) time.Time {
		now := e.store.Now()
		clockWentBack := next.Sub(now) > maxSweep
		if !now.Before(next) || clockWentBack {
			next = round(ctx)
		}
		return next
	})
}

// Tick serves the logs that have something due. It returns when the next one has, or zero.
// It leaves no work running.
func (e *Engine) Tick(ctx context.Context) time.Time {
	return e.tick(ctx, func(slow func()) { slow() })
}

// tick is Tick, but passes to start any work that would hold up the next round.
func (e *Engine) tick(ctx context.Context, start func(slow func())) time.Time {
	now := e.store.Now()
	ids, failed := e.takeDue(ctx, e.timerCursor, now)
	popped := e.popDue(now)
	for _, log := range popped {
		ids = append(ids, log.id)
	}
	slices.Sort(ids)
	e.inParallel(slices.Compact(ids), func(id string) { e.retryIfFailed(ctx, id, e.serveDue(ctx, id, start)) })
	for _, log := range popped {
		e.release(log)
	}

	next := nextScan(e.timerCursor, now, failed)
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.timers) > 0 && (next.IsZero() || e.timers[0].due.Before(next)) {
		return e.timers[0].due
	}
	return next
}

// takeDue returns the logs of a time index whose time has come.
func (e *Engine) takeDue(ctx context.Context, c *cursor.Cursor, now time.Time) (ids []string, failed bool) {
	ids, err := c.TakeDue(ctx, e.store, now, maxRound)
	if err != nil && ctx.Err() == nil {
		e.logFailure("cannot read what is due", err)
	}
	return ids, err != nil
}

// nextScan returns when a time index should be scanned again, or zero.
func nextScan(c *cursor.Cursor, now time.Time, failed bool) time.Time {
	if failed {
		return now.Add(retryAfter)
	}
	return c.Next()
}

// popDue takes the logs whose time has come out of the heap. The caller releases them.
func (e *Engine) popDue(now time.Time) (popped []*cachedLog) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for len(e.timers) > 0 && !e.timers[0].due.After(now) {
		log := heap.Pop(&e.timers).(*cachedLog)
		log.refs++
		popped = append(popped, log)
	}
	return popped
}

// announce tells the cursors and the dispatcher where a log is in the time indexes.
func (e *Engine) announce(id string, entries []txn.TimeEntry, holdTimer bool) {
	for _, entry := range entries {
		switch entry.Index {
		case txn.Timers:
			if !holdTimer && e.timerCursor.Lower(entry.Time) {
				e.timerCursor.Notify()
			}
		case txn.Notifications:
			if e.notificationCursor.Lower(entry.Time) {
				e.notificationCursor.Notify()
			}
		default:
			e.dispatcher.Announce(id, entry)
		}
	}
}

// announceAgain tells the cursors of a workflow's timers, by an empty transaction.
func (e *Engine) announceAgain(ctx context.Context, id string) error {
	return e.Apply(ctx, id, func(*workflow.Tx) {})
}

// wakeAll makes every timer and every wait look at the store and its clock again.
func (e *Engine) wakeAll() {
	e.mu.Lock()
	for _, log := range e.cache {
		log.wake()
		log.wakeAllSteps()
	}
	e.mu.Unlock()
	e.timerCursor.Notify()
	e.notificationCursor.Notify()
	e.sweeps.Notify()
	e.collections.Notify()
}

// schedule sets a log's timer in the heap, or clears it if due is zero. A timer is never moved
// later, because each renewal of a lease would move it. It fires early and is set again.
func (e *Engine) schedule(log *cachedLog, due time.Time) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !log.due.IsZero() {
		if !due.IsZero() && !due.Before(log.due) {
			return
		}
		heap.Remove(&e.timers, log.position)
	}
	if due.IsZero() {
		return
	}
	log.due = due
	heap.Push(&e.timers, log)
	if log.position == 0 {
		e.timerCursor.Notify()
	}
}

// A timerHeap orders cached logs by the time at which they are due.
type timerHeap []*cachedLog

func (h timerHeap) Len() int           { return len(h) }
func (h timerHeap) Less(i, j int) bool { return h[i].due.Before(h[j].due) }

func (h timerHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].position, h[j].position = i, j
}

func (h *timerHeap) Push(x any) {
	log := x.(*cachedLog)
	log.position = len(*h)
	*h = append(*h, log)
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	log := (*h)[last]
	(*h)[last] = nil
	*h = (*h)[:last]
	log.due = time.Time{}
	return log
}

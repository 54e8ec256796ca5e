package engine

import (
	"container/heap"
	"context"
	"slices"
	"sync"
	"time"
)

const (
	// retryAfter spaces the tries of a timer that cannot be served.
	retryAfter = 5 * time.Second
	// maxSleep bounds how late a timer is if the clock is set or the machine sleeps.
	maxSleep = time.Minute
)

// Run fires timers, does errands, sends notifications, applies retention and follows
// other sidecars until ctx is done.
func (e *Engine) Run(ctx context.Context) {
	var apart sync.WaitGroup // so that neither delays a timer
	defer apart.Wait()
	if e.shared != nil {
		apart.Go(func() { e.follow(ctx) })
	}
	if e.notify != nil {
		apart.Go(func() { e.repeat(ctx, e.outbox.bell, e.Notify) })
	}
	apart.Go(func() {
		var next time.Time
		e.repeat(ctx, e.sweeps, func(ctx context.Context) time.Time {
			if now := e.store.Now(); !now.Before(next) || next.Sub(now) > maxSweep {
				next = e.collect(ctx)
				if e.retain > 0 {
					next = e.Sweep(ctx)
				}
			}
			return next
		})
	})
	e.repeat(ctx, e.due.bell, e.Tick)
}

// repeat calls round at the time that it last returned, and when b rings.
func (e *Engine) repeat(ctx context.Context, b bell, round func(context.Context) time.Time) {
	for ctx.Err() == nil {
		select {
		case <-e.after(round(ctx)):
		case <-b:
		case <-ctx.Done():
		}
	}
}

// Tick serves the workflows that have something due. It returns when the next
// one has, or zero.
func (e *Engine) Tick(ctx context.Context) time.Time {
	now := e.store.Now()
	ids, failed := e.takeDue(ctx, e.due, now)
	var popped []*slot
	e.mu.Lock()
	for len(e.timers) > 0 && !e.timers[0].due.After(now) {
		s := heap.Pop(&e.timers).(*slot)
		s.refs++
		popped, ids = append(popped, s), append(ids, s.id)
	}
	e.mu.Unlock()

	slices.Sort(ids)
	e.inParallel(slices.Compact(ids), func(id string) { e.retryIfFailed(ctx, id, e.serveDue(ctx, id)) })
	for _, s := range popped {
		e.release(s)
	}

	next := e.due.next(now, failed)
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.timers) > 0 && (next.IsZero() || e.timers[0].due.Before(next)) {
		return e.timers[0].due
	}
	return next
}

// lookAgain makes every timer and every wait look at the store and its clock.
func (e *Engine) lookAgain() {
	e.mu.Lock()
	for _, s := range e.slots {
		s.wake()
	}
	e.mu.Unlock()
	e.due.rouse()
	e.outbox.rouse()
	e.sweeps.rouse()
}

// after fires by the time t of the store's clock, or never if t is zero.
func (e *Engine) after(t time.Time) <-chan time.Time {
	if t.IsZero() {
		return nil
	}
	return time.After(min(t.Sub(e.store.Now()), maxSleep))
}

// schedule sets a slot's timer, or clears it if due is zero. A timer is never
// moved later, as every call would do to it: it fires early and is set again.
func (e *Engine) schedule(s *slot, due time.Time) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !s.due.IsZero() {
		if !due.IsZero() && !due.Before(s.due) {
			return
		}
		heap.Remove(&e.timers, s.position)
	}
	if !due.IsZero() {
		s.due = due
		heap.Push(&e.timers, s)
		if s.position == 0 {
			e.due.rouse()
		}
	}
}

// A timerHeap orders slots by due time. It has the timers of leases and claims,
// which are not stored.
type timerHeap []*slot

func (h timerHeap) Len() int           { return len(h) }
func (h timerHeap) Less(i, j int) bool { return h[i].due.Before(h[j].due) }

func (h timerHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].position, h[j].position = i, j
}

func (h *timerHeap) Push(x any) {
	s := x.(*slot)
	s.position = len(*h)
	*h = append(*h, s)
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	s := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	s.due = time.Time{}
	return s
}

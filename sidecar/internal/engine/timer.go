package engine

import (
	"container/heap"
	"context"
	"time"

	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

const (
	// retryAfter spaces the tries of a timer that cannot be served.
	retryAfter = 5 * time.Second
	// maxSleep bounds how late a timer is if the clock is set or the machine sleeps.
	maxSleep = time.Minute
)

// Run fires timers until ctx is done.
func (e *Engine) Run(ctx context.Context) {
	for ctx.Err() == nil {
		select {
		case <-e.after(e.Tick(ctx)):
		case <-e.rouse:
		case <-ctx.Done():
		}
	}
}

// Tick fires the timers that are due. It returns the time of the next, or zero.
func (e *Engine) Tick(ctx context.Context) time.Time {
	now := e.store.Now()
	var due []*slot
	var ids []string
	e.mu.Lock()
	for len(e.timers) > 0 && !e.timers[0].due.After(now) {
		s := heap.Pop(&e.timers).(*slot)
		s.refs++
		due, ids = append(due, s), append(ids, s.id)
	}
	e.mu.Unlock()

	e.each(ctx, ids, (*workflow.Tx).Tick)
	for _, s := range due {
		e.release(s)
	}

	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.timers) == 0 {
		return time.Time{}
	}
	return e.timers[0].due
}

// ClockChanged makes every timer and every wait look at the clock again.
func (e *Engine) ClockChanged() {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, s := range e.slots {
		s.wake()
	}
	e.rouseTimers()
}

func (e *Engine) rouseTimers() {
	select {
	case e.rouse <- struct{}{}:
	default:
	}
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
			e.rouseTimers()
		}
	}
}

// A timerHeap orders slots by due time.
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

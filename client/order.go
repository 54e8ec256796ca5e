package client

import (
	"container/heap"
	"sync"
	"time"
)

const (
	// orderTimeout is how long an outcome is held for an earlier one that the code has not
	// asked for. Code that has changed may never ask.
	orderTimeout = 2 * time.Second
	// headStart is how long a goroutine gets to act on an outcome, before another goroutine gets
	// the outcome of a step that ran at the same time.
	headStart = 2 * time.Millisecond
	// maxHeadStarts bounds those pauses in one execution, for results and for errors each.
	maxHeadStarts = 50
)

// An order delivers outcomes to the code one at a time, in the order of the log. Code that notices
// which step ended first then notices the same on every replay.
//
// Each call has a ticket. A ticket joins the queue once its step's place in the log is known, and
// the ticket at the head of the queue is delivered next. Goroutines race again as soon as Run has
// returned, so the order cannot be exact. The most that it can do is give the earlier goroutine a
// head start.
type order struct {
	mu sync.Mutex
	// open has the steps that the code has called and that have not returned, by ID.
	open map[string]*ticket
	// queue has the tickets whose place in the log is known.
	queue ticketQueue
	// searching counts the calls that may be on record, and have yet to find their place.
	searching int
	// current is the ticket whose outcome is being delivered.
	current *ticket
	// seen is the highest sequence number that has been delivered.
	seen uint64

	last delivery
	// headStarts counts the head starts that were given after an error (true) and after a result (false).
	headStarts map[bool]int
	timer      *time.Timer
	// timedOut is set once the code has failed to ask for an earlier outcome within orderTimeout.
	timedOut bool
	// stopped is set by a halt, after which the order no longer matters.
	stopped bool
}

// A delivery is an outcome that the code has been given.
type delivery struct {
	sequence uint64
	failed   bool
	time     time.Time
}

// A ticket is one open step's place in the order.
type ticket struct {
	id        string
	searching bool
	// sequence is 0 until the step has a place.
	sequence uint64
	index    int
	// overlapped is the recorded step that ended last before this one, if it ended while this one
	// ran.
	overlapped *entry
	// seenThen is the newest outcome that the code had seen when it first made this call.
	seenThen uint64
	replayed bool
	// managed is set in a Map or a Race, whose results do not depend on the order.
	managed bool

	// The fields below are set once the step has its outcome.
	previous   string
	failed     bool
	released   chan struct{}
	heldSince  time.Time
	hasOutcome bool
}

// enter opens a ticket for a call. While a ticket is searching, no outcome is delivered.
func (o *order) enter(searching, managed bool) *ticket {
	o.mu.Lock()
	defer o.mu.Unlock()
	t := &ticket{seenThen: o.seen, managed: managed}
	o.countSearching(t, searching)
	return t
}

func (o *order) countSearching(t *ticket, searching bool) {
	switch {
	case searching && !t.searching:
		o.searching++
	case !searching && t.searching:
		o.searching--
	}
	t.searching = searching
}

// setSearching says whether a call may be about to find its place in the log.
func (o *order) setSearching(t *ticket, searching bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.countSearching(t, searching)
	o.advance()
}

// identify gives a ticket its step's ID, and the place that the step's entry has, if any.
func (o *order) identify(t *ticket, id string, e *entry) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.open == nil {
		o.open = map[string]*ticket{}
	}
	t.id = id
	o.open[id] = t
	if e != nil && e.GetSequence() != 0 {
		t.overlapped = e.overlapped
		t.seenThen = e.GetSeenSequence()
		t.replayed = true
		e.overlapped = nil // Otherwise the newest entry would keep all the others alive.
		o.place(t, e.GetSequence())
	}
	o.countSearching(t, false)
	o.advance()
}

// place moves a ticket to its place in the queue. A sequence of 0 takes it out of the queue.
func (o *order) place(t *ticket, sequence uint64) {
	if t.sequence == sequence {
		return
	}
	if t.sequence != 0 {
		heap.Remove(&o.queue, t.index)
	}
	t.sequence = sequence
	if sequence != 0 {
		heap.Push(&o.queue, t)
	}
}

// goLive notes that a step has no outcome after all, as when its failure was re-armed.
func (o *order) goLive(t *ticket) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if t.replayed {
		t.overlapped = nil
		t.replayed = false
		o.place(t, 0)
		o.advance()
	}
}

// awaitDelivery returns once the step's outcome may go to the code. No other outcome is delivered
// until leave is called.
func (o *order) awaitDelivery(t *ticket, got outcome) {
	o.mu.Lock()
	o.place(t, got.sequence)
	t.hasOutcome = true
	t.previous = got.previous
	t.failed = got.failure != nil
	o.countSearching(t, false)
	o.advance()
	if o.current == t || o.stopped || got.sequence == 0 {
		o.mu.Unlock()
		return
	}
	released := make(chan struct{})
	t.released = released
	o.mu.Unlock()
	<-released
}

// leave closes a ticket, just before its call returns.
func (o *order) leave(t *ticket) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.current == t {
		o.current = nil
		o.last = delivery{t.sequence, t.failed, time.Now()}
	}
	o.place(t, 0)
	o.countSearching(t, false)
	if o.open[t.id] == t {
		delete(o.open, t.id)
	}
	o.advance()
}

// advance releases the ticket at the head of the queue, if nothing holds it back. The caller must
// hold o.mu.
func (o *order) advance() {
	if o.stopped || o.current != nil || o.searching > 0 || len(o.queue) == 0 {
		return
	}
	t := o.queue[0]
	previous := o.open[t.previous]
	previousIsOnItsWay := previous != nil && previous.sequence == 0
	if !t.hasOutcome || previousIsOnItsWay {
		return
	}
	if delay := o.delay(t); delay > 0 {
		o.advanceIn(delay)
		return
	}
	o.current = t
	o.seen = max(o.seen, t.sequence)
	t.wake()
}

func (t *ticket) wake() {
	if t.released != nil {
		close(t.released)
		t.released = nil
	}
}

// delay returns how much longer the earliest outcome that the code has asked for must wait.
func (o *order) delay(t *ticket) time.Duration {
	if t.overlapped != nil && !t.overlapped.taken.Load() && !o.timedOut {
		if t.heldSince.IsZero() {
			t.heldSince = time.Now()
		}
		left := orderTimeout - time.Since(t.heldSince)
		if left > 0 {
			return left
		}
		o.timedOut = true
	}

	ranBesideLast := t.seenThen < o.last.sequence
	orderMatters := !t.managed && (t.replayed || o.last.failed)
	if !ranBesideLast || !orderMatters || o.headStarts[o.last.failed] >= maxHeadStarts {
		return 0
	}
	left := headStart - time.Since(o.last.time)
	if left <= 0 {
		if o.headStarts == nil {
			o.headStarts = map[bool]int{}
		}
		o.headStarts[o.last.failed]++
	}
	return left
}

func (o *order) advanceIn(delay time.Duration) {
	if o.timer != nil {
		o.timer.Reset(delay)
		return
	}
	o.timer = time.AfterFunc(delay, func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.advance()
	})
}

// stop lets every outcome through, now and later.
func (o *order) stop() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.stopped = true
	if o.timer != nil {
		o.timer.Stop()
	}
	for _, t := range o.queue {
		t.wake()
	}
}

// A ticketQueue is a heap of tickets, earliest first.
type ticketQueue []*ticket

func (q *ticketQueue) Len() int { return len(*q) }

func (q *ticketQueue) Less(i, j int) bool { return (*q)[i].sequence < (*q)[j].sequence }

func (q *ticketQueue) Swap(i, j int) {
	tickets := *q
	tickets[i], tickets[j] = tickets[j], tickets[i]
	tickets[i].index = i
	tickets[j].index = j
}

func (q *ticketQueue) Push(added any) {
	t := added.(*ticket)
	t.index = len(*q)
	*q = append(*q, t)
}

func (q *ticketQueue) Pop() any {
	last := len(*q) - 1
	t := (*q)[last]
	(*q)[last] = nil
	*q = (*q)[:last]
	return t
}

package engine

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// A slot is a workflow in memory. It is there only while a call or a watcher
// refers to it or it has a timer, which a held lease always is.
type slot struct {
	id string

	// Guarded by Engine.mu.
	refs     int
	due      time.Time // zero if it is not in the heap
	position int       // in the heap
	changed  chan struct{}
	seen     *journal.Head // in a shared store, the last head that its waiters were woken for

	// turn is held from before a command is decided until it is durable, and
	// guards the three fields below.
	turn  chan struct{}
	state *workflow.State
	tip   journal.Tip
	// renewed is the lease record as the holder's last call to this sidecar left it.
	renewed time.Time

	// stale says that state must be loaded again. Anyone may set it.
	stale atomic.Bool

	// Written in the turn, and read outside it.
	claimed atomic.Bool
	holder  atomic.Pointer[holder]
}

func (e *Engine) acquire(id string) *slot {
	e.mu.Lock()
	defer e.mu.Unlock()
	s := e.slots[id]
	if s == nil {
		s = &slot{id: id, turn: make(chan struct{}, 1)}
		e.slots[id] = s
	}
	s.refs++
	return s
}

// tryTake takes the slot's turn if it is free.
func (s *slot) tryTake() bool {
	select {
	case s.turn <- struct{}{}:
		return true
	default:
		return false
	}
}

// take waits for the slot's turn.
func (s *slot) take(ctx context.Context) error {
	if s.tryTake() { // the common case needs no look at ctx
		return nil
	}
	select {
	case s.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (e *Engine) release(s *slot) {
	e.mu.Lock()
	defer e.mu.Unlock()
	s.refs--
	if s.refs == 0 && s.due.IsZero() {
		delete(e.slots, s.id)
	}
}

// Loaded returns how many workflows are in memory.
func (e *Engine) Loaded() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return len(e.slots)
}

// loaded returns the IDs of the slots that match, in order.
func (e *Engine) loaded(match func(*slot) bool) []string {
	e.mu.Lock()
	defer e.mu.Unlock()
	var ids []string
	for id, s := range e.slots {
		if match(s) {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// nextChange returns a channel that is closed when the workflow next changes.
// Take it before reading, so that no change falls between the two.
func (e *Engine) nextChange(s *slot) <-chan struct{} {
	e.mu.Lock()
	defer e.mu.Unlock()
	if s.changed == nil {
		s.changed = make(chan struct{})
	}
	return s.changed
}

func (e *Engine) changed(id string) {
	if id == "" {
		e.lookAgain()
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.slots[id].wake()
}

func (s *slot) wake() {
	if s != nil && s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}

// await calls check after each change of a workflow, and at the time that check
// last named, if any, until it says that the wait is over.
func (e *Engine) await(ctx context.Context, id string, check func() (waiting bool, until time.Time, err error)) error {
	s := e.acquire(id)
	defer e.release(s)
	for {
		changed := e.nextChange(s)
		waiting, until, err := check()
		if !waiting || err != nil {
			return err
		}
		select {
		case <-changed:
		case <-e.after(until):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// background runs a rule that no caller waits for. If it fails, the workflow's
// timer is set so that whatever is due is still noticed.
func (e *Engine) background(ctx context.Context, id string, rule func(*workflow.Tx)) {
	e.retryIfFailed(ctx, id, e.apply(ctx, id, rule))
}

// apply runs a rule of the sidecar's own, which refuses nothing.
func (e *Engine) apply(ctx context.Context, id string, rule func(*workflow.Tx)) error {
	return e.transact(ctx, sidecar, id, func(t *turn) error {
		rule(t.tx)
		return nil
	})
}

func (e *Engine) retryIfFailed(ctx context.Context, id string, err error) {
	if err != nil && ctx.Err() == nil {
		s := e.acquire(id)
		defer e.release(s)
		e.complain("cannot update a workflow", err, "workflow", id)
		e.schedule(s, e.store.Now().Add(retryAfter))
	}
}

// each runs a background rule on several workflows at once, so that they share fsyncs.
func (e *Engine) each(ctx context.Context, ids []string, rule func(*workflow.Tx)) {
	e.inParallel(ids, func(id string) { e.background(ctx, id, rule) })
}

func (e *Engine) inParallel(ids []string, serve func(id string)) {
	var g errgroup.Group
	g.SetLimit(e.parallel)
	for _, id := range ids {
		g.Go(func() error {
			serve(id)
			return nil
		})
	}
	_ = g.Wait() // none returns an error
}

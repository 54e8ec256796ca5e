package rpc

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
)

// stallTime is how long a caller may send or receive nothing before it loses its place to a call
// that waits.
const stallTime = 2 * time.Second

var errStalled = refusal.New(pb.Reason_REASON_UNAVAILABLE, "the call stalled while others waited for its memory; send it again")

// A room is a weighted semaphore that bounds the memory which calls hold. A call whose peer has
// stalled is evicted in favour of a call that waits, so it holds up nobody for long.
type room struct {
	mu      sync.Mutex
	free    int
	holders map[*place]bool
	waiters []*place
	// newestNext alternates the end of the queue that is served. A new call then never waits
	// behind a crowd of stalled ones, and an old one still gets its turn.
	newestNext bool
}

// A place is one call's share of a room.
type place struct {
	room             *room
	size             int
	granted, evicted chan struct{}
	progress         *progress
	// onTheWire is set while the call waits for its peer.
	onTheWire bool
}

// A progress is the time at which an RPC last sent or received bytes, or last waited for something
// other than its peer.
type progress struct{ last atomic.Pointer[time.Time] }

func (p *progress) note() { p.last.Store(new(time.Now())) }

func (p *progress) hasStalled() bool { return time.Since(*p.last.Load()) >= stallTime }

func newRoom(size int) *room { return &room{free: size, holders: map[*place]bool{}} }

// enter waits for a place, which the caller must leave.
func (r *room) enter(ctx context.Context, size int, moved *progress) (*place, error) {
	p := &place{room: r, size: size, progress: moved, granted: make(chan struct{}), evicted: make(chan struct{})}
	r.mu.Lock()
	r.waiters = append(r.waiters, p)
	r.grant()
	r.mu.Unlock()
	for {
		select {
		case <-p.granted:
			return p, nil
		case <-ctx.Done():
			p.leave()
			return nil, ctx.Err()
		case <-time.After(stallTime / 8):
			moved.note()
			r.mu.Lock()
			r.grant()
			r.mu.Unlock()
		}
	}
}

// grant gives places to waiters, for as long as there is room or a stalled call to evict.
func (r *room) grant() {
	for len(r.waiters) > 0 {
		i := 0
		if r.newestNext {
			i = len(r.waiters) - 1
		}
		next := r.waiters[i]
		for next.size > r.free {
			if !r.evictOne() {
				return
			}
		}
		r.waiters = slices.Delete(r.waiters, i, i+1)
		r.newestNext = !r.newestNext
		r.holders[next] = true
		r.free -= next.size
		close(next.granted)
	}
}

func (r *room) evictOne() bool {
	for p := range r.holders {
		if p.onTheWire && p.progress.hasStalled() {
			r.vacate(p)
			close(p.evicted)
			return true
		}
	}
	return false
}

func (r *room) vacate(p *place) {
	if r.holders[p] {
		delete(r.holders, p)
		r.free += p.size
	}
}

// leave gives the place up. It can be called again, and on nil.
func (p *place) leave() {
	if p == nil {
		return
	}
	r := p.room
	r.mu.Lock()
	defer r.mu.Unlock()
	r.vacate(p)
	r.waiters = slices.DeleteFunc(r.waiters, func(waiter *place) bool { return waiter == p })
	r.grant()
}

// onWire runs a send or a receive. If the call is evicted meanwhile, onWire returns errStalled at
// once. The caller must then end the RPC, which also ends the send or the receive.
func (p *place) onWire(move func() error) error {
	p.progress.note()
	p.setOnTheWire(true)
	moved := make(chan error, 1)
	go func() { moved <- move() }()
	select {
	case err := <-moved:
		if !p.setOnTheWire(false) {
			return errStalled
		}
		return err
	case <-p.evicted:
		return errStalled
	}
}

// setOnTheWire reports whether the call still has its place.
func (p *place) setOnTheWire(on bool) bool {
	p.room.mu.Lock()
	defer p.room.mu.Unlock()
	p.onTheWire = on
	return p.room.holders[p]
}

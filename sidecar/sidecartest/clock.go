package sidecartest

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stepkeep/stepkeep/journal"
)

// Skip moves the sidecar's clock forward by d, for good. Sleeps, timeouts, retry
// delays, approvals and start times that are then due fire at once. Call
// [Sidecar.AwaitWaiting] first: a wait that begins later lasts its full time.
//
// Leases still run in real time, and so does everything in the agent: time.Now,
// [client.Now], a body's [client.Timeout] and a worker's [client.IdleTime].
func (s *Sidecar) Skip(d time.Duration) {
	s.t.Helper()
	if d < 0 {
		s.t.Fatalf("cannot skip %v: the clock only goes forward", d)
	}
	s.clock.skip(d)
}

// A clock is real time plus what has been skipped. It outlasts a restart.
type clock struct {
	skipped atomic.Int64

	mu sync.Mutex
	// listeners are called after each skip.
	listeners map[*func(string)]bool
}

func (c *clock) skip(d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.skipped.Add(int64(d))
	for changed := range c.listeners {
		(*changed)("")
	}
}

func (c *clock) listen(changed func(string)) (stop func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.listeners == nil {
		c.listeners = map[*func(string)]bool{}
	}
	c.listeners[&changed] = true
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.listeners, &changed)
	}
}

func (c *clock) now() time.Time { return c.shift(time.Now()) }

// shift returns what the clock shows at a real time. It puts the amount that it added in the name
// of the time's zone. The engine works out a lease's expiry from this time and hands it back, perhaps
// after another skip, and unshift must then subtract the amount that was added here.
func (c *clock) shift(t time.Time) time.Time {
	if t.IsZero() {
		return t
	}
	skipped := time.Duration(c.skipped.Load())
	return t.Add(skipped).In(time.FixedZone(skipped.String(), 0))
}

// unshift is the inverse of shift.
func unshift(t time.Time) time.Time {
	skipped, _ := time.ParseDuration(t.Location().String()) // The zero time was not shifted, and gives 0.
	return t.Add(-skipped)
}

// A skippingStore gives a store the clock, and keeps lease expiries in real time.
type skippingStore struct {
	journal.Store
	clock *clock
	// appended is called after each append.
	appended func()
}

func (s skippingStore) Now() time.Time { return s.clock.now() }

func (s skippingStore) Notify(changed func(log string)) (stop func()) {
	stopAppends := s.Store.Notify(changed)
	stopSkips := s.clock.listen(changed)
	return func() {
		stopAppends()
		stopSkips()
	}
}

func (s skippingStore) Append(ctx context.Context, appends ...*journal.Append) error {
	defer s.appended()
	unshifted := make([]*journal.Append, len(appends))
	for i, a := range appends {
		unshifted[i] = new(*a)
		unshifted[i].LeaseExpiry = unshift(a.LeaseExpiry)
		unshifted[i].LeaseSeen = unshift(a.LeaseSeen)
	}
	return s.Store.Append(ctx, unshifted...)
}

func (s skippingStore) Renew(ctx context.Context, log string, seen journal.Tip, expiry time.Time) error {
	seen.LeaseExpiry = unshift(seen.LeaseExpiry)
	return s.Store.Renew(ctx, log, seen, unshift(expiry))
}

func (s skippingStore) Tip(ctx context.Context, log string) (journal.Tip, error) {
	tip, err := s.Store.Tip(ctx, log)
	tip.LeaseExpiry = s.clock.shift(tip.LeaseExpiry)
	return tip, err
}

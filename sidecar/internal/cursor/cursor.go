// Package cursor follows the time indexes of a store, so that a log which waits needs no
// memory and nothing has to poll. It imports txn and the journal.
package cursor

import (
	"context"
	"math"
	"sync/atomic"
	"time"

	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

const never = math.MaxInt64

// maxSleep bounds how late a timer is if the clock is set or the machine sleeps.
const maxSleep = time.Minute

// A Cursor follows one time index.
//
// It keeps a lower bound: a time before which the index has no key. A scan starts at the
// bound, clear of deleted keys, and no scan is needed until that time has come. A scan
// raises the bound to never, and then lowers it to the first key that it leaves. Every
// commit lowers the bound to its own log's time, so a key written during a scan is not missed.
type Cursor struct {
	// Notifier wakes the goroutine that serves the cursor.
	Notifier
	index txn.TimeIndex
	bound atomic.Int64
}

// New returns a cursor whose first scan starts at the beginning of the index.
func New(index txn.TimeIndex) *Cursor {
	return &Cursor{index: index, Notifier: NewNotifier()}
}

// Lower notes that the index may have a key at time t. It reports whether the bound moved.
func (c *Cursor) Lower(t int64) bool {
	for {
		bound := c.bound.Load()
		if t >= bound {
			return false
		}
		if c.bound.CompareAndSwap(bound, t) {
			return true
		}
	}
}

// Next returns the earliest time at which the index may have a key, or zero if it has none.
func (c *Cursor) Next() time.Time {
	if t := c.bound.Load(); t != never {
		return time.Unix(0, t)
	}
	return time.Time{}
}

// Scan visits the index in order, until visit returns false. The cursor forgets each key
// for which visit returns true, so the caller must deal with those.
func (c *Cursor) Scan(ctx context.Context, r journal.Reader, visit func(t int64, id string) bool) error {
	from := c.bound.Swap(never)
	if from == never {
		return nil
	}
	for pair, err := range r.Scan(ctx, journal.Range{Space: journal.Index, Prefix: string(c.index), From: c.index.From(from)}) {
		if err != nil {
			c.Lower(from)
			return err
		}
		t, id := c.index.Parse(pair.Key)
		if !visit(t, id) {
			c.Lower(t)
			break
		}
	}
	return nil
}

// TakeDue returns the IDs of the logs whose time has come, up to a limit.
func (c *Cursor) TakeDue(ctx context.Context, r journal.Reader, now time.Time, limit int) (ids []string, err error) {
	if c.bound.Load() > now.UnixNano() {
		return nil, nil
	}
	err = c.Scan(ctx, r, func(t int64, id string) bool {
		if t > now.UnixNano() || len(ids) == limit {
			return false
		}
		ids = append(ids, id)
		return true
	})
	return ids, err
}

// A Notifier wakes one goroutine. A notification that comes before the goroutine waits is kept.
type Notifier chan struct{}

// NewNotifier returns a Notifier with no notification.
func NewNotifier() Notifier { return make(Notifier, 1) }

// Notify never blocks.
func (n Notifier) Notify() {
	select {
	case n <- struct{}{}:
	default:
	}
}

// After fires no later than time t of the store's clock. It never fires if t is zero.
func After(store journal.Store, t time.Time) <-chan time.Time {
	if t.IsZero() {
		return nil
	}
	return time.After(min(t.Sub(store.Now()), maxSleep))
}

package engine

import (
	"context"
	"math"
	"sync/atomic"
	"time"

	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

const (
	never = math.MaxInt64
	// maxRound is how many workflows one round takes from an agenda.
	maxRound = 1000
)

// A cursor follows an agenda of the index, so that a waiting workflow needs no
// memory and nothing has to poll.
//
// It knows a time before which the agenda has no key: a scan starts there, clear
// of deleted keys, and is not needed until then. A scan takes that time away and
// puts back what it leaves. Every decision puts back its own workflow's time, so
// a key that is written during a scan is not missed.
type cursor struct {
	agenda   workflow.Agenda
	earliest atomic.Int64
	bell
}

func newCursor(agenda workflow.Agenda) *cursor {
	return &cursor{agenda: agenda, bell: newBell()}
}

// lower notes that the agenda may have a key at time t, and reports if that is news.
func (c *cursor) lower(t int64) bool {
	for {
		earliest := c.earliest.Load()
		if t >= earliest {
			return false
		} else if c.earliest.CompareAndSwap(earliest, t) {
			return true
		}
	}
}

// A bell rouses one waiter, and keeps one ring for a waiter that is not yet there.
type bell chan struct{}

func newBell() bell { return make(bell, 1) }

func (b bell) rouse() {
	select {
	case b <- struct{}{}:
	default:
	}
}

// scan visits the agenda in order while visit returns true. The keys for which
// it did are the caller's to deal with.
func (c *cursor) scan(ctx context.Context, r journal.Reader, visit func(t int64, id string) bool) error {
	from := c.earliest.Swap(never)
	if from == never {
		return nil
	}
	for pair, err := range r.Scan(ctx, journal.Range{Space: journal.Index, Prefix: string(c.agenda), From: c.agenda.From(from)}) {
		if err != nil {
			c.lower(from)
			return err
		}
		if t, id := c.agenda.Parse(pair.Key); !visit(t, id) {
			c.lower(t)
			break
		}
	}
	return nil
}

// next returns when the agenda should be scanned again, or zero.
func (c *cursor) next(now time.Time, failed bool) time.Time {
	if t := c.earliest.Load(); failed {
		return now.Add(retryAfter)
	} else if t != never {
		return time.Unix(0, t)
	}
	return time.Time{}
}

// takeDue returns the workflows whose time has come.
func (e *Engine) takeDue(ctx context.Context, c *cursor, now time.Time) (ids []string, failed bool) {
	if c.earliest.Load() > now.UnixNano() {
		return nil, false
	}
	err := c.scan(ctx, e.store, func(t int64, id string) bool {
		if t > now.UnixNano() || len(ids) == maxRound {
			return false
		}
		ids = append(ids, id)
		return true
	})
	if err != nil && ctx.Err() == nil {
		e.complain("cannot read what is due", err)
	}
	return ids, err != nil
}

// announce tells the cursors of a workflow's appointments, less its timer if quiet.
func (e *Engine) announce(state *workflow.State, quiet bool) {
	for _, a := range state.Appointments() {
		switch {
		case a.Time == 0:
		case a.Agenda == workflow.Timers:
			if !quiet && e.due.lower(a.Time) {
				e.due.rouse()
			}
		case a.Agenda == workflow.Outbox:
			if e.outbox.lower(a.Time) {
				e.outbox.rouse()
			}
		default:
			e.dispatch.announce(a)
		}
	}
}

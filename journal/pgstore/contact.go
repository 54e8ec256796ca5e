package pgstore

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

const (
	// heartbeatEvery is how often the database is asked for the time, and retryEvery how
	// often while it is out of reach.
	heartbeatEvery = 500 * time.Millisecond
	retryEvery     = 100 * time.Millisecond
	// heartbeatTimeout is how long a silent database still counts as within reach.
	heartbeatTimeout = 3 * time.Second
	// logEvery is how often the reason is logged while it stays out of reach.
	logEvery = 10 * time.Second
)

// contact tracks the database's clock, and whether the database can be used.
//
// One connection outside the pools sends a heartbeat twice a second. A heartbeat reads the
// database's time, and checks all that the store relies on. The first heartbeat that succeeds
// begins a period of contact, and the first that fails ends it. Every statement runs under the
// period's context. So when contact is lost, the statements under way end at once, and new ones
// fail without being sent. The engine asks since when contact has been unbroken, because an
// agent could not renew its lease while there was none.
type contact struct {
	period atomic.Pointer[period]
	clock  atomic.Pointer[clockSample]
	// fake replaces the clock, for tests.
	fake func() time.Time
	// poke asks for a heartbeat at once.
	poke chan struct{}
	// logged is when the reason for an outage was last logged.
	logged time.Time
	// mark is what the connection has left in its session. See [Store.claimSession].
	mark string
	// waiter is when the oldest statement that waits for a standby began. waiterSeen is
	// when a heartbeat first found it waiting. A wait of more than stallTime is a stall.
	waiter, waiterSeen time.Time
	stallTime          time.Duration
}

// A period is a time of unbroken contact. Its context is canceled when it ends, with the reason as the cause.
type period struct {
	ctx   context.Context
	end   context.CancelCauseFunc
	since time.Time
}

func newPeriod(since time.Time) *period {
	ctx, end := context.WithCancelCause(context.Background())
	return &period{ctx: ctx, end: end, since: since}
}

// A clockSample pairs the database's time with a moment of this machine's monotonic clock.
type clockSample struct {
	dbTime, localTime time.Time
	// resumed is the database's time after the last stall, or after the last long gap
	// between two samples, as when this process was frozen.
	resumed time.Time
	// stalled says that commits are waiting for a synchronous standby that does not answer.
	stalled bool
}

// at returns the database's time at a moment of the local clock.
func (r *clockSample) at(localTime time.Time) time.Time {
	return r.dbTime.Add(localTime.Sub(r.localTime))
}

func (c *contact) now() time.Time {
	if c.fake != nil {
		return c.fake()
	}
	return c.clock.Load().at(time.Now())
}

// requestHeartbeat makes the next heartbeat come at once.
func (c *contact) requestHeartbeat() {
	select {
	case c.poke <- struct{}{}:
	default:
	}
}

// longGap is the longest time between two heartbeats that is no break in contact.
const longGap = heartbeatEvery + heartbeatTimeout

// since implements [journal.Sharing.Contact].
func (c *contact) since() (time.Time, error) {
	period := c.period.Load()
	last := c.clock.Load()
	switch {
	case period.ctx.Err() != nil:
		return time.Time{}, context.Cause(period.ctx)
	case time.Since(last.localTime) > longGap:
		return time.Time{}, errors.New("PostgreSQL has not been heard from lately")
	case last.stalled:
		return time.Time{}, errNoStandby
	case last.resumed.After(period.since):
		return last.resumed, nil
	}
	return period.since, nil
}

// addSample notes that the database gave its time at some moment between asked and answered.
// The clock is moved only as far as that requires, so that it does not jitter with the network.
func (c *contact) addSample(dbTime, asked, answered time.Time) {
	stalled := !c.waiter.IsZero() && asked.Sub(c.waiterSeen) > c.stallTime
	next := &clockSample{dbTime: dbTime, localTime: answered, stalled: stalled}
	if last := c.clock.Load(); last != nil {
		// The database's time is now between what it gave and that plus the round trip.
		latest := dbTime.Add(answered.Sub(asked))
		predicted := last.at(answered)
		if predicted.After(latest) {
			next.dbTime = latest
		} else if predicted.After(dbTime) {
			next.dbTime = predicted
		}
		next.resumed = last.resumed
		if last.stalled || answered.Sub(last.localTime) > longGap {
			next.resumed = next.dbTime
			if c.fake != nil {
				next.resumed = c.fake()
			}
		}
	}
	c.clock.Store(next)
}

// heartbeat reads the clock, checks the receipts, and begins a period of contact if there is none.
func (s *Store) heartbeat(ctx context.Context, conn *pgx.Conn) error {
	var dbTime time.Time
	var durable, readOnly bool
	asked := time.Now()
	var waiter pgtype.Timestamptz
	var mark string
	const ask = `SELECT clock_timestamp(), current_setting('synchronous_commit') <> 'off',
		current_setting('transaction_read_only')::boolean,
		(SELECT min(query_start) FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND usename = session_user), ` + markColumn
	err := conn.QueryRow(ctx, ask).Scan(&dbTime, &durable, &readOnly, &waiter, &mark)
	switch {
	case err != nil:
		return err
	case mark != s.contact.mark: // A pooler's mode can change while it runs.
		return errPooled
	case readOnly: // A primary is made read only before a switchover.
		return errors.New("it has become read only")
	case !durable:
		return errNotDurable
	}
	if !waiter.Time.Equal(s.contact.waiter) {
		s.contact.waiter = waiter.Time
		s.contact.waiterSeen = time.Now()
	}
	answered := time.Now()
	if err := s.witnessHeartbeat(ctx, conn); err != nil {
		return err
	}
	s.contact.addSample(dbTime, asked, answered)
	if s.contact.clock.Load().stalled {
		s.logOutage(errNoStandby, false)
	}
	if last := s.contact.period.Load(); last == nil || last.ctx.Err() != nil {
		s.contact.period.Store(newPeriod(s.contact.now()))
		if last != nil {
			s.log.Info("PostgreSQL is back")
		}
	}
	return nil
}

// keepContact sends heartbeats and notices until lifetime ends. It reconnects after each failure.
func (s *Store) keepContact(lifetime context.Context, conn *pgx.Conn) {
	// The first connection must be closed even if the store was closed before this began.
	for conn != nil || lifetime.Err() == nil {
		var err error
		if conn == nil {
			ctx, cancel := context.WithTimeout(lifetime, callTimeout)
			conn, err = s.connect(ctx, true)
			cancel()
		}
		if err == nil {
			err = s.runHeartbeats(lifetime, conn)
		}
		if err != nil && lifetime.Err() == nil {
			s.loseContact(flatten(err))
		}
		if conn != nil {
			hangUp(conn)
			conn = nil
		}
		sleep(lifetime, retryEvery)
	}
}

// runHeartbeats sends heartbeats and notices on one connection, until it fails or lifetime ends.
func (s *Store) runHeartbeats(lifetime context.Context, conn *pgx.Conn) error {
	withTimeout := func(send func(context.Context, *pgx.Conn) error) error {
		ctx, cancel := context.WithTimeout(context.Background(), heartbeatTimeout)
		defer cancel()
		err := send(ctx, conn)
		if err != nil && ctx.Err() != nil {
			return errSilent
		}
		return err
	}
	ticker := time.NewTicker(heartbeatEvery)
	defer ticker.Stop()
	err := withTimeout(s.heartbeat)
	for err == nil {
		select {
		case <-ticker.C:
			err = withTimeout(s.heartbeat)
		case <-s.contact.poke:
			err = withTimeout(s.heartbeat)
		case <-s.outgoing.ready:
			err = withTimeout(s.sendNotices)
		case <-lifetime.Done():
			return withTimeout(s.sendNotices)
		}
		sleep(lifetime, noticeGap)
	}
	return err
}

var (
	errSilent    = errors.New("it does not answer")
	errNoStandby = errors.New("PostgreSQL does not finish commits, most likely as its synchronous standby does not answer")
)

// logOutage logs why the store cannot be used, if the outage has just begun or was last logged long ago.
func (s *Store) logOutage(cause error, justBegun bool) {
	if justBegun || time.Since(s.contact.logged) >= logEvery {
		s.log.Error("cannot use PostgreSQL; calls are refused until it is back", "error", cause)
		s.contact.logged = time.Now()
	}
}

// loseContact ends the period of contact, and resets the pools, whose connections have most likely
// broken too. If the period has ended already, cause replaces the reason that calls are given.
func (s *Store) loseContact(cause error) {
	ended := newPeriod(time.Time{})
	ended.end(fmt.Errorf("PostgreSQL is out of reach: %w", cause))
	last := s.contact.period.Swap(ended)
	s.logOutage(cause, last.ctx.Err() == nil)
	if last.ctx.Err() == nil {
		last.end(context.Cause(ended.ctx))
		s.pool.Reset()
		s.snapshots.Reset()
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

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
	// beatEvery is how often the database is asked for the time, and retryEvery how
	// often while it is out of reach.
	beatEvery  = 500 * time.Millisecond
	retryEvery = 100 * time.Millisecond
	// beatTimeout is how long a silent database still counts as within reach.
	beatTimeout = 3 * time.Second
	// logEvery is how often the reason is logged while it stays out of reach.
	logEvery = 10 * time.Second
)

// contact is what one connection, which does little else, knows of the database: its
// clock, and whether it can be used.
type contact struct {
	spell  atomic.Pointer[spell]
	clock  atomic.Pointer[reading]
	fake   func() time.Time
	poke   chan struct{}
	logged time.Time
	// mark is what the connection has left in its session.
	mark string
	// waiter is when the oldest statement that waits for a standby began, and
	// waiterSeen when a beat first found it so. After stallTime that is a stall.
	waiter, waiterSeen time.Time
	stallTime          time.Duration
}

// A spell is a time of unbroken contact. Its context ends with it, and so does every
// statement under way. Until the next spell, each fails at once.
type spell struct {
	ctx   context.Context
	end   context.CancelCauseFunc
	since time.Time
}

// A reading is the database's time at a moment of this machine's monotonic clock.
type reading struct {
	theirs, ours time.Time
	// resumed is the database's time after the last long gap between two readings,
	// as when this process was frozen, or after the last stall.
	resumed time.Time
	// stalled says that commits are waiting for a synchronous standby in vain.
	stalled bool
}

func (r *reading) at(ours time.Time) time.Time { return r.theirs.Add(ours.Sub(r.ours)) }

func (c *contact) now() time.Time {
	if c.fake != nil {
		return c.fake()
	}
	return c.clock.Load().at(time.Now())
}

// doubt has the next beat come at once.
func (c *contact) doubt() {
	select {
	case c.poke <- struct{}{}:
	default:
	}
}

const longGap = beatEvery + beatTimeout

func (c *contact) since() (time.Time, error) {
	spell, last := c.spell.Load(), c.clock.Load()
	switch {
	case spell.ctx.Err() != nil:
		return time.Time{}, context.Cause(spell.ctx)
	case time.Since(last.ours) > longGap:
		return time.Time{}, errors.New("PostgreSQL has not been heard from lately")
	case last.stalled:
		return time.Time{}, errNoStandby
	case last.resumed.After(spell.since):
		return last.resumed, nil
	}
	return spell.since, nil
}

// read notes that the database gave its time between asked and answered. The clock
// is moved only as far as that requires, so that it does not jitter with the network.
func (c *contact) read(theirs, asked, answered time.Time) {
	next := &reading{theirs: theirs, ours: answered, stalled: !c.waiter.IsZero() && asked.Sub(c.waiterSeen) > c.stallTime}
	if last := c.clock.Load(); last != nil {
		if guess, latest := last.at(answered), theirs.Add(answered.Sub(asked)); guess.After(latest) {
			next.theirs = latest
		} else if guess.After(theirs) {
			next.theirs = guess
		}
		next.resumed = last.resumed
		if last.stalled || answered.Sub(last.ours) > longGap {
			next.resumed = next.theirs
			if c.fake != nil {
				next.resumed = c.fake()
			}
		}
	}
	c.clock.Store(next)
}

// beat reads the clock, checks the receipts, and begins a spell if there is none.
func (s *Store) beat(ctx context.Context, conn *pgx.Conn) error {
	var theirs time.Time
	var durable, readOnly bool
	asked := time.Now()
	var waiter pgtype.Timestamptz
	var mark string
	const ask = `SELECT clock_timestamp(), current_setting('synchronous_commit') <> 'off', current_setting('transaction_read_only')::boolean,
		(SELECT min(query_start) FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND usename = session_user), ` + markColumn
	err := conn.QueryRow(ctx, ask).Scan(&theirs, &durable, &readOnly, &waiter, &mark)
	switch {
	case err != nil:
		return err
	case mark != s.contact.mark: // a pooler's mode can change while it runs
		return errPooled
	case readOnly: // as a primary is made before a switchover
		return errors.New("it has become read only")
	case !durable:
		return errNotDurable
	}
	if !waiter.Time.Equal(s.contact.waiter) {
		s.contact.waiter, s.contact.waiterSeen = waiter.Time, time.Now()
	}
	answered := time.Now()
	if err := s.watch(ctx, conn); err != nil {
		return err
	}
	s.contact.read(theirs, asked, answered)
	if s.contact.clock.Load().stalled {
		s.complain(errNoStandby, false)
	}
	if last := s.contact.spell.Load(); last == nil || last.ctx.Err() != nil {
		next := &spell{since: s.contact.now()}
		next.ctx, next.end = context.WithCancelCause(context.Background())
		s.contact.spell.Store(next)
		if last != nil {
			s.log.Info("PostgreSQL is back")
		}
	}
	return nil
}

// keepContact beats and sends notices until life ends.
func (s *Store) keepContact(life context.Context, conn *pgx.Conn) {
	for conn != nil || life.Err() == nil { // a store that is closed at once must still hang up
		var err error
		if conn == nil {
			ctx, cancel := context.WithTimeout(life, callTimeout)
			conn, err = s.connect(ctx, true)
			cancel()
		}
		if err == nil {
			err = s.converse(life, conn)
		}
		if err != nil && life.Err() == nil {
			s.lose(plain(err))
		}
		if conn != nil {
			hangUp(conn)
			conn = nil
		}
		pause(life, retryEvery)
	}
}

// converse uses a connection until it fails or life ends.
func (s *Store) converse(life context.Context, conn *pgx.Conn) error {
	within := func(talk func(context.Context, *pgx.Conn) error) error {
		ctx, cancel := context.WithTimeout(context.Background(), beatTimeout)
		defer cancel()
		err := talk(ctx, conn)
		if err != nil && ctx.Err() != nil {
			return errSilent
		}
		return err
	}
	beats := time.NewTicker(beatEvery)
	defer beats.Stop()
	for err := within(s.beat); ; pause(life, noticeGap) {
		if err != nil {
			return err
		}
		select {
		case <-beats.C:
			err = within(s.beat)
		case <-s.contact.poke:
			err = within(s.beat)
		case <-s.outgoing.ready:
			err = within(s.sendNotices)
		case <-life.Done():
			return within(s.sendNotices)
		}
	}
}

var (
	errSilent    = errors.New("it does not answer")
	errNoStandby = errors.New("PostgreSQL does not finish commits, most likely as its synchronous standby does not answer")
)

// complain logs why the store cannot be used, if that is news or was last said long ago.
func (s *Store) complain(cause error, news bool) {
	if news || time.Since(s.contact.logged) >= logEvery {
		s.log.Error("cannot use PostgreSQL; calls are refused until it is back", "error", cause)
		s.contact.logged = time.Now()
	}
}

// lose ends the spell, and the connections of the pools have most likely gone with it.
// If it has ended already, this is the newer reason why there is no other.
func (s *Store) lose(cause error) {
	ended := &spell{}
	ended.ctx, ended.end = context.WithCancelCause(context.Background())
	ended.end(fmt.Errorf("PostgreSQL is out of reach: %w", cause))
	last := s.contact.spell.Swap(ended)
	s.complain(cause, last.ctx.Err() == nil)
	if last.ctx.Err() == nil {
		last.end(context.Cause(ended.ctx))
		s.pool.Reset()
		s.snapshots.Reset()
	}
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

// Package pgstore is the [journal.Store] on PostgreSQL, which several processes can share.
//
// Every change is sent in one round trip, and commits without a further word from the client.
// A process that is frozen or cut off therefore holds no lock that another would wait for. The
// exception is one that is cut off part of the way through sending a change. Its row locks last
// until the server drops the connection, which takes about 30 seconds.
//
// The hard parts are each explained once: [contact] (is the database usable), [Store.apply]
// (a commit in doubt), [barrier] (reads and synchronous standbys), [witness] (a database that
// has gone back in time), [Store.admit] (seals) and [Store.claimSession] (poolers).
package pgstore

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/stepkeep/stepkeep/journal"
)

// A Store is a [journal.Store] in one schema of a PostgreSQL database.
type Store struct {
	reader
	target
	format int
	log    *slog.Logger
	// id tells this process's notices and reservations from those of others.
	id        int64
	exclusive bool
	// lostSeal is what the store is sealed with if it loses commits.
	lostSeal string

	// A caller holds a connection of pool for one statement, and one of snapshots for
	// as long as it likes. The pools are separate so that a slow reader holds up no commit.
	pool, snapshots *pgxpool.Pool
	appends         batcher[*change]
	lookups         batcher[*lookup]
	barrier         barrier
	durable         durableHeads
	witness         witness
	contact         contact
	outgoing        outgoing
	local           listeners[string]
	fullUntil       atomic.Int64

	lifetime   context.Context
	end        context.CancelFunc
	background sync.WaitGroup
	users      sync.WaitGroup // calls and snapshots

	mu     sync.Mutex
	closed bool
}

var (
	_ journal.Store      = (*Store)(nil)
	_ journal.BulkReader = (*Store)(nil)
)

const (
	// callTimeout ends a statement whose connection alone has gone silent.
	callTimeout = 20 * time.Second
	// bulkTimeout is that of a statement that may touch millions of rows.
	bulkTimeout = 10 * time.Minute
	// fullTime is how long the store counts as full after a write has found it so.
	fullTime = 10 * time.Second
)

// enter keeps the store open until s.users.Done is called.
func (s *Store) enter(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return journal.ErrClosed
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	s.users.Add(1)
	return nil
}

// call runs a statement with attempt, for a caller that has not called enter.
func (s *Store) call(ctx context.Context, timeout time.Duration, statement func(context.Context) error) error {
	if err := s.enter(ctx); err != nil {
		return err
	}
	defer s.users.Done()
	return s.attempt(timeout, statement)
}

// attempt runs a statement until it ends, times out or contact is lost. A caller's
// context does not stop it: that would cost the connection, and leave a commit in doubt.
//
// Nothing times out while commits wait for a standby, since a second try would only wait again.
func (s *Store) attempt(timeout time.Duration, statement func(context.Context) error) error {
	period := s.contact.period.Load()
	if period.ctx.Err() != nil {
		return notSent{context.Cause(period.ctx)}
	}
	ctx, cancel := context.WithCancel(period.ctx)
	defer cancel()
	timer := time.AfterFunc(timeout, func() {
		for ctx.Err() == nil && s.contact.clock.Load().stalled {
			sleep(ctx, heartbeatEvery)
		}
		cancel()
	})
	defer timer.Stop()
	err := statement(ctx)
	switch {
	case err == nil:
		return nil
	case period.ctx.Err() != nil:
		return context.Cause(period.ctx)
	case ctx.Err() != nil:
		// The context's error is not wrapped, since the caller would take it for its own deadline.
		return fmt.Errorf("PostgreSQL has not answered for %v", timeout)
	}
	return s.classify(err)
}

// The SQLSTATE codes that the store acts on. Those that start with SK are raised in functions.sql.
const (
	codeNotDurable     = "SK001"
	codeSealed         = "SK003"
	codeReplaced       = "SK004"
	codeLost           = "SK005"
	codeDiskFull       = "53100"
	codeDataCorrupted  = "XX001"
	codeIndexCorrupted = "XX002"
)

// classify turns a statement's error into the store's. If the error suggests that the
// store can no longer be used, it asks for a heartbeat to find out.
func (s *Store) classify(err error) error {
	if errors.Is(err, errWaitCanceled) {
		return err
	}
	refused, _ := errors.AsType[*pgconn.PgError](err)
	if refused == nil || refused.SeverityUnlocalized != "ERROR" { // The connection has ended.
		s.contact.requestHeartbeat()
		return flatten(err)
	}
	switch refused.Code {
	case codeNotDurable:
		s.contact.requestHeartbeat()
		return notSent{errNotDurable}
	case codeSealed, codeReplaced, codeLost:
		s.contact.requestHeartbeat()
		return notSent{s.explain(refused)}
	case codeDiskFull:
		s.fullUntil.Store(time.Now().Add(fullTime).UnixNano())
	case codeDataCorrupted, codeIndexCorrupted:
		return fmt.Errorf("%w: %w", journal.ErrDamaged, err)
	}
	return err
}

// flatten keeps only the text of a connection's error, because the error may wrap a context's. It also
// joins the lines of a failure to connect, which has a line for each try, and drops those that repeat.
func flatten(err error) error {
	var tries []string
	for line := range strings.Lines(err.Error()) {
		tries = append(tries, strings.TrimSpace(line))
	}
	return errors.New(strings.Join(slices.Compact(tries), " "))
}

// A notSent is the error of a statement that surely had no effect.
type notSent struct{ error }

var errNotDurable = errors.New("synchronous_commit is off, so a commit could be lost after it was acknowledged; " +
	"turn it on for this role, or add synchronous_commit=on to the URL")

// Now implements [journal.Store]. It follows the database's clock, not this machine's.
func (s *Store) Now() time.Time { return s.contact.now() }

// Room implements [journal.Store]. PostgreSQL does not tell how much space it has, so
// the store knows only when a write has just failed for the lack of it.
func (s *Store) Room() error {
	if time.Now().UnixNano() < s.fullUntil.Load() {
		return fmt.Errorf("%w: PostgreSQL could not extend a file", journal.ErrNoSpace)
	}
	return nil
}

// Notify implements [journal.Store].
func (s *Store) Notify(changed func(log string)) (stop func()) { return s.local.add(changed) }

// Sharing implements [journal.Store].
func (s *Store) Sharing() journal.Sharing { return sharing{s} }

// Close implements [journal.Store].
func (s *Store) Close() error {
	s.mu.Lock()
	closed := s.closed
	s.closed = true
	s.mu.Unlock()
	if closed {
		return journal.ErrClosed
	}
	s.users.Wait()
	s.end()
	s.background.Wait()
	s.pool.Close()
	s.snapshots.Close()
	return nil
}

package pgstore

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/stepkeep/stepkeep/journal"
)

// snapshotWait bounds the wait for a connection. Without it, callers that each hold one
// snapshot and wait for a second could deadlock.
const snapshotWait = 10 * time.Second

// A snapshot is a read-only transaction.
type snapshot struct {
	reader
	store *Store

	mu   sync.Mutex
	conn *pgxpool.Conn // nil once it is closed
}

// Snapshot implements [journal.Store].
func (s *Store) Snapshot(ctx context.Context) (journal.Snapshot, error) {
	if err := s.enter(ctx); err != nil {
		return nil, err
	}
	v := &snapshot{store: s}
	find := func(ctx context.Context, l *lookup) { s.lookUpBy(ctx, v.queryConn, []*lookup{l}) }
	v.reader = reader{sql: s.sql, query: v.queryConn, find: find}
	var from primary
	err := s.attempt(callTimeout, func(attempt context.Context) (err error) {
		wait, cancel := context.WithTimeout(attempt, snapshotWait)
		defer cancel()
		stop := context.AfterFunc(ctx, cancel)
		defer stop()
		v.conn, err = s.snapshots.Acquire(wait)
		if errors.Is(err, context.DeadlineExceeded) {
			return errors.New("all connections for reading are in use; raise pool_max_conns in the store's URL if this goes on")
		}
		if err != nil {
			return err
		}
		// PostgreSQL takes a transaction's snapshot at its first query, so one is made here.
		text, err := askText(attempt, v.conn.Conn(), "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SELECT "+primaryColumn)
		from = primary(text)
		return err
	})
	if err == nil {
		err = s.confirm(ctx, from)
	}
	if err == nil {
		return v, nil
	}
	if v.conn != nil {
		v.conn.Release()
	}
	s.users.Done()
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return nil, err
}

func (v *snapshot) queryConn(ctx context.Context, statement string, args, columns []any, row func() error) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.conn == nil {
		return journal.ErrClosed
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return v.store.queryOn(v.conn, statement, args, columns, row)
}

// Close implements [journal.Snapshot].
func (v *snapshot) Close() {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.conn == nil {
		return
	}
	// If this fails, the pool drops the connection, which is still in its transaction.
	_ = v.store.attempt(callTimeout, func(ctx context.Context) error {
		_, err := v.conn.Exec(ctx, "ROLLBACK")
		return err
	})
	v.conn.Release()
	v.conn = nil
	v.store.users.Done()
}

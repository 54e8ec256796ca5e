package pgstore

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

// lockWait is how long the server gets to notice that a process has gone, and to free its locks.
const lockWait = 2 * time.Second

// admit decides whether a new connection may use the store.
//
// A seal is a note in the store that keeps sidecars out, as during a migration or a restore.
// Each connection takes a shared advisory lock before it looks for a seal, and [Store.Reseal]
// needs the exclusive lock. So no process uses a store that Reseal has sealed, not even one that
// was cut off or frozen meanwhile. A process that has the store to itself takes the exclusive
// lock, and only on its first connection.
//
// The first connection also locks the store's row, which is a write. So a period of contact begins
// only once a synchronous standby has all that the primary shows. After a restart it may not.
func (s *Store) admit(ctx context.Context, conn *pgx.Conn, first bool) error {
	if s.exclusive && !first {
		return nil
	}
	if err := s.lock(ctx, conn); err != nil {
		return err
	}
	var format int
	var seal string
	look := s.schema.sql("SELECT format, seal FROM stepkeep.store")
	if first {
		look += " FOR SHARE"
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err := conn.QueryRow(ctx, look).Scan(&format, &seal)
	switch {
	case first && errors.Is(err, context.DeadlineExceeded):
		return errNoStandby
	case err != nil:
		return err
	case format < s.format && !s.exclusive: // The database has gone back to before its upgrade.
		return s.sealLost(ctx, conn)
	case format != s.format:
		return s.schema.newer(format, s.format)
	case seal != "" && !s.exclusive:
		return s.schema.sealed(seal)
	}
	return nil
}

func (s schema) sealed(seal string) error {
	reason, _, _ := strings.Cut(seal, "\n")
	return fmt.Errorf("schema %q is sealed: %s", s, reason)
}

// lock takes the shared or the exclusive lock. During Open it waits a little, since a process
// that has just ended may still hold the lock. It polls, because a queued request for the lock
// would block the new connections of running sidecars.
//
// The exclusive lock is lost with its connection, and another process may get in before it is
// taken again. So the connection that Open makes also locks s.id: while that is held, the
// exclusive lock has been held all along.
func (s *Store) lock(ctx context.Context, conn *pgx.Conn) error {
	try := "SELECT pg_try_advisory_lock_shared($1, $2)"
	taken := "a move or a restore is under way; try again when that has ended"
	if s.exclusive {
		try = "SELECT pg_try_advisory_lock($1, $2)"
		taken = "a sidecar, a move or a restore has it open; stop every one of them"
	}
	opening := s.contact.period.Load() == nil
	for giveUp := time.Now().Add(lockWait); ; sleep(ctx, retryEvery) {
		var got bool
		err := conn.QueryRow(ctx, try, useLock, s.schema.lockKey()).Scan(&got)
		switch {
		case err == nil && got && opening && s.exclusive:
			_, err = conn.Exec(ctx, "SELECT pg_advisory_lock($1)", s.id)
			return err
		case err != nil || got:
			return err
		case !opening || time.Now().After(giveUp):
			return fmt.Errorf("schema %q is in use: %s", s.schema, taken)
		}
	}
}

// ErrNoStore is the error of an Open with [Options.MustExist] that finds none.
var ErrNoStore = errors.New("it holds no store")

// exists refuses a schema that has no store.
func (s schema) exists(ctx context.Context, conn *pgx.Conn) error {
	var has bool
	err := conn.QueryRow(ctx, "SELECT to_regclass($1) IS NOT NULL", s.sql("stepkeep.store")).Scan(&has)
	if err != nil || has {
		return err
	}
	return fmt.Errorf("schema %q: %w", s, ErrNoStore)
}

// Sealed returns the store's seal, or nothing if it has none.
func (s *Store) Sealed(ctx context.Context) (seal string, _ error) {
	err := s.query(ctx, s.schema.sql("SELECT seal FROM stepkeep.store"), nil, []any{&seal}, func() error { return nil })
	return seal, err
}

// Reseal replaces the store's seal, on condition that the present seal equals old. An empty seal means
// none. While the store has a seal, an Open that is not [Options.Exclusive] fails with the seal's first
// line. An unsealed store is sealed only if no other process can have used it since it was opened.
func (s *Store) Reseal(ctx context.Context, old, seal string) error {
	update := func(old, seal string) error {
		return s.whileSealed(ctx, old, s.schema.sql("UPDATE stepkeep.store SET seal = $1"), seal)
	}
	if old != "" {
		return update(old, seal)
	}
	if err := s.checkAlone(ctx); err != nil {
		return err
	}
	if err := update("", seal); err != nil {
		return err
	}
	err := s.checkAlone(ctx)
	if errors.Is(err, errNotAlone) { // Another process may have got in just before the commit.
		undoErr := update(seal, "")
		return errors.Join(err, undoErr)
	}
	return err
}

var errNotAlone = errors.New("the connection that kept other processes out of PostgreSQL has broken; try again")

// checkAlone fails unless this process has held the exclusive lock ever since Open. See [Store.lock].
func (s *Store) checkAlone(ctx context.Context) error {
	var broken bool
	err := s.query(ctx, "SELECT pg_try_advisory_xact_lock_shared($1)", []any{s.id}, []any{&broken}, func() error { return nil })
	if err == nil && broken {
		return errNotAlone
	}
	return err
}

// Erase deletes all that the store holds, on condition that it has this seal, which stays.
func (s *Store) Erase(ctx context.Context, seal string) error {
	if seal == "" {
		return errors.New("only a sealed store can be erased")
	}
	return s.whileSealed(ctx, seal, s.schema.sql("TRUNCATE stepkeep.logs, stepkeep.records, stepkeep.listings; "+nextEpoch))
}

// whileSealed runs a statement in a transaction, on condition that the store has this seal.
func (s *Store) whileSealed(ctx context.Context, seal, statement string, args ...any) error {
	if !s.exclusive {
		return errors.New("only a process that has the store to itself can seal or erase it")
	}
	if err := s.enter(ctx); err != nil {
		return err
	}
	defer s.users.Done()
	look := s.schema.sql("SELECT seal = $1, " + primaryColumn + " FROM stepkeep.store FOR UPDATE")
	var on primary
	err := s.attempt(bulkTimeout, func(ctx context.Context) error {
		return pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
			var same bool
			if err := tx.QueryRow(ctx, look, seal).Scan(&same, &on); err != nil {
				return err
			}
			if !same {
				return fmt.Errorf("somebody else has changed the seal of schema %q", s.schema)
			}
			_, err := tx.Exec(ctx, statement, args...)
			return err
		})
	})
	if err != nil {
		return err
	}
	return s.confirm(context.WithoutCancel(ctx), on) // The commit's own wait for a standby may have been canceled.
}

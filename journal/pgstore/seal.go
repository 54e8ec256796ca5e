package pgstore

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// admit decides whether a new connection may use the store. Each takes a shared lock
// before it looks for a seal, and a seal is set only under the exclusive lock. So no
// process uses a sealed store, not even one that was cut off or frozen meanwhile.
//
// Of a process that has the store to itself, only the first connection takes a lock.
func (s *Store) admit(ctx context.Context, conn *pgx.Conn, first bool) error {
	lock, taken := "SELECT pg_try_advisory_lock_shared($1, $2)", "it is being migrated or restored; try again when that has ended"
	if s.exclusive && !first {
		return nil
	} else if s.exclusive {
		lock, taken = "SELECT pg_try_advisory_lock($1, $2)", "another process has it open; stop every sidecar that uses it"
	}
	var got bool
	if err := conn.QueryRow(ctx, lock, useLock, s.schema.lockKey()).Scan(&got); err != nil {
		return err
	} else if !got {
		return fmt.Errorf("schema %q: %s", s.schema, taken)
	}
	var format int
	var seal string
	switch err := conn.QueryRow(ctx, s.schema.sql("SELECT format, seal FROM stepkeep.store")).Scan(&format, &seal); {
	case err != nil:
		return err
	case format != s.format:
		return s.schema.newer(format, s.format)
	case seal != "" && !s.exclusive:
		return fmt.Errorf("schema %q: %s", s.schema, seal)
	}
	return nil
}

// Seal makes every later Open that is not exclusive fail with the given reason, or with
// none lifts the seal. The store must have been opened with [Options.Exclusive].
func (s *Store) Seal(ctx context.Context, reason string) error {
	if !s.exclusive {
		return errors.New("only a process that has the store to itself can seal it")
	}
	return s.call(ctx, callTimeout, func(ctx context.Context) error {
		_, err := s.pool.Exec(ctx, s.schema.sql("UPDATE stepkeep.store SET seal = $1"), reason)
		return err
	})
}

package pgstore

import (
	"context"
	"embed"
	"fmt"
	"hash/crc32"
	"io/fs"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

// The file schema/N.sql takes a store from format N-1 to format N. A released one
// never changes.
//
//go:embed schema
var migrations embed.FS

//go:embed functions.sql
var functions string

// A schema is the name of the PostgreSQL schema that holds a store.
type schema string

// sql points a statement, which is written for the default schema, at this one.
func (s schema) sql(statement string) string {
	return strings.ReplaceAll(statement, "stepkeep.", pgx.Identifier{string(s)}.Sanitize()+".")
}

// An advisory lock is named by one of these and a hash of the schema.
const (
	migrationLock int32 = 0x736b0001 // held while the schema is looked at or changed
	useLock       int32 = 0x736b0002 // shared by every connection, unless one process has the store to itself
)

func (s schema) lockKey() int32 { return int32(crc32.ChecksumIEEE([]byte(s))) }

// migrate brings the schema to the format of the last of steps, in one transaction.
// Processes that start together queue for a lock, and all but the first find nothing to do.
func (s schema) migrate(ctx context.Context, conn *pgx.Conn, steps fs.FS) (format int, _ error) {
	files, err := fs.ReadDir(steps, "schema")
	if err != nil {
		return 0, err
	}
	return len(files), pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
		// The others must not wait long for a process that freezes with the lock.
		if _, err := tx.Exec(ctx, "SET LOCAL idle_in_transaction_session_timeout = '10s'"); err != nil {
			return err
		}
		if _, err := tx.Exec(ctx, "SELECT pg_advisory_xact_lock($1, $2)", migrationLock, s.lockKey()); err != nil {
			return err
		}
		has, err := s.ensureStore(ctx, tx)
		switch {
		case err != nil:
		case has > len(files):
			err = s.newer(has, len(files))
		case has < len(files):
			err = s.lockForUpgrade(ctx, tx, has, len(files))
		}
		if err != nil {
			return err
		}
		if has < len(files) {
			if err := s.upgrade(ctx, tx, steps, has, len(files)); err != nil {
				return err
			}
		}
		return s.defineFunctions(ctx, tx)
	})
}

// upgrade runs the steps after format has. It notes the new format only at the end, since
// a publication can forbid the update of the table store until step 2 has run.
func (s schema) upgrade(ctx context.Context, tx pgx.Tx, steps fs.FS, has, wants int) error {
	for format := has + 1; format <= wants; format++ {
		step, err := fs.ReadFile(steps, fmt.Sprintf("schema/%d.sql", format))
		if err != nil {
			return err
		}
		if _, err := tx.Exec(ctx, s.sql(string(step))); err != nil {
			return fmt.Errorf("bringing schema %q to format %d: %w", s, format, err)
		}
	}
	_, err := tx.Exec(ctx, s.sql("UPDATE stepkeep.store SET format = $1"), wants)
	return err
}

// defineFunctions replaces the schema's functions unless they are those of functions.sql.
// They differ after an upgrade, and after the schema has been renamed or copied.
func (s schema) defineFunctions(ctx context.Context, tx pgx.Tx) error {
	const compare = `SELECT count(*) = 3 FROM pg_proc JOIN pg_namespace n ON n.oid = pronamespace
		WHERE nspname = $1 AND proname IN ('append', 'append_together', 'witness') AND strpos($2, '$$' || prosrc || '$$') > 0`
	script := s.sql(functions)
	var current bool
	err := tx.QueryRow(ctx, compare, string(s), script).Scan(&current)
	if err != nil || current {
		return err
	}
	if _, err := tx.Exec(ctx, script); err != nil {
		return fmt.Errorf("defining the functions of schema %q: %w", s, err)
	}
	return nil
}

// lockForUpgrade keeps every other process out until the transaction ends, and fails if one
// has the store open. Such a process is of an older release, and would go on writing beside events
// that it cannot read. A process of this release takes its lock only after the upgrade, and
// an older one that connects afterwards finds the new format and is refused.
func (s schema) lockForUpgrade(ctx context.Context, tx pgx.Tx, has, wants int) error {
	for giveUp := time.Now().Add(lockWait); ; sleep(ctx, retryEvery) {
		var got bool
		err := tx.QueryRow(ctx, "SELECT pg_try_advisory_xact_lock($1, $2)", useLock, s.lockKey()).Scan(&got)
		if err != nil || got {
			return err
		}
		if time.Now().After(giveUp) {
			return fmt.Errorf("schema %q must be upgraded from format %d to %d, and an older stepkeep still has it open; "+
				"stop every older sidecar, then start this one again", s, has, wants)
		}
	}
}

// ensureStore returns the format of the store. If there is no store, it creates one of format 0.
func (s schema) ensureStore(ctx context.Context, tx pgx.Tx) (format int, err error) {
	var hasSchema, hasStore bool
	err = tx.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = $1),
		EXISTS (SELECT FROM pg_tables WHERE schemaname = $1 AND tablename = 'store')`, string(s)).Scan(&hasSchema, &hasStore)
	if err != nil {
		return 0, err
	}
	if hasStore {
		err = tx.QueryRow(ctx, s.sql("SELECT format FROM stepkeep.store")).Scan(&format)
		return format, err
	}
	create := s.sql("CREATE TABLE stepkeep.store (format integer NOT NULL, seal text NOT NULL); INSERT INTO stepkeep.store VALUES (0, '')")
	if !hasSchema { // IF NOT EXISTS would need the right to create a schema, even where it exists.
		create = "CREATE SCHEMA " + pgx.Identifier{string(s)}.Sanitize() + "; " + create
	}
	if _, err := tx.Exec(ctx, create); err != nil {
		return 0, fmt.Errorf("creating schema %q: %w", s, err)
	}
	return 0, nil
}

func (s schema) newer(has, reads int) error {
	return fmt.Errorf("schema %q has format %d, and this version reads format %d; upgrade stepkeep", s, has, reads)
}

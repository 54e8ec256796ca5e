package pgstore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"

	"github.com/jackc/pgx/v5"
)

// settings are made on each connection, for these reasons:
//
//   - Every statement here should use a primary key. The planner would choose otherwise while the tables are small.
//   - A frozen process must not hold back vacuuming for long with a snapshot.
//   - A machine that has vanished must not keep its locks and connections for the system's default of two hours.
//   - Warnings must arrive, since a warning is the only sign that a wait for a standby was canceled.
const settings = `SET default_transaction_isolation = 'read committed'; SET plan_cache_mode = force_generic_plan;
	SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off;
	SET enable_memoize = off; SET jit = off; SET max_parallel_workers_per_gather = 0; SET idle_in_transaction_session_timeout = '10min';
	SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 4; SET tcp_user_timeout = '30s';
	SET client_min_messages = warning`

// resetSession drops what a pooler's earlier client may have left in a session.
const resetSession = "DEALLOCATE ALL; UNLISTEN *; SELECT pg_advisory_unlock_all()"

// configure makes the settings that the store relies on. It comes before any statement is prepared.
func (s *Store) configure(ctx context.Context, conn *pgx.Conn) error {
	_, err := conn.Exec(ctx, resetSession+"; "+settings)
	if err != nil || s.synchronousCommit == "" {
		return err
	}
	_, err = conn.Exec(ctx, "SELECT set_config('synchronous_commit', $1, false)", s.synchronousCommit)
	return err
}

// markColumn selects what [markSession] has left in the session.
const markColumn = "coalesce(current_setting('stepkeep.mark', true), '')"

// markChecks is how often each of two connections must find its own mark.
const markChecks = 8

var errPooled = errors.New("a pooler in transaction or statement mode shares its sessions between connections, " +
	"and a sidecar needs its own for locks, settings and LISTEN; connect directly, or set pool_mode = session for this database or user")

// claimSession marks the session of the connection that sends heartbeats, and fails if the
// connection cannot keep that session to itself. It must come before anything else that
// stays in a session, which a pooler would hand to its other clients.
//
// A pooler in transaction mode looks like one in session mode to a lone client, which it
// gives the same session each time. So a second connection marks its session too. If the
// pooler reuses the last session, the second mark replaces the first. If it takes sessions
// in turn, two statements in a row find different marks.
func (s *Store) claimSession(ctx context.Context, conn *pgx.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	s.contact.mark = rand.Text()
	direct, err := markSession(ctx, conn, s.contact.mark)
	if err != nil || direct {
		return err
	}
	other, err := s.dial(ctx)
	if err != nil {
		return fmt.Errorf("the pooler gives no second connection, so its pool may be too small: %w", err)
	}
	defer hangUp(other)
	otherMark := rand.Text()
	if _, err := markSession(ctx, other, otherMark); err != nil {
		return err
	}
	if err := checkMark(ctx, conn, s.contact.mark); err != nil {
		return err
	}
	return checkMark(ctx, other, otherMark)
}

// markSession leaves a mark in a session, and reports whether the connection leads straight
// to the server. A pooler makes up the process ID that it announces to its client.
func markSession(ctx context.Context, conn *pgx.Conn, mark string) (direct bool, _ error) {
	pid, err := askText(ctx, conn, "SET stepkeep.mark = '"+mark+"'; SELECT pg_backend_pid()")
	return pid == strconv.FormatUint(uint64(conn.PgConn().PID()), 10), err
}

func checkMark(ctx context.Context, conn *pgx.Conn, mark string) error {
	for range markChecks {
		found, err := askText(ctx, conn, "SELECT "+markColumn)
		if err != nil {
			return err
		}
		if found != mark {
			return errPooled
		}
	}
	return nil
}

// askText runs statements without preparing them, and returns the one value that the last selects.
func askText(ctx context.Context, conn *pgx.Conn, statements string) (string, error) {
	results, err := conn.PgConn().Exec(ctx, statements).ReadAll()
	if err != nil {
		return "", err
	}
	return string(results[len(results)-1].Rows[0][0]), nil
}

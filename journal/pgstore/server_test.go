package pgstore

import (
	"strings"
	"testing"

	"github.com/stepkeep/stepkeep/internal/pgtest"
	"github.com/stepkeep/stepkeep/journal"
)

func TestAPrimaryIsTrustedNoFurtherThanAFailoverAllows(t *testing.T) {
	t.Parallel()
	server, ctx := pgtest.Start(t), t.Context()
	url := server.NewURL()
	head := write(t, open(t, url), "log", journal.Head{})
	_, err := server.Connect(t).Exec(ctx, "ALTER SYSTEM SET synchronous_standby_names = 'absent'")
	ok(t, err)
	server.Restart(t)
	s, conn := open(t, url), server.Connect(t)
	configure := func(setting string) {
		for _, statement := range []string{"ALTER SYSTEM SET " + setting, "SELECT pg_reload_conf()"} {
			_, err := conn.Exec(ctx, statement)
			ok(t, err)
		}
	}

	t.Run("a resend waits for the standby as the commit did", func(t *testing.T) {
		done := make(chan error, 1)
		go func() { done <- s.Append(ctx, next("log", head, "v")) }()
		waiter := func(after int) (pid int) {
			eventually(t, "a commit waits for the standby", func() bool {
				if len(done) > 0 {
					t.Fatalf("with no standby the append gave %v", <-done)
				}
				ok(t, conn.QueryRow(ctx, "SELECT coalesce(max(pid), 0) FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND pid <> $1", after).Scan(&pid))
				return pid != 0
			})
			return pid
		}
		first := waiter(0)
		_, err := conn.Exec(ctx, "SELECT pg_terminate_backend($1)", first) // which leaves it on the primary alone
		ok(t, err)
		waiter(first)
		configure("synchronous_standby_names = ''")
		ok(t, <-done)
	})

	t.Run("a primary that stops taking writes is left", func(t *testing.T) {
		configure("default_transaction_read_only = on")
		eventually(t, "contact is given up", func() bool {
			_, err := s.Sharing().Contact()
			return err != nil && strings.Contains(err.Error(), "read only")
		})
	})
}

// A plan is kept for long after the tables have grown.
func TestNoPlanWalksATableThatWasOnceSmall(t *testing.T) {
	t.Parallel()
	server, ctx := pgtest.Shared(t), t.Context()
	s := open(t, server.NewURL())
	write(t, s, "log", journal.Head{})
	conn := server.Connect(t)
	exec := func(statement string, args ...any) {
		_, err := conn.Exec(ctx, s.schema.sql(statement), args...)
		ok(t, err)
	}
	use := func() {
		var args arguments
		a := next("passing", journal.Head{}, "v")
		a.Head, a.Writes = journal.Head{}, []journal.Write{{Space: journal.Entries, Key: "k", Delete: true}, {Space: journal.Index, Key: "k", Delete: true}}
		args.add(a)
		exec(s.sql.append, s.id, args.logs, args.expected, args.heads, args.seen, args.expiries, args.drops,
			args.records.of, args.records.keys, args.records.values, args.listings.of, args.listings.keys, args.listings.values)
		exec(s.sql.lookUp, [][]byte{[]byte("none")}, [][]byte{[]byte("k")})
	}
	exec("INSERT INTO stepkeep.listings VALUES ('', ''); ANALYZE stepkeep.logs, stepkeep.records, stepkeep.listings")
	exec(session)
	exec("BEGIN")
	use()
	exec(`INSERT INTO stepkeep.logs SELECT int4send(i), '', 0, false FROM generate_series(1, 100) i;
		INSERT INTO stepkeep.records SELECT int4send(i), '', '' FROM generate_series(1, 100) i;
		INSERT INTO stepkeep.listings SELECT int4send(i), '' FROM generate_series(1, 100) i`)
	use()
	for _, table := range []string{"logs", "records", "listings"} {
		var read int
		ok(t, conn.QueryRow(ctx, "SELECT pg_stat_get_xact_tuples_returned($1::regclass)", s.schema.sql("stepkeep."+table+"_pkey")).Scan(&read))
		if read >= 100 {
			t.Errorf("%d rows of %s were read", read, table)
		}
	}
}

func TestTheServerSoonDropsTheConnectionsOfAMachineThatHasGone(t *testing.T) {
	t.Parallel()
	var seconds int
	ok(t, open(t, pgtest.Shared(t).NewURL()).pool.QueryRow(t.Context(), `SELECT current_setting('tcp_keepalives_idle')::integer +
		current_setting('tcp_keepalives_interval')::integer * current_setting('tcp_keepalives_count')::integer`).Scan(&seconds))
	if seconds <= 0 || seconds > 60 {
		t.Errorf("they keep their locks for %d s", seconds)
	}
}

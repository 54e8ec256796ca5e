package pgstore

import (
	"context"
	"crypto/rand"
	"fmt"
	"testing"
	"time"

	"github.com/stepkeep/stepkeep/internal/testing/pgtest"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
	"github.com/stepkeep/stepkeep/journal"
)

func TestAPrimaryIsTrustedNoFurtherThanAFailoverAllows(t *testing.T) {
	t.Parallel()
	server, ctx := pgtest.Start(t), t.Context()
	s, err := Open(ctx, server.NewURL(), Options{Logger: quiet.Logger, stallTime: time.Millisecond})
	ok(t, err)
	defer s.Close()
	defer server.Crash() // or else a failure would leave the store waiting
	conn := server.Connect(t)
	configure := func(setting string) {
		for _, statement := range []string{"ALTER SYSTEM SET " + setting, "SELECT pg_reload_conf()"} {
			_, err := conn.Exec(ctx, statement)
			ok(t, err)
		}
	}
	waiter := func(but int) (pid int) {
		ok(t, conn.QueryRow(ctx, "SELECT coalesce(max(pid), 0) FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND pid <> $1",
			but).Scan(&pid))
		return pid
	}

	configure("synchronous_standby_names = 'absent'")
	done, first := make(chan error, 1), 0
	done <- nil
	appending, giveUp := context.WithCancel(ctx)
	defer giveUp()
	poll.Until(t, "a commit waits for the standby", func() bool {
		if len(done) > 0 { // the setting had yet to take effect
			ok(t, <-done)
			go func() { done <- s.Append(appending, next(rand.Text(), journal.Head{}, "v")) }()
		}
		first = waiter(0)
		return first != 0
	})
	poll.Until(t, "the stall is noticed", refuses(s, "standby"))
	ok(t, s.attempt(time.Millisecond, func(ctx context.Context) error {
		_, err := s.pool.Exec(ctx, "SELECT pg_sleep(0.05)") // nothing times out meanwhile
		return err
	}))

	_, err = conn.Exec(ctx, "SELECT pg_terminate_backend($1)", first) // which leaves it on the primary alone
	ok(t, err)
	poll.Until(t, "the resend waits too", func() bool { return len(done) > 0 || waiter(first) != 0 })
	server.Crash()
	poll.Until(t, "the crash is noticed", refuses(s, "out of reach"))
	giveUp()
	server.Restart(t)
	conn = server.Connect(t)
	poll.Until(t, "the new connection waits for the standby", func() bool { return inContact(s) || waiter(0) != 0 })
	if inContact(s) {
		t.Error("it uses a primary that shows what its standby lacks")
	} else if err := <-done; err == nil {
		t.Error("an append was acknowledged with no standby")
	}
	configure("synchronous_standby_names = ''")
	poll.Until(t, "it is back", func() bool { return inContact(s) })

	configure("default_transaction_read_only = on")
	poll.Until(t, "a primary that takes no writes is left", refuses(s, "read only"))
}

func TestASchemaCanBeRenamed(t *testing.T) {
	t.Parallel()
	server := pgtest.Shared(t)
	url := server.NewURL()
	old := open(t, url)
	head := write(t, old, "log", journal.Head{})
	ok(t, old.Close())
	_, err := server.Connect(t).Exec(t.Context(), fmt.Sprintf("ALTER SCHEMA %s RENAME TO %[1]s_new", old.schema))
	ok(t, err)
	successor, renamed := open(t, url), open(t, url+"_new")
	ok(t, renamed.Append(t.Context(), next("log", head, "v"), next("other", journal.Head{}, "v")))
	if got, err := successor.Head(t.Context(), "other"); got != (journal.Head{}) || err != nil {
		t.Errorf("the schema that took its name has %v, %v", got, err)
	}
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
		a.Head, a.Writes = journal.Head{}, []journal.Write{{
			Space:  journal.Entries,
			Key:    "k",
			Delete: true,
		}, {Space: journal.Index, Key: "k", Delete: true}}
		args.add(a)
		exec(s.sql.append, s.id, args.logs, args.expected, args.heads, args.seen, args.expiries, args.drops,
			args.records.of, args.records.keys, args.records.values, args.listings.of, args.listings.keys, args.listings.values)
		exec(s.sql.extend, []byte("none"), []byte{1}, []byte{2}, 0, 0, [][]byte{{1}}, [][]byte{{1}})
		exec(s.sql.lookUp, [][]byte{[]byte("none")}, [][]byte{[]byte("k")})
	}
	exec("INSERT INTO stepkeep.listings VALUES ('', ''); ANALYZE stepkeep.logs, stepkeep.records, stepkeep.listings")
	exec(settings)
	exec("BEGIN")
	use()
	exec(`INSERT INTO stepkeep.logs SELECT int4send(i), '', 0, false FROM generate_series(1, 100) i;
		INSERT INTO stepkeep.records SELECT int4send(i), '', '' FROM generate_series(1, 100) i;
		INSERT INTO stepkeep.listings SELECT int4send(i), '' FROM generate_series(1, 100) i`)
	use()
	for _, table := range []string{"logs", "records", "listings"} {
		var read int
		ok(t, conn.QueryRow(ctx, "SELECT pg_stat_get_xact_tuples_returned($1::regclass)",
			s.schema.sql("stepkeep."+table+"_pkey")).Scan(&read))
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

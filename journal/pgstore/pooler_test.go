package pgstore

import (
	"errors"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/stepkeep/stepkeep/internal/testing/pgtest"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
	"github.com/stepkeep/stepkeep/journal"
)

func TestAPoolerThatSharesSessionsIsRefused(t *testing.T) {
	t.Parallel()
	for name, settings := range map[string][]string{
		"transactions":         {"pool_mode = transaction"},
		"statements":           {"pool_mode = statement"},
		"one session":          {"pool_mode = transaction", "default_pool_size = 1"},
		"sessions in turn":     {"pool_mode = transaction", "server_round_robin = 1"},
		"sessions that forget": {"pool_mode = transaction", "server_reset_query_always = 1"},
	} {
		t.Run(name, func(t *testing.T) {
			server, ctx := pgtest.Shared(t), t.Context()
			pooler := server.Pooler(t, settings...)
			if name == "sessions in turn" {
				fillPool(t, pooler, 2)
			}
			for _, url := range []string{server.NewURL(), server.NewURL() + "&default_query_exec_mode=simple_protocol"} {
				s, err := Open(ctx, pooler.Through(url), quiet)
				if err == nil {
					_ = s.Close()
				}
				if !errors.Is(err, errPooled) {
					t.Fatalf("Open gave %v", err)
				}
				if _, err := Open(ctx, url, Options{MustExist: true}); !errors.Is(err, ErrNoStore) {
					t.Errorf("looking for a store afterwards gave %v", err)
				}
			}
		})
	}
}

// fillPool has a pooler in transaction mode open so many sessions.
func fillPool(t *testing.T, pooler *pgtest.Pooler, sessions int) {
	for range sessions {
		conn, err := pgx.Connect(t.Context(), "postgres://test@"+pooler.Addr+"/postgres?sslmode=disable")
		ok(t, err)
		defer conn.Close(t.Context())
		tx, err := conn.Begin(t.Context())
		ok(t, err)
		defer func() { ok(t, tx.Commit(t.Context())) }()
	}
}

func TestTwoSchemasShareAPoolerInSessionMode(t *testing.T) {
	t.Parallel()
	server, ctx := pgtest.Shared(t), t.Context()
	pooler := server.Pooler(t, "pool_mode = session")
	prodURL, stagingURL := pooler.Through(server.NewURL()), pooler.Through(server.NewURL())
	prod, staging, peer := open(t, prodURL+"&synchronous_commit=remote_apply"), open(t, stagingURL), open(t, prodURL)

	heard := make(chan journal.Notice, 1)
	stop := peer.Sharing().Listen(func(notice journal.Notice) {
		select {
		case heard <- notice:
		default:
		}
	})
	var head journal.Head
	poll.Until(t, "a notice arrives", func() bool {
		head = write(t, prod, "log", head)
		return len(heard) > 0
	})
	stop()
	if got, err := staging.Head(ctx, "log"); got != (journal.Head{}) || err != nil {
		t.Errorf("the other schema has %v, %v", got, err)
	}
	var setting string
	ok(t, prod.pool.QueryRow(ctx, "SHOW synchronous_commit").Scan(&setting))
	if setting != "remote_apply" {
		t.Errorf("synchronous_commit is %q", setting)
	}

	alone := Options{Logger: quiet.Logger, Exclusive: true}
	if _, err := Open(ctx, prodURL, alone); err == nil || !strings.Contains(err.Error(), "is in use") {
		t.Errorf("beside a sidecar, a move got %v", err)
	}
	ok(t, errors.Join(prod.Close(), peer.Close()))
	mover, err := Open(ctx, prodURL, alone) // the pooler keeps their sessions, but not their locks
	ok(t, err)
	ok(t, errors.Join(mover.Reseal(ctx, "", "it has moved"), mover.Close()))
	if _, err := Open(ctx, prodURL, quiet); err == nil || !strings.Contains(err.Error(), "it has moved") {
		t.Errorf("after the seal, Open gave %v", err)
	}
	write(t, staging, "log", journal.Head{}) // in sessions that the other schema has used
}

func TestAPoolerThatBeginsToShareSessionsIsLeft(t *testing.T) {
	t.Parallel()
	server := pgtest.Shared(t)
	pooler := server.Pooler(t, "pool_mode = session", "server_round_robin = 1")
	s := open(t, pooler.Through(server.NewURL()))
	head := write(t, s, "log", journal.Head{})
	pooler.SetMode(t, "transaction")
	fillPool(t, pooler, 2)
	poll.Until(t, "the mode is noticed", refuses(s, "pool_mode = session"))
	pooler.SetMode(t, "session")
	poll.Until(t, "it is back", func() bool { return inContact(s) })
	write(t, s, "log", head)
}

func TestNoSearchPathLeadsAnAppendToAnotherSchema(t *testing.T) {
	t.Parallel()
	server, ctx := pgtest.Shared(t), t.Context()
	prod, staging := open(t, server.NewURL()), open(t, server.NewURL())
	conn := server.Connect(t)
	ok(t, failure(conn.Exec(ctx, "SET search_path = "+string(staging.schema))))
	a := next("log", journal.Head{}, "v")
	a.Writes = append(a.Writes, journal.Write{Space: journal.Index, Key: "k"})
	var args arguments
	args.add(a)
	ok(t, failure(conn.Exec(ctx, prod.sql.appendTogether, prod.id, args.logs, args.expected, args.heads, args.seen, args.expiries,
		args.drops,
		args.records.of, args.records.keys, args.records.values, args.listings.of, args.listings.keys, args.listings.values)))
	for s, want := range map[*Store]int{prod: 3, staging: 0} {
		const count = "SELECT count(*) FROM (SELECT FROM stepkeep.logs UNION ALL SELECT FROM stepkeep.records UNION ALL SELECT FROM stepkeep.listings) r"
		var rows int
		ok(t, conn.QueryRow(ctx, s.schema.sql(count)).Scan(&rows))
		if rows != want {
			t.Errorf("a schema has %d rows, want %d", rows, want)
		}
	}
}

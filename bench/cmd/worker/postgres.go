package main

import (
	"context"
	"strings"

	"github.com/jackc/pgx/v5"
)

// These match postgres.sh.
const (
	postgresAddr = "127.0.0.1:15432"
	postgresURL  = "postgres://bench@" + postgresAddr + "/postgres?sslmode=disable"
)

func onPostgres() bool { return strings.HasSuffix(*peer, "-postgres") }

// postgresAccepts makes a whole connection, because PostgreSQL listens before it is ready for one.
func postgresAccepts() error {
	ctx := context.Background()
	conn, err := pgx.Connect(ctx, postgresURL)
	if err != nil {
		return err
	}
	return conn.Close(ctx)
}

// postgresGrowth returns a function that adds what PostgreSQL has written since, for
// each of some steps. It adds nothing for a peer that uses none.
func postgresGrowth() func(r result, steps int) result {
	if !onPostgres() {
		return func(r result, _ int) result { return r }
	}
	sizes := func() (wal, stored float64) {
		ctx := context.Background()
		conn := must(pgx.Connect(ctx, postgresURL))
		defer conn.Close(ctx)
		check(conn.QueryRow(ctx, "SELECT pg_current_wal_lsn() - '0/0', pg_database_size(current_database())").Scan(&wal, &stored))
		return wal, stored
	}
	wal0, stored0 := sizes()
	return func(r result, steps int) result {
		wal, stored := sizes()
		r["wal_bytes_per_step"], r["stored_bytes_per_step"] = (wal-wal0)/float64(steps), (stored-stored0)/float64(steps)
		return r
	}
}

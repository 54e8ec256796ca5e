package pgstore

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/stepkeep/stepkeep/internal/testing/pgtest"
	"github.com/stepkeep/stepkeep/journal"
)

func TestADatabaseMayPublishAllItsTables(t *testing.T) {
	t.Parallel()
	server, ctx := pgtest.Shared(t), t.Context()
	server.Exec(t, "DROP DATABASE IF EXISTS published WITH (FORCE)", "CREATE DATABASE published")
	newURL := func() string { return strings.Replace(server.NewURL(), "/postgres?", "/published?", 1) }
	older := newURL()
	place, err := parse(older)
	ok(t, err)
	conn, err := pgx.ConnectConfig(ctx, place.config.ConnConfig)
	ok(t, err)
	defer hangUp(conn)
	ok(t, failure(place.schema.migrate(ctx, conn, released(t, 1))))
	ok(t, failure(conn.Exec(ctx, "CREATE PUBLICATION everything FOR ALL TABLES")))

	for _, url := range []string{older, newURL()} {
		s, err := Open(ctx, url, Options{Logger: quiet.Logger, Exclusive: true})
		ok(t, err)
		defer s.Close()
		head := write(t, s, "log", write(t, s, "log", journal.Head{}))
		unlist := journal.Write{Space: journal.Index, Key: "k", Delete: true}
		ok(t, s.Append(ctx, &journal.Append{Log: "log", Expect: head, Drop: true, Writes: []journal.Write{unlist}}))
		ok(t, s.Reseal(ctx, "", "sealed"))
		ok(t, s.Erase(ctx, "sealed"))
	}
}

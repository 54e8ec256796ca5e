package pgstore

import (
	"io/fs"
	"strings"
	"sync"
	"testing"
	"testing/fstest"

	"github.com/stepkeep/stepkeep/internal/pgtest"
	"github.com/stepkeep/stepkeep/journal"
)

func TestProcessesThatStartTogetherMakeOneSchema(t *testing.T) {
	t.Parallel()
	url := pgtest.Shared(t).NewURL()
	var starting sync.WaitGroup
	for range 8 {
		starting.Go(func() {
			s, err := Open(t.Context(), url, quiet)
			if err == nil {
				defer s.Close()
				err = s.Append(t.Context(), next(s.sender(), journal.Head{}, "v"))
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	starting.Wait()
}

func TestAMigrationRunsOnceOrNotAtAll(t *testing.T) {
	t.Parallel()
	server, ctx := pgtest.Shared(t), t.Context()
	url := server.NewURL()
	s := open(t, url)
	write(t, s, "log", journal.Head{})
	ok(t, s.Close())
	first, err := fs.ReadFile(migrations, "schema/1.sql")
	ok(t, err)
	migrate := func(second string) error {
		steps := fstest.MapFS{"schema/1.sql": {Data: first}, "schema/2.sql": {Data: []byte("UPDATE stepkeep.records SET value = value || '+'::bytea; " + second)}}
		_, err := s.schema.migrate(ctx, server.Connect(t), steps)
		return err
	}
	if err := migrate("SELECT 1 / 0"); err == nil {
		t.Error("a step that fails went through")
	}
	var together sync.WaitGroup
	for range 4 {
		together.Go(func() {
			if err := migrate("SELECT"); err != nil {
				t.Error(err)
			}
		})
	}
	together.Wait()
	var value []byte
	ok(t, server.Connect(t).QueryRow(ctx, s.schema.sql("SELECT value FROM stepkeep.records")).Scan(&value))
	if string(value) != "v+" {
		t.Errorf("the value has become %q", value)
	}
	if _, err := Open(ctx, url, quiet); err == nil || !strings.Contains(err.Error(), "has format 2, and this version reads format 1; upgrade") {
		t.Errorf("opening a newer store gave %v", err)
	}
}

func TestARoleNeedsOnlyItsOwnSchema(t *testing.T) {
	t.Parallel()
	server := pgtest.Shared(t)
	url := server.NewURL()
	_, name, _ := strings.Cut(url, "schema=")
	url = strings.Replace(url, "test@", name+"@", 1)
	conn := server.Connect(t)
	_, err := conn.Exec(t.Context(), "CREATE ROLE "+name+" LOGIN")
	ok(t, err)
	if _, err := Open(t.Context(), url, quiet); err == nil || !strings.Contains(err.Error(), "permission denied") {
		t.Errorf("with no right to make a schema: %v", err)
	}
	_, err = conn.Exec(t.Context(), "CREATE SCHEMA AUTHORIZATION "+name)
	ok(t, err)
	write(t, open(t, url), "log", journal.Head{})
}

func TestABadURLIsRefusedWithoutItsPassword(t *testing.T) {
	t.Parallel()
	at := pgtest.Shared(t).Addr
	for url, want := range map[string]string{
		"postgres://test:hunter2%zz@" + at + "/postgres":                       "percent-encode",
		"postgres://test:hunter2@" + at + "/postgres?sslmode=maybe":            "sslmode",
		"postgres://test:hunter2@" + at + "/postgres?schema=My-Schema":         `"My-Schema" cannot name the schema`,
		"postgres://test:hunter2@" + at + "/postgres?pool_max_conns=0":         "pool_max_conns",
		"postgres://test@" + at + "/absent?password=hunter2":                   `"absent" does not exist`,
		"postgres://test@" + at + "/postgres?default_transaction_read_only=on": "read only",
	} {
		if _, err := Open(t.Context(), url, quiet); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", url, err, want)
		}
	}
}

package pgstore

import (
	"fmt"
	"io/fs"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/fstest"

	"github.com/stepkeep/stepkeep/internal/testing/pgtest"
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

func TestOnlyANewStoreIsAnnounced(t *testing.T) {
	t.Parallel()
	url := pgtest.Shared(t).NewURL()
	for _, isNew := range []bool{true, false} {
		var log strings.Builder
		s, err := Open(t.Context(), url, Options{Logger: slog.New(slog.NewTextHandler(&log, nil))})
		ok(t, err)
		ok(t, s.Close())
		if strings.Contains(log.String(), `"created a new, empty store" database=postgres schema=`+string(s.schema)) != isNew {
			t.Errorf("new is %t, and the log has %q", isNew, &log)
		}
	}
}

// released returns the steps that lead to a format.
func released(t *testing.T, format int) fstest.MapFS {
	steps := fstest.MapFS{}
	for n := 1; n <= format; n++ {
		name := fmt.Sprintf("schema/%d.sql", n)
		step, err := fs.ReadFile(migrations, name)
		ok(t, err)
		steps[name] = &fstest.MapFile{Data: step}
	}
	return steps
}

func TestAnUpgradeIsRefusedUntilTheOlderSidecarsHaveStopped(t *testing.T) {
	t.Parallel()
	server, ctx := pgtest.Shared(t), t.Context()
	url := server.NewURL()
	place, err := parse(url)
	ok(t, err)
	name := place.schema
	wantFormat := func(want int) {
		t.Helper()
		var format int
		ok(t, server.Connect(t).QueryRow(ctx, name.sql("SELECT format FROM stepkeep.store")).Scan(&format))
		if format != want {
			t.Errorf("the schema has format %d, want %d", format, want)
		}
	}

	// This connection does what each of a sidecar of format 1 does.
	older := server.Connect(t)
	_, err = name.migrate(ctx, older, released(t, 1))
	ok(t, err)
	_, err = older.Exec(ctx, "SELECT pg_advisory_lock_shared($1, $2)", useLock, name.lockKey())
	ok(t, err)
	_, err = Open(ctx, url, quiet)
	if err == nil || !strings.Contains(err.Error(), "from format 1 to 2, and an older stepkeep still has it open; stop") {
		t.Fatalf("beside an older sidecar, Open gave %v", err)
	}
	wantFormat(1)

	_, err = older.Exec(ctx, "SELECT pg_advisory_unlock_all()")
	ok(t, err)
	var starting sync.WaitGroup
	for range 4 {
		starting.Go(func() {
			s, err := Open(ctx, url, quiet)
			if err != nil {
				t.Error(err)
				return
			}
			t.Cleanup(func() { _ = s.Close() })
		})
	}
	starting.Wait()
	wantFormat(2)
}

func TestAMigrationRunsOnceOrNotAtAll(t *testing.T) {
	t.Parallel()
	server, ctx := pgtest.Shared(t), t.Context()
	url := server.NewURL()
	s := open(t, url)
	write(t, s, "log", journal.Head{})
	ok(t, s.Close())
	migrate := func(last string) error {
		steps := released(t, 2)
		steps["schema/3.sql"] = &fstest.MapFile{Data: []byte("UPDATE stepkeep.records SET value = value || '+'::bytea; " + last)}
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
	if _, err := Open(ctx, url, quiet); err == nil || !strings.Contains(err.Error(),
		"has format 3, and this version reads format 2; upgrade") {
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
		_, err := Open(t.Context(), url, quiet)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", url, err, want)
		}
	}
}

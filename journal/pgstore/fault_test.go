package pgstore

import (
	"errors"
	"strings"
	"testing"

	"github.com/stepkeep/stepkeep/internal/testing/pgtest"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
	"github.com/stepkeep/stepkeep/journal"
)

func linked(t *testing.T) (s *Store, link *pgtest.Link, url string) {
	t.Parallel()
	server := pgtest.Shared(t)
	link, url = server.Link(t), server.NewURL()
	return open(t, link.Through(url)), link, url
}

func inContact(s *Store) bool {
	_, err := s.Sharing().Contact()
	return err == nil
}

func refuses(s *Store, why string) func() bool {
	return func() bool {
		_, err := s.Sharing().Contact()
		return err != nil && strings.Contains(err.Error(), why)
	}
}

func TestACommitWhoseConnectionBreaksIsSettled(t *testing.T) {
	for name, c := range map[string]struct {
		delivered bool
		logs      []string
	}{
		"the request is lost":      {false, []string{"a"}},
		"the reply is lost":        {true, []string{"a"}},
		"that of two logs is lost": {true, []string{"a", "b"}},
	} {
		t.Run(name, func(t *testing.T) {
			s, link, _ := linked(t)
			var appends []*journal.Append
			for _, log := range c.logs {
				appends = append(appends, next(log, write(t, s, log, journal.Head{}), "the marker"))
			}
			broken := link.BreakAt("the marker", c.delivered)
			ok(t, s.Append(t.Context(), appends...))
			<-broken
			for _, a := range appends {
				if head, err := s.Head(t.Context(), a.Log); head != a.Head {
					t.Errorf("the head of %s is %v, %v", a.Log, head, err)
				}
			}
		})
	}
}

// A conflict would have its caller decide again, as if nothing had been written.
func TestACommitThatOthersHaveBuiltOnIsNoConflict(t *testing.T) {
	s, link, url := linked(t)
	other, ctx := open(t, url), t.Context()
	a := next("log", journal.Head{}, "the marker")
	conn := pgtest.Shared(t).Connect(t)
	_, err := conn.Exec(ctx, s.schema.sql(`CREATE FUNCTION stepkeep.move_on() RETURNS trigger LANGUAGE plpgsql AS
		$$ BEGIN UPDATE stepkeep.logs SET head = overlay(head PLACING '\x02' FROM 8); RETURN NULL; END $$;
		CREATE TRIGGER move_on AFTER INSERT ON stepkeep.records FOR EACH ROW EXECUTE FUNCTION stepkeep.move_on()`))
	ok(t, err)
	link.BreakAt("the marker", true)
	if err := s.Append(ctx, a); err == nil || errors.Is(err, journal.ErrConflict) || !strings.Contains(err.Error(), "unknown") {
		t.Errorf("got %v", err)
	}
	if got, err := other.Get(ctx, "log", journal.Entries, "k"); string(got) != "the marker" {
		t.Errorf("the entry is %q, %v", got, err)
	}
}

func TestContactIsLostAndRegained(t *testing.T) {
	for name, fault := range map[string]pgtest.Fault{"cut": pgtest.Cut, "stalled": pgtest.Stalled} {
		t.Run(name, func(t *testing.T) {
			s, link, _ := linked(t)
			head := write(t, s, "log", journal.Head{})
			link.Set(fault)
			if _, err := s.Head(t.Context(), "log"); err == nil {
				t.Error("a read got through")
			}
			poll.Until(t, "the loss is noticed", func() bool { return !inContact(s) })
			if err := s.Append(t.Context(), next("log", head, "lost")); !hadNoEffect(err) {
				t.Errorf("an append gave %v", err)
			}
			lost := s.Now()
			link.Set(pgtest.None)
			poll.Until(t, "it is back", func() bool { return inContact(s) })
			if since, _ := s.Sharing().Contact(); since.Before(lost) {
				t.Errorf("contact counts from %v before it came back", lost.Sub(since))
			}
			write(t, s, "log", head)
		})
	}
}

func TestWhatWasAcknowledgedSurvivesACrashAndNothingIsWithoutSync(t *testing.T) {
	t.Parallel()
	server, ctx := pgtest.Start(t), t.Context()
	url := server.NewURL()
	s := open(t, url)
	head := write(t, s, "log", journal.Head{})
	server.Crash()
	poll.Until(t, "the crash is noticed", refuses(s, "out of reach"))
	server.Restart(t)
	readable := func() bool {
		got, err := s.Head(ctx, "log")
		if err == nil && got != head {
			t.Fatalf("the head is %v", got)
		}
		return err == nil
	}
	poll.Until(t, "it is back", readable)

	conn := server.Connect(t)
	configure := func(value string) {
		for _, statement := range []string{"ALTER SYSTEM SET synchronous_commit = " + value, "SELECT pg_reload_conf()"} {
			_, err := conn.Exec(ctx, statement)
			ok(t, err)
		}
	}
	configure("off")
	poll.Until(t, "the setting is noticed", refuses(s, "synchronous_commit is off"))
	_, opening := Open(ctx, url, quiet)
	_, err := conn.Exec(ctx, "SET synchronous_commit = off")
	ok(t, err)
	_, direct := conn.Exec(ctx, s.schema.sql(
		"SELECT stepkeep.append(0, '{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}')"))
	for what, err := range map[string]error{
		"Open":                opening,
		"Append":              s.Append(ctx, next("log", head, "v")),
		"the function itself": direct,
	} {
		if err == nil || !strings.Contains(err.Error(), "synchronous_commit is off") {
			t.Errorf("%s gave %v", what, err)
		}
	}
	tag, err := conn.Exec(ctx, s.sql.extend, []byte("log"), encodeHead(head), []byte{1}, 0, 0, [][]byte{{1}}, [][]byte{{1}})
	if err != nil || tag.RowsAffected() > 0 {
		t.Fatalf("the short cut gave %v, %v", tag, err)
	}
	write(t, open(t, url+"&synchronous_commit=on"), "other", journal.Head{}) // as the message advises
	configure("on")
	poll.Until(t, "it is back", readable)
	write(t, s, "log", head)
}

func TestAFullDiskStopsNewWork(t *testing.T) {
	s, _ := pair(t)
	_, err := pgtest.Shared(t).Connect(t).Exec(t.Context(),
		s.schema.sql(`CREATE FUNCTION stepkeep.fail() RETURNS trigger LANGUAGE plpgsql AS
		$$ BEGIN RAISE disk_full; END $$; CREATE TRIGGER fail BEFORE INSERT ON stepkeep.records EXECUTE FUNCTION stepkeep.fail()`))
	ok(t, err)
	ok(t, s.Room())
	if err := s.Append(t.Context(), next("log", journal.Head{}, "v")); !hadNoEffect(err) || !errors.Is(s.Room(), journal.ErrNoSpace) {
		t.Errorf("the append gave %v, and Room %v", err, s.Room())
	}
}

package pgstore

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/stepkeep/stepkeep/internal/testing/pgtest"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
	"github.com/stepkeep/stepkeep/journal"
)

// replicated is a server with a synchronous standby that a test can stall.
type replicated struct {
	*pgtest.Server
	standby *pgtest.Link
	admin   *pgx.Conn
}

// waits returns when each statement that waits for the standby began, for those of one application.
func (r replicated) waits(t *testing.T, application string) []time.Time {
	const ask = "SELECT query_start FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND application_name = $1"
	rows, _ := r.admin.Query(t.Context(), ask, application)
	starts, err := pgx.CollectRows(rows, pgx.RowTo[time.Time])
	ok(t, err)
	return starts
}

// A pending call has been started, and must not return while the standby is stalled.
type pending struct {
	application string
	done        chan error
	seen        []time.Time
}

func begin(application string, call func() error) *pending {
	p := &pending{application: application, done: make(chan error, 1)}
	go func() { p.done <- call() }()
	return p
}

// wantWait fails unless the call waits for the standby in a statement that has not been seen before.
func (r replicated) wantWait(t *testing.T, p *pending) {
	t.Helper()
	poll.Until(t, p.application+" waits for the standby", func() bool {
		if len(p.done) > 0 {
			t.Fatalf("%s returned %v, though the standby lacks the commit", p.application, <-p.done)
		}
		for _, start := range r.waits(t, p.application) {
			if !slices.ContainsFunc(p.seen, start.Equal) {
				p.seen = append(p.seen, start)
				return true
			}
		}
		return false
	})
}

// cutShort ends the call's wait with a function such as pg_cancel_backend, and wants it to wait again.
func (r replicated) cutShort(t *testing.T, p *pending, function string) {
	t.Helper()
	r.wantWait(t, p)
	_, err := r.admin.Exec(t.Context(), "SELECT "+function+
		"(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND application_name = $1", p.application)
	ok(t, err)
	r.wantWait(t, p)
}

func (r replicated) stall(t *testing.T) (resume func()) {
	r.standby.Set(pgtest.Stalled)
	resume = func() { r.standby.Set(pgtest.None) }
	t.Cleanup(resume) // or else a failure would leave the stores waiting
	return resume
}

func TestOnlyWhatTheSynchronousStandbyHasIsDurable(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	server.Exec(t, "ALTER ROLE test SET client_min_messages = error") // which would hide the warning
	r := replicated{server, server.Standby(t), server.Connect(t)}

	for name, change := range map[string]func(journal.Head) []*journal.Append{
		"a step":    func(head journal.Head) []*journal.Append { return []*journal.Append{next("log", head, "v")} },
		"a new log": func(journal.Head) []*journal.Append { return []*journal.Append{next("new", journal.Head{}, "v")} },
		"two logs": func(head journal.Head) []*journal.Append {
			return []*journal.Append{next("log", head, "v"), next("new", journal.Head{}, "v")}
		},
		"a deletion": func(head journal.Head) []*journal.Append {
			return []*journal.Append{{Log: "log", Expect: head, Drop: true}}
		},
	} {
		for _, function := range []string{"pg_cancel_backend", "pg_terminate_backend"} {
			t.Run(name+" after "+function, func(t *testing.T) {
				s := open(t, server.NewURL()+"&application_name=writer")
				appends := change(write(t, s, "log", journal.Head{}))
				resume := r.stall(t)
				call := begin("writer", func() error { return s.Append(t.Context(), appends...) })
				r.cutShort(t, call, function)
				resume()
				ok(t, <-call.done)
			})
		}
	}
	t.Run("reads through other processes", func(t *testing.T) { readsWait(t, r) })
	t.Run("a seal", func(t *testing.T) {
		s, err := Open(t.Context(), server.NewURL()+"&application_name=mover", Options{Logger: quiet.Logger, Exclusive: true})
		ok(t, err)
		t.Cleanup(func() { _ = s.Close() })
		ok(t, s.Reseal(t.Context(), "", "first"))
		resume := r.stall(t)
		call := begin("mover", func() error { return s.Reseal(t.Context(), "first", "second") })
		r.cutShort(t, call, "pg_cancel_backend")
		resume()
		ok(t, <-call.done)
	})
	t.Run("a head that is known to be durable is read at once, and a waiting read can give up", func(t *testing.T) {
		s := open(t, server.NewURL()+"&application_name=reader")
		write(t, s, "log", journal.Head{})
		r.stall(t)
		_, err := s.Tip(t.Context(), "log")
		ok(t, err)
		ctx, giveUp := context.WithCancel(t.Context())
		defer giveUp()
		call := begin("reader", func() error { return failure(s.Tip(ctx, "absent")) })
		r.wantWait(t, call)
		giveUp()
		if err := <-call.done; !errors.Is(err, context.Canceled) {
			t.Errorf("the read gave %v", err)
		}
		ok(t, s.Close())
	})
	t.Run("one server does not vouch for another", func(t *testing.T) {
		if err := open(t, server.NewURL()).confirm(t.Context(), "an earlier primary"); !errors.Is(err, errOtherPrimary) {
			t.Errorf("got %v", err)
		}
	})
}

func failure[T any](_ T, err error) error { return err }

func readsWait(t *testing.T, r replicated) {
	url, ctx := r.NewURL(), t.Context()
	writer := open(t, url+"&application_name=writer")
	change := next("log", write(t, writer, "log", journal.Head{}), "only on the primary")
	reads := map[string]func(*Store) error{
		"tip":   func(s *Store) error { return failure(s.Tip(ctx, "log")) },
		"get":   func(s *Store) error { return failure(s.Get(ctx, "log", journal.Entries, "k")) },
		"has":   func(s *Store) error { return failure(s.Has(ctx, "log", journal.Entries, []string{"k"})) },
		"heads": func(s *Store) error { return failure(s.Sharing().Heads(ctx, []string{"log"})) },
		"at":    func(s *Store) error { return failure(s.Sharing().At("log", change.Head).Head(ctx, "log")) },
		"scan": func(s *Store) error {
			for _, err := range s.Scan(ctx, journal.Range{Log: "log", Space: journal.Entries}) {
				return err
			}
			return errors.New("the scan found nothing")
		},
		"snapshot": func(s *Store) error {
			snapshot, err := s.Snapshot(ctx)
			if err == nil {
				snapshot.Close()
			}
			return err
		},
		"resend": func(s *Store) error {
			if err := s.Append(ctx, change); !errors.Is(err, journal.ErrConflict) {
				return errors.Join(errors.New("there was no conflict"), err)
			}
			return nil
		},
	}
	readers := map[string]*Store{}
	for name := range reads {
		readers[name] = open(t, url+"&application_name="+name)
		ok(t, failure(readers[name].Tip(ctx, "log"))) // so each knows the older head to be durable
	}

	resume := r.stall(t)
	calls := []*pending{begin("writer", func() error { return writer.Append(ctx, change) })}
	r.cutShort(t, calls[0], "pg_cancel_backend")
	for name, read := range reads {
		call := begin(name, func() error { return read(readers[name]) })
		calls = append(calls, call)
		if name == "resend" {
			r.wantWait(t, call)
		} else {
			r.cutShort(t, call, "pg_cancel_backend")
		}
	}
	resume()
	for _, call := range calls {
		if err := <-call.done; err != nil {
			t.Errorf("%s gave %v", call.application, err)
		}
	}
}

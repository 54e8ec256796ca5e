package pgstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stepkeep/stepkeep/internal/testing/pgtest"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
	"github.com/stepkeep/stepkeep/journal"
)

func pair(t *testing.T) (a, b *Store) {
	t.Parallel()
	url := pgtest.Shared(t).NewURL()
	return open(t, url), open(t, url)
}

func write(t *testing.T, s *Store, log string, head journal.Head) journal.Head {
	t.Helper()
	a := next(log, head, "v")
	ok(t, s.Append(t.Context(), a))
	return a.Head
}

func TestProcessesThatRaceLoseNoAppend(t *testing.T) {
	a, b := pair(t)
	const logs, each = 8, 10
	var writers sync.WaitGroup
	for i := range 2 * logs {
		s, log := []*Store{a, b}[i%2], fmt.Sprint(i/2)
		writers.Go(func() {
			for won := 0; won < each; {
				head, err := s.Head(t.Context(), log)
				if err == nil {
					err = s.Append(t.Context(), next(log, head, fmt.Sprint(head.Sequence+1)))
				}
				if err == nil {
					won++
				} else if !errors.Is(err, journal.ErrConflict) {
					t.Error(err)
					return
				}
			}
		})
	}
	writers.Wait()
	for i := range logs {
		if got, err := a.Get(t.Context(), fmt.Sprint(i), journal.Entries, "k"); string(got) != fmt.Sprint(2*each) {
			t.Errorf("log %d has had %s appends, %v", i, got, err)
		}
	}
}

func TestAppendsThatWaitShareACommitAndFailAlone(t *testing.T) {
	s, _ := pair(t)
	ctx, conn := t.Context(), pgtest.Shared(t).Connect(t)
	tx, err := conn.Begin(ctx)
	ok(t, err)
	_, err = tx.Exec(ctx, s.schema.sql("LOCK stepkeep.logs"))
	ok(t, err)
	errs := make([]error, 40)
	var writers sync.WaitGroup
	for i := range errs {
		writers.Go(func() { errs[i] = s.Append(ctx, next(fmt.Sprint(i), journal.Head{Sequence: uint64(i % 2)}, "v")) })
	}
	poll.Until(t, "all have queued", func() bool {
		s.appends.mu.Lock()
		defer s.appends.mu.Unlock()
		return len(s.appends.waiting) == len(errs)-lanes
	})
	ok(t, tx.Rollback(ctx))
	writers.Wait()
	for i, err := range errs {
		if want := []error{nil, journal.ErrConflict}[i%2]; !errors.Is(err, want) {
			t.Errorf("append %d: got %v, want %v", i, err, want)
		}
	}
	var rows, commits int
	ok(t, conn.QueryRow(ctx, s.schema.sql("SELECT count(*), count(DISTINCT xmin::text) FROM stepkeep.records")).Scan(&rows, &commits))
	if rows != len(errs)/2 || commits > lanes+1 {
		t.Errorf("%d rows were written in %d commits", rows, commits)
	}
}

func TestReadsAtAHeadFailOnceItHasGone(t *testing.T) {
	a, b := pair(t)
	ctx, head := t.Context(), write(t, a, "log", journal.Head{})
	r := a.Sharing().At("log", head)
	reads := map[string]func() error{
		"Get": func() error {
			value, err := r.Get(ctx, "log", journal.Entries, "k")
			if err != nil && value != nil {
				t.Errorf("the newer value %q came with the error", value)
			}
			return err
		},
		"Has": func() error { _, err := r.Has(ctx, "log", journal.Entries, []string{"k"}); return err },
		"Scan": func() error {
			for _, err := range r.Scan(ctx, journal.Range{Log: "log", Space: journal.Entries}) {
				return err
			}
			return errors.New("it is empty")
		},
	}
	for _, want := range []error{nil, journal.ErrConflict} {
		for name, read := range reads {
			if err := read(); !errors.Is(err, want) {
				t.Errorf("%s: got %v, want %v", name, err, want)
			}
		}
		head = write(t, b, "log", head)
	}
}

// A pauseWatcher is a context that tells when an append first pauses before another try,
// which is the only time that the append asks for Done.
type pauseWatcher struct {
	context.Context
	paused func()
}

func (w pauseWatcher) Done() <-chan struct{} {
	w.paused()
	return w.Context.Done()
}

func TestAReservationHoldsOthersBackUntilItsAppend(t *testing.T) {
	a, b := pair(t)
	ctx, head := t.Context(), write(t, a, "log", journal.Head{})
	ok(t, a.Sharing().Reserve(ctx, "log", time.Hour))
	ok(t, b.Sharing().Reserve(ctx, "log", time.Hour)) // too late
	theirs, paused := make(chan error, 1), make(chan struct{})
	watcher := pauseWatcher{ctx, sync.OnceFunc(func() { close(paused) })}
	go func() { theirs <- b.Append(watcher, next("log", head, "b")) }()
	select {
	case err := <-theirs:
		t.Fatalf("the other append did not wait: %v", err)
	case <-paused:
	}
	newer := write(t, a, "log", head)
	if err := <-theirs; !errors.Is(err, journal.ErrConflict) {
		t.Errorf("the other append gave %v", err)
	}
	newer = write(t, b, "log", newer)

	ok(t, a.Sharing().Reserve(ctx, "log", 20*time.Millisecond)) // and its process dies
	write(t, b, "log", newer)
}

func TestExpiredListsOnlyLeasesThatHaveRunOut(t *testing.T) {
	a, b := pair(t)
	now := a.Now()
	for log, expiry := range map[string]time.Time{"none": {}, "past": now.Add(-1), "now": now, "future": now.Add(1)} {
		ok(t, a.Renew(t.Context(), log, journal.Tip{Head: write(t, a, log, journal.Head{})}, expiry))
	}
	granted := next("granted", write(t, a, "granted", journal.Head{}), "v")
	granted.LeaseExpiry = now
	ok(t, a.Append(t.Context(), granted))
	got, err := b.Sharing().Expired(t.Context(), now)
	slices.Sort(got)
	if err != nil || !slices.Equal(got, []string{"granted", "now", "past"}) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestOthersHearOfAppends(t *testing.T) {
	a, b := pair(t)
	var mu sync.Mutex
	heard, indexed := map[string]bool{}, ""
	defer b.Sharing().Listen(func(n journal.Notice) {
		mu.Lock()
		defer mu.Unlock()
		for _, log := range n.Logs {
			heard[log] = true
		}
		indexed += string(n.Indexed)
	})()
	hasHeard := func(logs ...string) bool {
		mu.Lock()
		defer mu.Unlock()
		return !slices.ContainsFunc(logs, func(log string) bool { return !heard[log] })
	}
	var head journal.Head
	poll.Until(t, "it listens", func() bool { head = write(t, a, "first", head); return hasHeard("first") })
	write(t, b, "its own", journal.Head{})

	var logs []string
	var appends []*journal.Append
	for i := range 100 { // more than one notice holds
		logs = append(logs, fmt.Sprint(i, " '\x00\xff", strings.Repeat("x", 250)))
		appends = append(appends, next(logs[i], journal.Head{}, "v"))
	}
	appends[0].Writes = []journal.Write{{Space: journal.Index, Key: "ready"}, {Space: journal.Index, Key: "gone", Delete: true}}
	ok(t, a.Append(t.Context(), appends...))
	poll.Until(t, "all are heard of", func() bool { return hasHeard(logs...) })
	if hasHeard("its own") {
		t.Error("it was told of its own append")
	}
	mu.Lock()
	defer mu.Unlock()
	if indexed == "" || strings.Trim(indexed, "r") != "" {
		t.Errorf("the keys that were set start with %q", indexed)
	}
}

func TestTheClockIsTheDatabases(t *testing.T) {
	t.Parallel()
	server := pgtest.Shared(t)
	_, err := server.Connect(t).Exec(t.Context(), `CREATE SCHEMA IF NOT EXISTS ahead; CREATE OR REPLACE FUNCTION ahead.clock_timestamp()
		RETURNS timestamptz LANGUAGE sql AS $$ SELECT pg_catalog.clock_timestamp() + interval '5 hours' $$`)
	ok(t, err)
	s := open(t, server.NewURL()+"&search_path=ahead,pg_catalog")
	if ahead := time.Until(s.Now()).Round(time.Hour); ahead != 5*time.Hour {
		t.Errorf("the store's clock is %v ahead of this machine's", ahead)
	}
}

func TestTheClockMovesOnlyAsFarAsAReadingRequires(t *testing.T) {
	var c contact
	start, theirs := time.Now(), time.Unix(1000, 0)
	c.addSample(theirs, start, start)
	for i, r := range []struct{ reads, want int64 }{
		{990, 1000},  // within the round trip of 20
		{2500, 2500}, // set forward
		{3000, 3020}, // set back
	} {
		answered := start.Add(time.Duration(i+1) * time.Second)
		c.addSample(theirs.Add(time.Duration(r.reads)*time.Millisecond), answered.Add(-20*time.Millisecond), answered)
		if got := c.clock.Load().at(answered).Sub(theirs); got != time.Duration(r.want)*time.Millisecond {
			t.Errorf("reading %d gave %v", i, got)
		}
	}
	if !c.clock.Load().resumed.IsZero() {
		t.Error("steady readings were taken for a gap")
	}
	late := start.Add(time.Minute)
	c.addSample(theirs.Add(time.Hour), late, late)
	if !c.clock.Load().resumed.Equal(theirs.Add(time.Hour)) {
		t.Error("a gap was not noticed")
	}
}

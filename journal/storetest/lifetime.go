package storetest

import (
	"strings"
	"sync/atomic"
	"time"

	"github.com/stepkeep/stepkeep/journal"
)

func notifyFollowsAChange(f *fixture) {
	var afterStop atomic.Int32
	f.store.Notify(func(string) { afterStop.Add(1) })()
	changed := make(chan string, 100)
	defer f.store.Notify(func(log string) { changed <- log })()
	await := func(want ...string) {
		f.Helper()
		due := map[string]bool{}
		for _, log := range want {
			due[log] = true
		}
		for len(due) > 0 {
			select {
			case log := <-changed:
				delete(due, log)
			case <-time.After(patience):
				f.Fatalf("no notice of %v", due)
			}
		}
	}

	a, b := next("a", journal.Head{}), next("b", journal.Head{})
	f.ok(f.store.Append(f.ctx, a, b))
	await("a", "b")
	f.ok(f.store.Append(f.ctx, &journal.Append{Log: "a", Expect: a.Head, Drop: true}))
	await("a")
	if n := afterStop.Load(); n != 0 {
		f.Errorf("%d notices came after stop", n)
	}
}

func reopeningKeepsEverything(f *fixture) {
	large := strings.Repeat("\x00\xfflarge", 20_000)
	head := f.write("log",
		set(journal.Events, "k", "event"),
		set(journal.Entries, "k", "entry"),
		set(journal.Chunks, "k", large),
		set(journal.Index, "k", "index"),
	)
	f.ok(f.store.Append(f.ctx, &journal.Append{Log: "dropped", Expect: f.write("dropped", set(journal.Entries, "k", "")), Drop: true}))
	f.ok(f.store.Close())

	f.start()
	f.wantHead(f.store, "log", head)
	f.wantValue(f.store, "log", journal.Events, "k", "event")
	f.wantValue(f.store, "log", journal.Entries, "k", "entry")
	f.wantValue(f.store, "log", journal.Chunks, "k", large)
	f.wantValue(f.store, "", journal.Index, "k", "index")
	f.wantHead(f.store, "dropped", journal.Head{})
	f.wantAbsent(f.store, "dropped", journal.Entries, "k")
	f.fails("creating the log again", f.store.Append(f.ctx, next("log", journal.Head{})), journal.ErrConflict)
	f.ok(f.store.Append(f.ctx, next("log", head)))
}

func aClosedStoreRefusesCalls(f *fixture) {
	tip := journal.Tip{Head: f.write("log"), LeaseExpiry: f.later(1)}
	f.ok(f.store.Renew(f.ctx, "log", tip, tip.LeaseExpiry))
	f.ok(f.store.Close())

	f.fails("Append", f.store.Append(f.ctx, next("log", tip.Head)), journal.ErrClosed)
	f.fails("Renew", f.store.Renew(f.ctx, "log", tip, tip.LeaseExpiry), journal.ErrClosed)
	_, err := f.store.Head(f.ctx, "log")
	f.fails("Head", err, journal.ErrClosed)
	_, err = f.store.Tip(f.ctx, "log")
	f.fails("Tip", err, journal.ErrClosed)
	_, err = f.store.Get(f.ctx, "log", journal.Entries, "k")
	f.fails("Get", err, journal.ErrClosed)
	_, err = f.store.Has(f.ctx, "log", journal.Entries, []string{"k"})
	f.fails("Has", err, journal.ErrClosed)
	_, err = f.store.Snapshot(f.ctx)
	f.fails("Snapshot", err, journal.ErrClosed)
	err = nil
	for _, failed := range f.store.Scan(f.ctx, journal.Range{Space: journal.Index}) {
		err = failed
	}
	f.fails("Scan", err, journal.ErrClosed)
}

func closeWaitsForSnapshots(f *fixture) {
	f.write("log", set(journal.Entries, "k", "v"))
	view, err := f.store.Snapshot(f.ctx)
	f.ok(err)
	closed := make(chan error, 1)
	closing := make(chan struct{})
	go func() {
		close(closing)
		closed <- f.store.Close()
	}()
	<-closing
	// A store cannot say that Close is waiting. So Close gets many turns to run, and not one
	// span of time, which a stalled machine could use up before Close has done anything.
	for range 100 {
		select {
		case err := <-closed:
			f.Fatalf("Close returned %v with a snapshot open", err)
		case <-time.After(time.Millisecond):
		}
		f.wantValue(view, "log", journal.Entries, "k", "v")
	}
	view.Close()
	select {
	case err := <-closed:
		f.ok(err)
	case <-time.After(patience):
		f.Fatal("Close did not return")
	}
}

package storetest

import (
	"crypto/rand"
	"errors"
	"strconv"
	"sync"

	"github.com/stepkeep/stepkeep/journal"
)

func anAppendNeedsTheExpectedHead(f *fixture) {
	first := f.write("log")
	head := f.write("log", set(journal.Entries, "k", "kept"))
	for what, expect := range map[string]journal.Head{
		"no head":           {},
		"an earlier head":   first,
		"another hash":      {Sequence: head.Sequence, Hash: first.Hash},
		"a head that's due": next("log", head).Head,
	} {
		a := next("log", expect, set(journal.Entries, "k", "lost"), set(journal.Index, "k", "lost"))
		f.fails("an append on "+what, f.store.Append(f.ctx, a), journal.ErrConflict)
		f.fails("a drop on "+what, f.store.Append(f.ctx, &journal.Append{Log: "log", Expect: expect, Drop: true}), journal.ErrConflict)
	}
	f.fails("an append to a log that is not there", f.store.Append(f.ctx, next("other", head)), journal.ErrConflict)
	f.wantHead(f.store, "log", head)
	f.wantValue(f.store, "log", journal.Entries, "k", "kept")
	f.wantAbsent(f.store, "", journal.Index, "k")
}

func writesApplyInOrder(f *fixture) {
	for _, space := range []journal.Space{journal.Entries, journal.Chunks, journal.Index} {
		remove := func(key string) journal.Write { return journal.Write{Space: space, Key: key, Delete: true} }
		f.write("log", set(space, "twice", "1"), set(space, "twice", "2"), set(space, "gone", "1"), remove("gone"),
			remove("back"), set(space, "back", "3"), journal.Write{Space: space, Key: "empty"})
		f.wantValue(f.store, "log", space, "twice", "2")
		f.wantAbsent(f.store, "log", space, "gone")
		f.wantValue(f.store, "log", space, "back", "3")
		f.wantValue(f.store, "log", space, "empty", "")
	}
}

func anAppendWithNoEventKeepsTheHead(f *fixture) {
	upload := func(head journal.Head, key string) error {
		return f.store.Append(f.ctx, &journal.Append{
			Log:    "log",
			Expect: head,
			Head:   head,
			Writes: []journal.Write{set(journal.Chunks, key, key)},
		})
	}
	f.ok(upload(journal.Head{}, "early"))
	f.wantHead(f.store, "log", journal.Head{})
	head := f.write("log")
	f.fails("an upload on a stale head", upload(journal.Head{}, "stale"), journal.ErrConflict)
	f.ok(upload(head, "late"))
	f.wantHead(f.store, "log", head)
	f.wantValue(f.store, "log", journal.Chunks, "early", "early")
	f.wantValue(f.store, "log", journal.Chunks, "late", "late")
}

func severalLogsChangeTogetherOrNotAtAll(f *fixture) {
	heads := map[string]journal.Head{"a": f.write("a"), "b": f.write("b"), "new": {}}
	change := func(stale string) (appends []*journal.Append) {
		for _, log := range []string{"a", "new", "b"} {
			a := next(log, heads[log], set(journal.Entries, "k", log), set(journal.Index, log, log))
			if log == stale {
				a.Expect = a.Head
			}
			appends = append(appends, a)
		}
		return appends
	}
	for stale := range heads {
		f.fails("with a stale head for "+stale, f.store.Append(f.ctx, change(stale)...), journal.ErrConflict)
		for log, head := range heads {
			f.wantHead(f.store, log, head)
			f.wantAbsent(f.store, log, journal.Entries, "k")
			f.wantAbsent(f.store, "", journal.Index, log)
		}
	}
	appends := change("")
	f.ok(f.store.Append(f.ctx, appends...))
	for _, a := range appends {
		f.wantHead(f.store, a.Log, a.Head)
		f.wantValue(f.store, a.Log, journal.Entries, "k", a.Log)
		f.wantValue(f.store, "", journal.Index, a.Log, a.Log)
	}
}

func oneOfRacingAppendsWins(f *fixture) {
	var head journal.Head // The first round races to create the log.
	for round := range 20 {
		appends, errs := make([]*journal.Append, 8), make([]error, 8)
		var racers sync.WaitGroup
		for i := range appends {
			appends[i] = next("log", head, set(journal.Entries, "winner", strconv.Itoa(i)))
			racers.Go(func() { errs[i] = f.store.Append(f.ctx, appends[i]) })
		}
		racers.Wait()
		winners := 0
		for i, err := range errs {
			if err != nil {
				f.fails("a loser", err, journal.ErrConflict)
				continue
			}
			winners, head = winners+1, appends[i].Head
			f.wantValue(f.store, "log", journal.Entries, "winner", strconv.Itoa(i))
		}
		if winners != 1 {
			f.Fatalf("round %d had %d winners", round, winners)
		}
		f.wantHead(f.store, "log", head)
	}
}

func crossingAppendsNeitherDeadlockNorTear(f *fixture) {
	const each = 15
	advance := func(x, y string) error {
		view, err := f.store.Snapshot(f.ctx)
		if err != nil {
			return err
		}
		headX, errX := view.Head(f.ctx, x)
		headY, errY := view.Head(f.ctx, y)
		view.Close()
		if err := errors.Join(errX, errY); err != nil {
			return err
		}
		if headX.Sequence != headY.Sequence {
			return errors.New("a snapshot shows half of an append")
		}
		return f.store.Append(f.ctx, next(x, headX), next(y, headY))
	}
	orders := [][2]string{{"a", "b"}, {"b", "a"}, {"a", "b"}, {"b", "a"}}
	var writers sync.WaitGroup
	for _, order := range orders {
		writers.Go(func() {
			for done := 0; done < each; {
				if err := advance(order[0], order[1]); err == nil {
					done++
				} else if !errors.Is(err, journal.ErrConflict) {
					f.Error(err)
					return
				}
			}
		})
	}
	writers.Wait()
	if head, err := f.store.Head(f.ctx, "a"); err != nil || head.Sequence != uint64(each*len(orders)) {
		f.Errorf("after %d appends the head is %d, %v", each*len(orders), head.Sequence, err)
	}
}

func dropRemovesOneLogAndSparesTheIndex(f *fixture) {
	heads := map[string]journal.Head{}
	for _, log := range []string{"lof", "log", "log2", "loh"} {
		for _, space := range logSpaces {
			heads[log] = f.write(log, set(space, "\xff\xff", log), set(journal.Index, log, log))
		}
	}
	f.ok(f.store.Renew(f.ctx, "log", journal.Tip{Head: heads["log"]}, f.later(1)))
	f.ok(f.store.Append(f.ctx, &journal.Append{Log: "log", Expect: heads["log"], Drop: true}))
	f.wantTip("log", journal.Tip{})
	for log := range heads {
		f.wantValue(f.store, "", journal.Index, log, log)
		for _, space := range logSpaces {
			if log == "log" {
				f.wantAbsent(f.store, log, space, "\xff\xff")
			} else {
				f.wantValue(f.store, log, space, "\xff\xff", log)
			}
		}
	}

	// The drop comes first, so the writes of the same append stay.
	again := next("log2", journal.Head{}, set(journal.Entries, "new", "1"))
	again.Expect, again.Drop = heads["log2"], true
	f.ok(f.store.Append(f.ctx, again))
	f.wantHead(f.store, "log2", again.Head)
	f.wantKeys(f.store, journal.Range{Log: "log2", Space: journal.Entries}, "new")
}

func headsCompareByHash(f *fixture) {
	old := f.write("log")
	f.ok(f.store.Append(f.ctx, &journal.Append{Log: "log", Expect: old, Drop: true}))
	f.fails("an append to a dropped log", f.store.Append(f.ctx, next("log", old)), journal.ErrConflict)
	head := f.write("log")
	if head.Sequence != old.Sequence {
		f.Fatalf("the new log starts at %d", head.Sequence)
	}
	f.fails("an append on the head of the dropped log", f.store.Append(f.ctx, next("log", old)), journal.ErrConflict)
	f.fails("a renewal on it", f.store.Renew(f.ctx, "log", journal.Tip{Head: old}, f.later(1)), journal.ErrConflict)
	f.wantTip("log", journal.Tip{Head: head})
}

func aLogWithNoEventCanHaveAHead(f *fixture) {
	first, second := journal.Head{Hash: journal.Hash{1}}, journal.Head{Hash: journal.Hash{2}}
	move := func(from, to journal.Head) error {
		return f.store.Append(f.ctx, &journal.Append{Log: "log", Expect: from, Head: to})
	}
	f.ok(move(journal.Head{}, first))
	f.wantHead(f.store, "log", first)
	f.fails("a write that takes it for empty", move(journal.Head{}, second), journal.ErrConflict)
	f.ok(move(first, second))
	f.fails("a write that missed another", move(first, second), journal.ErrConflict)
	f.ok(move(second, journal.Head{}))
	f.wantHead(f.store, "log", journal.Head{})
}

func theLongestKeysFit(f *fixture) {
	noise := make([]byte, journal.MaxKey)
	_, _ = rand.Read(noise) // It cannot fail.
	log, key := string(noise[:257]), string(noise[257:])
	f.write(log, set(journal.Entries, key, "entry"), set(journal.Index, string(noise), "index"))
	f.wantValue(f.store, log, journal.Entries, key, "entry")
	f.wantValue(f.store, "", journal.Index, string(noise), "index")
}

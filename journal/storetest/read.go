package storetest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/stepkeep/stepkeep/journal"
)

func (f *fixture) wantKeys(r journal.Reader, span journal.Range, want ...string) {
	f.Helper()
	if got := f.keys(r, span); !slices.Equal(got, want) {
		f.Errorf("a scan of %q gave %q, want %q", span, got, want)
	}
}

func anEmptyStoreHasNothing(f *fixture) {
	f.wantHead(f.store, "log", journal.Head{})
	f.wantTip("log", journal.Tip{})
	for _, space := range append(logSpaces, journal.Index) {
		f.wantAbsent(f.store, "log", space, "")
		f.wantKeys(f.store, journal.Range{Log: "log", Space: space})
	}
	f.ok(f.store.Room())
}

func logsAndSpacesAreApart(f *fixture) {
	long := strings.Repeat("é", 128)
	logs := []string{"a", "A", "a ", "ad", "add", "a/d", "a%", "a_", long, long[:len(long)-2]}
	keys := []string{"", "\x00", "d", "dd", strings.Repeat("k", 2100), "\xff"}
	for _, log := range logs {
		var writes []journal.Write
		for _, space := range logSpaces {
			for _, key := range keys {
				writes = append(writes, set(space, key, fmt.Sprint(log, space, key)))
			}
		}
		f.write(log, writes...)
	}
	for _, log := range logs {
		for _, space := range logSpaces {
			f.wantKeys(f.store, journal.Range{Log: log, Space: space}, keys...)
			for _, key := range keys {
				f.wantValue(f.store, log, space, key, fmt.Sprint(log, space, key))
			}
		}
	}

	f.write("a", set(journal.Index, "d", "shared"))
	f.wantValue(f.store, "ad", journal.Index, "d", "shared")
	f.wantKeys(f.store, journal.Range{Log: "any", Space: journal.Index}, "d")
}

func scansFollowByteOrder(f *fixture) {
	keys := []string{"", "\x00", "\x00\x00", "%", "B", "_", "a", "a\x00", "ab", "a\xff", "a\xff\x00", "a\xff\xff", "b", "\x80", "\xff",
		"\xff\xff"}
	for _, space := range []journal.Space{journal.Entries, journal.Index} {
		var writes []journal.Write
		for _, key := range slices.Backward(keys) {
			writes = append(writes, set(space, key, ""))
		}
		f.write("log", writes...)
		for _, prefix := range append(keys, "absent") {
			for _, from := range []string{"", "\x00\x00", "aa", "a\xff", "b", "\xff\xff\xff"} {
				want := slices.DeleteFunc(slices.Clone(keys), func(key string) bool {
					return !strings.HasPrefix(key, prefix) || key < from
				})
				f.wantKeys(f.store, journal.Range{Log: "log", Space: space, Prefix: prefix, From: from}, want...)
			}
		}
	}
	for pair, err := range f.store.Scan(f.ctx, journal.Range{Log: "log", Space: journal.Entries, From: "b"}) {
		f.ok(err)
		if pair.Key == "\x80" {
			break // A scan that went on after this would panic.
		}
	}
}

func aLongScanYieldsEachKeyOnce(f *fixture) {
	keys := make([]string, 2500) // This is more than a back end is likely to fetch at once.
	fill := func(value string) {
		writes := make([]journal.Write, len(keys))
		for i := range writes {
			keys[i] = fmt.Sprintf("%04d", i)
			writes[i] = set(journal.Entries, keys[i], value)
		}
		f.write("log", writes...)
	}
	fill("old")
	view, err := f.store.Snapshot(f.ctx)
	f.ok(err)
	defer view.Close()
	for _, r := range []journal.Reader{f.store, view} {
		var seen []string
		for pair, err := range r.Scan(f.ctx, journal.Range{Log: "log", Space: journal.Entries}) {
			f.ok(err)
			seen = append(seen, pair.Key)
			if len(seen) == 1 {
				fill("new")
				f.wantValue(f.store, "log", journal.Entries, "0001", "new")
			}
			if r == view && string(pair.Value) != "old" {
				f.Fatalf("the scan of a snapshot saw a later write to %q", pair.Key)
			}
		}
		if !slices.Equal(seen, keys) {
			f.Errorf("the scan yielded %d keys, and not each of %d in order", len(seen), len(keys))
		}
	}
}

func aSnapshotSeesOneMoment(f *fixture) {
	head := f.write("log", set(journal.Entries, "k", "old"), set(journal.Entries, "l", "old"), set(journal.Index, "old", ""))
	view, err := f.store.Snapshot(f.ctx)
	f.ok(err)
	defer view.Close()
	f.ok(f.store.Append(f.ctx, &journal.Append{Log: "log", Expect: head, Drop: true}))
	f.write("log", set(journal.Entries, "k", "new"), set(journal.Entries, "m", "new"), set(journal.Index, "new", ""))
	f.write("other")

	f.wantHead(view, "log", head)
	f.wantHead(view, "other", journal.Head{})
	f.wantAbsent(view, "log", journal.Entries, "m")
	f.wantKeys(view, journal.Range{Space: journal.Index}, "old")
	f.wantKeys(view, journal.Range{Log: "log", Space: journal.Entries}, "k", "l")
	for pair, err := range view.Scan(f.ctx, journal.Range{Log: "log", Space: journal.Entries}) {
		f.ok(err)
		f.wantValue(view, "log", journal.Entries, pair.Key, "old")
	}
	if got, err := view.Has(f.ctx, "log", journal.Entries, []string{"l", "m"}); err != nil || !slices.Equal(got, []bool{true, false}) {
		f.Errorf("Has gave %v, %v", got, err)
	}
}

func hasAnswersKeyByKey(f *fixture) {
	f.write("log", set(journal.Chunks, "\x00\xff", "1"), set(journal.Chunks, "empty", ""), set(journal.Entries, "entry", "1"))
	f.write("other", set(journal.Chunks, "theirs", "1"))
	got, err := f.store.Has(f.ctx, "log", journal.Chunks, []string{"empty", "\x00", "entry", "\x00\xff", "theirs", "empty"})
	if want := []bool{true, false, false, true, false, true}; err != nil || !slices.Equal(got, want) {
		f.Errorf("got %v, %v; want %v", got, err, want)
	}
	if got, err := f.store.Has(f.ctx, "log", journal.Chunks, nil); err != nil || len(got) != 0 {
		f.Errorf("for no keys got %v, %v", got, err)
	}
}

func theCallerOwnsWhatItReads(f *fixture) {
	f.write("log", set(journal.Entries, "a", "a"), set(journal.Entries, "b", "b"))
	value, err := f.store.Get(f.ctx, "log", journal.Entries, "a")
	f.ok(err)
	clear(value)
	var pairs []journal.Pair
	for pair, err := range f.store.Scan(f.ctx, journal.Range{Log: "log", Space: journal.Entries}) {
		f.ok(err)
		pairs = append(pairs, pair)
	}
	for _, pair := range pairs {
		if string(pair.Value) != pair.Key {
			f.Errorf("the value of %q became %q", pair.Key, pair.Value)
		}
		clear(pair.Value)
		f.wantValue(f.store, "log", journal.Entries, pair.Key, pair.Key)
	}
}

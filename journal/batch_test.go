package journal_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/journal/pebblestore"
)

func TestABatchReadsAndCommitsAsItsAppendsWouldOneByOne(t *testing.T) {
	ok := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	var stores [2]journal.Store
	for i := range stores {
		store, err := pebblestore.Open("data", pebblestore.Options{FS: vfs.NewMem()})
		ok(err)
		defer store.Close()
		stores[i] = store
	}
	oneByOne, batched := stores[0], stores[1]
	random := rand.New(rand.NewPCG(1, 2))
	anyKey := func() string { return "abc"[random.IntN(3):][:1] + "xyz"[random.IntN(4):] }
	describe := func(r journal.Reader, key string, scan journal.Range) (seen []string) {
		value, err := r.Get(t.Context(), "log", journal.Entries, key)
		has, _ := r.Has(t.Context(), "log", journal.Entries, []string{key})
		head, _ := r.Head(t.Context(), "log")
		seen = append(seen, fmt.Sprint(string(value), errors.Is(err, journal.ErrNotFound), has, head))
		for pair, err := range r.Scan(t.Context(), scan) {
			seen = append(seen, fmt.Sprint(pair.Key, "=", string(pair.Value), err))
		}
		for event, err := range journal.ReadEvents(t.Context(), r, "log", max(head.Sequence, 3)-2, head.Sequence) {
			ok(err)
			seen = append(seen, string(event.Body))
		}
		return seen
	}
	compare := func(r journal.Reader) {
		t.Helper()
		key := anyKey()
		scan := journal.Range{Log: "log", Space: journal.Entries, Prefix: anyKey()[:random.IntN(2)], From: anyKey()[:random.IntN(2)]}
		if got, want := describe(r, key, scan), describe(oneByOne, key, scan); !slices.Equal(got, want) {
			t.Fatalf("reading %q and %+v gave %q, want %q", key, scan, got, want)
		}
	}

	var head journal.Head
	for round := range 100 {
		batch := journal.NewBatch(batched, "log", head)
		for i := range 1 + random.IntN(6) {
			a, value := batch.Next(), fmt.Appendf(nil, "%d.%d", round, i)
			ok(a.AddEvent(t.Context(), batch, &journal.Event{Body: value}, nil))
			for range random.IntN(4) {
				a.Writes = append(a.Writes, journal.Write{Space: journal.Entries, Key: anyKey(), Value: value, Delete: random.IntN(3) == 0})
			}
			ok(oneByOne.Append(t.Context(), a))
			batch.Add(a)
			compare(batch)
		}
		ok(batched.Append(t.Context(), batch.Joined()))
		head = batch.Joined().Head
		compare(batched)
	}
}

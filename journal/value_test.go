package journal_test

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/stepkeep/stepkeep/journal"
)

func TestAStreamedValueIsStoredAsAWholeOneIs(t *testing.T) {
	store, ctx := newStore(t), t.Context()
	sizes := rapid.OneOf(rapid.IntRange(0, 200<<10),
		rapid.SampledFrom([]int{0, 1, 2047, 2048, 2049, 4096, 4097, 32 << 10, 32<<10 + 1, 64 << 10}))
	chunks := func(rt *rapid.T, log string) map[string][]byte {
		all := map[string][]byte{}
		for pair, err := range store.Scan(ctx, journal.Range{Log: log, Space: journal.Chunks}) {
			ok(rt, err)
			all[pair.Key] = pair.Value
		}
		return all
	}
	logs := 0
	rapid.Check(t, func(rt *rapid.T) {
		n, period := sizes.Draw(rt, "size"), rapid.SampledFrom([]int{1, 700, 9000, 200 << 10}).Draw(rt, "period")
		value := bytes.Repeat(noise(rapid.Uint64().Draw(rt, "seed"), period), n/period+1)[:n]
		splits := slices.Sorted(slices.Values(rapid.SliceOfN(rapid.IntRange(0, n), 0, 8).Draw(rt, "splits")))
		logs++
		streamed, whole := string(rune(logs))+" streamed", string(rune(logs))+" whole"

		w := journal.NewValueWriter(1)
		flush := func() {
			a := journal.NewAppend(streamed, journal.Head{})
			ok(rt, a.AddChunks(ctx, store, w))
			ok(rt, store.Append(ctx, a))
			w.Stored()
		}
		start := 0
		for _, end := range append(splits, n) {
			w.Add(value[start:end])
			start = end
			if rapid.Bool().Draw(rt, "flush") {
				flush()
			}
		}
		if err := journal.ReadValue(ctx, store, streamed, refOf(value), io.Discard); !errors.Is(err, journal.ErrNotFound) {
			rt.Fatalf("an unfinished value reads as %v", err)
		}
		if ref := w.Finish(); ref != refOf(value) {
			rt.Fatalf("its reference is %v", ref)
		}
		flush()

		for log, payload := range map[string][]byte{streamed: nil, whole: value} {
			a := journal.NewAppend(log, journal.Head{})
			ok(rt, a.AddEvent(ctx, store, &journal.Event{Payload: refOf(value)}, payload))
			ok(rt, store.Append(ctx, a))
			e, err := journal.ReadEvent(ctx, store, log, 1)
			ok(rt, err)
			if got, err := journal.ReadPayload(ctx, store, log, e); err != nil || !bytes.Equal(got, value) {
				rt.Fatalf("log %q gave %d bytes, %v", log, len(got), err)
			}
		}
		if refOf(value).Chunked() && !maps.EqualFunc(chunks(rt, streamed), chunks(rt, whole), bytes.Equal) {
			rt.Fatal("the chunks differ")
		}
	})
}

func TestASmallChangeToALargeValueAddsFewBytes(t *testing.T) {
	l := newLog(t)
	value := noise(1, 2<<20) // enough for lists of lists of lists
	l.add(value)
	for name, changed := range map[string][]byte{
		"nothing":   value,
		"the end":   slices.Concat(value, []byte("more")),
		"the start": slices.Concat([]byte("more"), value),
		"a cut":     slices.Concat(value[:1<<20], value[1<<20+999:]),
	} {
		if added := size(l.add(changed)); added > 32<<10 {
			t.Errorf("changing %s added %d bytes", name, added)
		}
		if got, err := l.payload(l.head.Sequence); err != nil || !bytes.Equal(got, changed) {
			t.Errorf("after changing %s it reads as %d bytes, %v", name, len(got), err)
		}
	}
}

func TestARepetitiveValueIsStoredOnceAndCompressed(t *testing.T) {
	l := newLog(t)
	value := make([]byte, 2<<20)
	if added := size(l.add(value)); added > 4<<10 {
		t.Errorf("2 MiB of zeros took %d bytes", added)
	}
	if got, err := l.payload(1); err != nil || !bytes.Equal(got, value) {
		t.Errorf("it reads as %d bytes, %v", len(got), err)
	}
}

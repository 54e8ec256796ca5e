package journal_test

import (
	"bytes"
	"encoding/hex"
	"errors"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/stepkeep/stepkeep/journal"
)

// mixture returns alternate runs of noise and of text, of 100 KB each.
func mixture(seed uint64, size int) []byte {
	var value []byte
	for len(value) < size {
		seed++
		value = append(value, noise(seed, 100_000)...)
		value = hex.AppendEncode(value, noise(seed, 50_000))
	}
	return value[:size]
}

func TestAnEditIsCutAsItsWholeValueIs(t *testing.T) {
	// The larger value has joined noise, which an edit can move to where it would not be joined.
	bases := []*journal.CutValue{journal.Cut(1, mixture(1, 150_000)), journal.Cut(1, mixture(2, 1_500_000))}
	rapid.Check(t, func(rt *rapid.T) {
		value := bases[rapid.IntRange(0, 1).Draw(rt, "base")]
		for range 2 {
			var parts []journal.Part
			var want []byte
			for range rapid.IntRange(0, 3).Draw(rt, "parts") {
				offset := rapid.IntRange(0, len(value.Bytes)).Draw(rt, "offset")
				left := len(value.Bytes) - offset
				part := journal.Part{
					Offset: offset,
					Length: min(left-rapid.IntRange(0, left).Draw(rt, "left out"), 1_500_000),
					Data:   noise(3, rapid.IntRange(0, 40_000).Draw(rt, "new")),
				}
				parts = append(parts, part)
				want = slices.Concat(want, value.Bytes[offset:offset+part.Length], part.Data)
			}
			value = value.Edit(1, parts)
			if !bytes.Equal(value.Bytes, want) || value.Ref != refOf(want) {
				rt.Fatal("the edit made another value")
			}
			if len(want) > 0 && !reflect.DeepEqual(value, journal.Cut(1, want)) {
				rt.Fatal("the edit has other cuts than its whole value")
			}
		}
	})
}

func TestACutValueIsStoredAsAStreamedOneIs(t *testing.T) {
	store, ctx := newStore(t), t.Context()
	value := mixture(1, 1_500_000)
	cut := journal.NewAppend("log", journal.Head{})
	ok(t, cut.AddValue(ctx, store, journal.Cut(1, value)))
	for _, partSize := range []int{1000, 32 << 10, 100_000, len(value)} {
		w := journal.NewValueWriter(1)
		for part := range slices.Chunk(value, partSize) {
			w.Add(part)
		}
		w.Finish()
		streamed := journal.NewAppend("log", journal.Head{})
		ok(t, streamed.AddChunks(ctx, store, w))
		if !reflect.DeepEqual(streamed.Writes, cut.Writes) {
			t.Errorf("parts of %d bytes are stored in another way", partSize)
		}
	}

	ok(t, cut.AddEvent(ctx, store, &journal.Event{Payload: refOf(value)}, nil))
	ok(t, store.Append(ctx, cut))
	base, err := journal.ReadBase(ctx, store, "log", refOf(value))
	ok(t, err)
	if !reflect.DeepEqual(base.Edit(1, []journal.Part{{Length: len(value)}}), journal.Cut(1, value)) {
		t.Error("a base that was read back gives another value")
	}
	if _, err := journal.ReadBase(ctx, store, "another log", refOf(value)); !errors.Is(err, journal.ErrNotFound) {
		t.Errorf("another log gives %v", err)
	}
}

func TestLongNoiseTakesFewKeysAndStillGrowsCheaply(t *testing.T) {
	l := newLog(t)
	const turns, turnSize = 40, 5000
	value := noise(1, 4<<20+turns*turnSize)
	if keys := len(l.add(value[:4<<20]).Writes); keys > 700 { // Short chunks would take about 1,400.
		t.Errorf("4 MiB took %d keys", keys)
	}
	added := 0
	for turn := range turns {
		added += size(l.add(value[:4<<20+(turn+1)*turnSize]))
	}
	if added > 4*turns*turnSize {
		t.Errorf("%d more bytes took %d", turns*turnSize, added)
	}
}

package pebblestore

import (
	"bytes"
	"errors"
	"testing"

	"github.com/stepkeep/stepkeep/journal"
)

func TestKeysKeepTheirFormat(t *testing.T) {
	for want, got := range map[string][]byte{
		"l\x05orderdspay": makeKey("order", journal.Entries, "spay"),
		"l\x05orderh":     makeKey("order", headSpace, ""),
		"ioorder":         makeKey("ignored", journal.Index, "oorder"),
		"\x00\x00\x00\x00\x00\x00\x01\x02\xaa" +
			string(make([]byte, 31)): encodeHead(journal.Head{Sequence: 258, Hash: journal.Hash{0xaa}}),
	} {
		if string(got) != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func FuzzALogsRangeHoldsItsKeysAlone(f *testing.F) {
	f.Add("a", "ad", "")
	f.Add("a", "a", "\xff\xff")
	f.Add("\xff", "\xff\xff", "\x00")
	f.Add("", "\x00", "k")
	f.Add(string(make([]byte, 128)), "\x01", "k")
	f.Fuzz(func(t *testing.T, log, other, key string) {
		start := logPrefix(nil, log)
		for _, space := range []journal.Space{journal.Events, journal.Entries, journal.Chunks, journal.Index, headSpace} {
			k := makeKey(other, space, key)
			inside := bytes.Compare(start, k) <= 0 && bytes.Compare(k, prefixEnd(start)) < 0
			if inside != (log == other && space != journal.Index) {
				t.Errorf("key %q is inside the range of %q: %v", k, log, inside)
			}
		}
	})
}

func FuzzDecodeHead(f *testing.F) {
	f.Add([]byte{})
	f.Add(encodeHead(journal.Head{Sequence: 7, Hash: journal.Hash{1}}))
	f.Add(make([]byte, 41))
	f.Fuzz(func(t *testing.T, b []byte) {
		head, err := decodeHead(b)
		if err == nil && !bytes.Equal(encodeHead(head), b) || err != nil && !errors.Is(err, journal.ErrDamaged) {
			t.Errorf("%x decodes to %v, %v", b, head, err)
		}
	})
}

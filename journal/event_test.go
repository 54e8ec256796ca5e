package journal_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stepkeep/stepkeep/journal"
)

// These bytes are on users' disks: a change to them needs a new format version.
func TestRecordsKeepTheirFormat(t *testing.T) {
	unhex := func(parts ...string) []byte {
		b, err := hex.DecodeString(strings.ReplaceAll(strings.Join(parts, ""), " ", ""))
		ok(t, err)
		return b
	}
	digest := func(b []byte) string { return fmt.Sprintf("%x", sha256.Sum256(b)) }
	const names = "05 6167656e74 02 7631" // "agent", "v1"
	large := bytes.Repeat([]byte{'x'}, 5000)

	first := unhex("01 0000000000000001 000000003b9aca00", strings.Repeat("00", 32), names, "00 626f64792031")
	second := unhex("01 0000000000000002 0000000077359400", digest(first), names, "01", digest([]byte("42")), "02 626f64792032")
	third := unhex("01 0000000000000003 00000000b2d05e00", digest(second), names, "01", digest(large), "8827 626f64792033")

	l := newLog(t)
	for i, c := range []struct{ payload, chained, tail []byte }{{nil, first, nil}, {[]byte("42"), second, unhex("00 3432")},
		{large, third, unhex("01")}} {
		l.add(c.payload)
		got, err := l.store.Get(t.Context(), "log", journal.Events, string(unhex(fmt.Sprintf("%016x", i+1))))
		if want := slices.Concat([]byte{byte(len(c.chained))}, c.chained, c.tail); err != nil || !bytes.Equal(got, want) {
			t.Errorf("event %d is\n%x, %v; want\n%x", i+1, got, err, want)
		}
		if l.head.Hash != sha256.Sum256(c.chained) {
			t.Errorf("the hash of event %d is not that of its chained bytes", i+1)
		}
	}

	root, err := l.store.Get(t.Context(), "log", journal.Chunks, string(unhex("76 01", digest(large), "0000000000001388")))
	if want := unhex("00", digest(large)); err != nil || !bytes.Equal(root, want) {
		t.Errorf("the root is %x, %v; want %x", root, err, want)
	}
	chunk, err := l.store.Get(t.Context(), "log", journal.Chunks, string(unhex("63", digest(large))))
	if err != nil || !bytes.HasPrefix(chunk, unhex("02 28b52ffd")) {
		t.Errorf("the chunk is %x, %v; want a Zstandard frame", chunk, err)
	}
}

func TestEventsReadBackLinked(t *testing.T) {
	l := newLog(t)
	payloads := [][]byte{nil, {}, []byte("\x00\xff"), noise(1, 4096), noise(2, 4097), nil}
	for _, payload := range payloads {
		l.add(payload)
	}
	var previous journal.Head
	for e, err := range journal.ReadEvents(t.Context(), l.store, "log", 1, l.head.Sequence) {
		ok(t, err)
		n := previous.Sequence + 1
		if e.Sequence != n || e.Previous != previous.Hash || e.Time.Unix() != int64(n) || e.Actor != "agent" || e.Version != "v1" ||
			string(e.Body) != fmt.Sprint("body ", n) {
			t.Errorf("event %d is %+v", n, e)
		}
		if got, err := l.payload(n); err != nil || !bytes.Equal(got, payloads[n-1]) {
			t.Errorf("the payload of event %d is %.20q, %v", n, got, err)
		}
		previous = e.Head()
	}
	if previous != l.head {
		t.Errorf("the events end at %v, and the head is %v", previous, l.head)
	}
}

func TestReadEventsKeepsToItsRangeAndReportsAMissingEnd(t *testing.T) {
	l := newLog(t)
	for range 4 {
		l.add(nil)
	}
	for span, want := range map[[2]uint64]string{{2, 3}: "2 3 ", {4, 4}: "4 ", {5, 4}: "", {3, 6}: "3 4 damaged"} {
		got := ""
		for e, err := range journal.ReadEvents(t.Context(), l.store, "log", span[0], span[1]) {
			if errors.Is(err, journal.ErrDamaged) {
				got += "damaged"
			} else {
				ok(t, err)
				got += fmt.Sprint(e.Sequence, " ")
			}
		}
		if got != want {
			t.Errorf("events %v are %q, want %q", span, got, want)
		}
	}
}

func TestAnEventCannotReferToAValueThatWasNeverStored(t *testing.T) {
	l := newLog(t)
	for _, size := range []uint64{0, 1, 4096, 1 << 20} {
		e := &journal.Event{Payload: journal.Ref{Type: 1, SHA256: journal.Hash{1}, Size: size}}
		if err := journal.NewAppend("log", l.head).AddEvent(t.Context(), l.store, e, nil); !errors.Is(err, journal.ErrNotFound) {
			t.Errorf("with size %d: %v", size, err)
		}
	}
}

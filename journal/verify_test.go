package journal_test

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/stepkeep/stepkeep/journal"
)

// history returns a log of five events, of which the third has a chunked value,
// and the writes of each: its chunks, their root and last its record.
func history(t *testing.T) (*log, [][]journal.Write) {
	l := newLog(t)
	writes := [][]journal.Write{nil}
	for _, payload := range [][]byte{[]byte("input"), nil, noise(1, 20<<10), {}, []byte("result")} {
		writes = append(writes, l.add(payload).Writes)
	}
	return l, writes
}

// firstDamaged returns the event that Verify names, or 0.
func (l *log) firstDamaged() uint64 {
	l.t.Helper()
	var visited uint64
	err := journal.Verify(l.t.Context(), l.store, "log", l.head, func(e *journal.Event) error {
		visited++
		if e.Sequence != visited {
			l.t.Errorf("visit %d was of event %d", visited, e.Sequence)
		}
		return nil
	})
	if err == nil && visited == l.head.Sequence {
		return 0
	} else if !errors.Is(err, journal.ErrDamaged) || errors.Is(err, journal.ErrNotFound) {
		l.t.Fatalf("after %d events: %v", visited, err)
	}
	return visited + 1
}

func flipped(w journal.Write, at int) journal.Write {
	w.Value = bytes.Clone(w.Value)
	w.Value[at] ^= 1
	return w
}

func TestVerifyNamesTheEventOfAnyChangedByte(t *testing.T) {
	l, writes := history(t)
	for sequence := uint64(1); sequence <= l.head.Sequence; sequence++ {
		record := writes[sequence][len(writes[sequence])-1]
		for at := range record.Value {
			l.write(flipped(record, at))
			if got := l.firstDamaged(); got != sequence {
				t.Fatalf("byte %d of event %d was blamed on event %d", at, sequence, got)
			}
		}
		l.write(record)
	}
	if got := l.firstDamaged(); got != 0 {
		t.Errorf("a whole log is damaged at %d", got)
	}
}

func TestVerifyNamesTheEventOfAnyDamagedKey(t *testing.T) {
	l, writes := history(t)
	for sequence, own := range writes {
		for _, w := range own {
			with := func(value []byte) journal.Write { return journal.Write{Space: w.Space, Key: w.Key, Value: value} }
			for how, damage := range map[string]journal.Write{
				"deleted":   {Space: w.Space, Key: w.Key, Delete: true},
				"emptied":   with(nil),
				"cut short": with(w.Value[:len(w.Value)-1]),
				"extended":  with(slices.Concat(w.Value, []byte{0})),
				"flipped":   flipped(w, len(w.Value)-1),
				"retagged":  flipped(w, 0),
				"replaced":  with(writes[sequence%5+1][0].Value),
			} {
				l.write(damage)
				what := fmt.Sprintf("key %.4q of event %d %s", w.Key, sequence, how)
				if got := l.firstDamaged(); got != uint64(sequence) {
					t.Errorf("%s: blamed on event %d", what, got)
				}
				_, err := l.payload(3)
				if w.Space == journal.Chunks && (!errors.Is(err, journal.ErrDamaged) || errors.Is(err, journal.ErrNotFound)) {
					t.Errorf("%s: the value reads with %v", what, err)
				}
			}
			l.write(w)
		}
	}
}

func TestVerifyNamesTheFirstOfTwoDamagedEvents(t *testing.T) {
	l, writes := history(t)
	l.write(flipped(writes[1][0], 12), flipped(writes[2][0], 12)) // their times
	if got := l.firstDamaged(); got != 1 {
		t.Errorf("blamed on event %d", got)
	}
}

func TestAKeptHeadExposesARewrittenHistory(t *testing.T) {
	honest, _ := history(t)
	forged := newLog(t)
	for range honest.head.Sequence {
		forged.add([]byte("forged"))
	}
	if got := forged.firstDamaged(); got != 0 {
		t.Fatalf("the forgery is not consistent at event %d", got)
	}
	forged.head = honest.head
	if forged.firstDamaged() == 0 {
		t.Error("the forgery passes against the honest head")
	}
}

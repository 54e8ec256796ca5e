package journal_test

import (
	"crypto/sha256"
	"encoding/binary"
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.uber.org/goleak"

	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/journal/pebblestore"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // a default, as the flags are parsed later
	goleak.VerifyTestMain(m)
}

func newStore(t *testing.T) journal.Store {
	s, err := pebblestore.Open("data", pebblestore.Options{FS: vfs.NewMem()})
	ok(t, err)
	t.Cleanup(func() { ok(t, s.Close()) })
	return s
}

type fataler interface {
	Helper()
	Fatal(...any)
}

func ok(t fataler, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func noise(seed uint64, n int) []byte {
	var key [32]byte
	binary.BigEndian.PutUint64(key[:], seed)
	b := make([]byte, n)
	_, _ = rand.NewChaCha8(key).Read(b)
	return b
}

func refOf(value []byte) journal.Ref {
	return journal.Ref{Type: 1, SHA256: sha256.Sum256(value), Size: uint64(len(value))}
}

// A log is the log "log" of a store of its own.
type log struct {
	t     *testing.T
	store journal.Store
	head  journal.Head
}

func newLog(t *testing.T) *log { return &log{t: t, store: newStore(t)} }

// add appends an event with a payload, or with none if that is nil.
func (l *log) add(payload []byte) *journal.Append {
	l.t.Helper()
	n := l.head.Sequence + 1
	e := &journal.Event{Time: time.Unix(int64(n), 0), Actor: "agent", Version: "v1", Body: fmt.Appendf(nil, "body %d", n)}
	if payload != nil {
		e.Payload = refOf(payload)
	}
	a := journal.NewAppend("log", l.head)
	ok(l.t, a.AddEvent(l.t.Context(), l.store, e, payload))
	ok(l.t, l.store.Append(l.t.Context(), a))
	l.head = a.Head
	return a
}

// write changes keys with no event.
func (l *log) write(writes ...journal.Write) {
	l.t.Helper()
	a := journal.NewAppend("log", l.head)
	a.Writes = writes
	ok(l.t, l.store.Append(l.t.Context(), a))
}

func (l *log) payload(sequence uint64) ([]byte, error) {
	e, err := journal.ReadEvent(l.t.Context(), l.store, "log", sequence)
	if err != nil {
		return nil, err
	}
	return journal.ReadPayload(l.t.Context(), l.store, "log", e)
}

func size(a *journal.Append) (n int) {
	for _, w := range a.Writes {
		n += len(w.Key) + len(w.Value)
	}
	return n
}

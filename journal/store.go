// Package journal keeps durable logs: append-only, hash-chained events, with
// the entries derived from them and the values that they refer to.
//
// It knows nothing of workflows or steps, and imports no other part of
// Stepkeep. A back end implements [Store]; the chain, the record format and
// chunked values are built on that seam and are the same for every back end.
package journal

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"
)

// Errors that a [Store] returns, wrapped or bare.
var (
	// ErrNotFound means that the key is surely absent. Damage is never this.
	ErrNotFound = errors.New("not found")
	// ErrConflict means that a log's head or lease record was not the expected one,
	// and that nothing was written.
	ErrConflict = errors.New("the log has changed")
	// ErrDamaged means that stored bytes failed a check.
	ErrDamaged = errors.New("the journal is damaged")
	// ErrNoSpace means that the store is too full for the work asked of it.
	ErrNoSpace = errors.New("the disk is nearly full")
	// ErrClosed means that the store was closed.
	ErrClosed = errors.New("the store is closed")
)

// A Hash is a SHA-256 digest.
type Hash [32]byte

// A Head names the newest event of a log. Heads compare by hash, so a log that was
// deleted and written again never has a head that it had before.
//
// The zero Head is that of a log with nothing in it. A log that has records but no
// event yet has Sequence 0 and an arbitrary Hash. Its writer changes that Hash with
// each write, so that a second writer gets a conflict.
type Head struct {
	Sequence uint64
	Hash     Hash
}

// A Tip is a log's head together with its lease record.
type Tip struct {
	Head Head
	// LeaseExpiry is zero if the log has no lease record. A store that only one
	// process can open may forget its lease records when it is closed.
	LeaseExpiry time.Time
}

// A Space is one of the ordered key spaces of a store.
type Space byte

// Events, Entries and Chunks belong to one log and are deleted with it. Index
// is shared by all logs: the log's name is ignored when it is read or written.
const (
	Events  Space = 'e'
	Entries Space = 'd'
	Chunks  Space = 'c'
	Index   Space = 'i'
)

// MaxKey is how many bytes the name of a log and one of its keys may have together.
const MaxKey = 2640

// A Write sets or deletes one key.
type Write struct {
	Space  Space
	Key    string
	Value  []byte
	Delete bool
	// SetOnce, with Delete, promises that the key has been set at most once since
	// it was last deleted. A store may then drop both without a trace, so that a
	// range through which many keys pass stays quick to scan.
	SetOnce bool
}

// An Append is a conditional change to one log. [Append.AddEvent] builds one.
type Append struct {
	Log string
	// Expect is the head that the log must have.
	Expect Head
	// Head is the head that it has afterwards.
	Head Head
	// Drop first deletes everything that belongs to the log.
	Drop bool
	// Writes are applied in order.
	Writes []Write
	// LeaseExpiry replaces the log's lease record. Zero removes it.
	LeaseExpiry time.Time
	// LeaseSeen, if set, is a second condition: the lease record must be no later.
	// It keeps a writer from undoing a renewal that it has not heard of.
	LeaseSeen time.Time
}

// Records reports whether the append adds an event or deletes a log. A store that lacks such an
// append has lost history. The renewal of a lease is not one, nor is a claim between sidecars.
func (a *Append) Records() bool {
	return a.Drop || slices.ContainsFunc(a.Writes, func(w Write) bool { return w.Space == Events })
}

// A Range selects the keys of one space that start with Prefix and are not
// less than From.
type Range struct {
	Log    string
	Space  Space
	Prefix string
	From   string
}

// A Pair is a key and its value.
type Pair struct {
	Key   string
	Value []byte
}

// A Reader reads a store. It never shows a write that could still be lost.
// The caller owns the bytes that it returns.
type Reader interface {
	// Head returns the log's head.
	Head(ctx context.Context, log string) (Head, error)
	// Get returns one value, or ErrNotFound.
	Get(ctx context.Context, log string, space Space, key string) ([]byte, error)
	// Has reports which keys can be read. A damaged one cannot.
	Has(ctx context.Context, log string, space Space, keys []string) ([]bool, error)
	// Scan yields pairs in key order, and stops after an error. Other reads may be
	// made while it runs. Outside a snapshot, a write made meanwhile may show or not.
	Scan(ctx context.Context, r Range) iter.Seq2[Pair, error]
}

// A Snapshot is a Reader that sees the store as of one moment.
type Snapshot interface {
	Reader
	// Close releases the snapshot.
	Close()
}

// A Store holds logs. It is safe for concurrent use, and several processes may
// share one, so the condition on an Append is the only fence there is.
type Store interface {
	Reader

	// Append applies all the appends or none, and returns once they are
	// durable. They must name different logs. After an error other than
	// ErrConflict the outcome is unknown: read to find out.
	Append(ctx context.Context, appends ...*Append) error
	// Snapshot returns a view that holds every append that has returned.
	Snapshot(ctx context.Context) (Snapshot, error)

	// Tip returns the log's head and lease record.
	Tip(ctx context.Context, log string) (Tip, error)
	// Renew replaces the log's lease record, on the same conditions as an append. The head must
	// be seen.Head. If seen.LeaseExpiry is set, the lease record must be no later than it.
	// Renew adds no event, gives no notice and need not be durable.
	Renew(ctx context.Context, log string, seen Tip, expiry time.Time) error

	// Now reads the clock that all users of the store share.
	Now() time.Time
	// Notify calls changed, which must not block, after this process has changed a
	// log, until stop is called. An empty name means that the clock has been set.
	Notify(changed func(log string)) (stop func())
	// Room returns ErrNoSpace if no new work should begin. The store still
	// takes appends then, so that work under way can be recorded.
	Room() error
	// Sharing returns nil if no other process can have the store open.
	Sharing() Sharing

	// Close waits for calls under way and open snapshots, and releases the store.
	Close() error
}

// A Monitored store is one that can tell when its disk has failed it.
type Monitored interface {
	// Health returns why the store cannot be used now, or nil. It does not wait.
	Health() error
}

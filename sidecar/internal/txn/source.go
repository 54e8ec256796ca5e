package txn

import (
	"iter"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// A Source is the stored form of one log, as a transaction reads it.
type Source interface {
	// Entry returns an entry, or nil if there is none.
	Entry(key string) ([]byte, error)
	// Keys yields the keys of the entries that start with prefix and are not before from.
	Keys(prefix, from string) iter.Seq2[string, error]
	// Event returns an event. Its payload has no Bytes if it is large.
	Event(sequence uint64) (Event, error)
	// Changes yields the events from first to last, with no Bytes in their payloads.
	Changes(first, last uint64) iter.Seq2[Event, error]
	// Read returns all the bytes of an event's payload.
	Read(sequence uint64) ([]byte, error)
	// Check returns the error that Read would, without keeping the bytes.
	Check(sequence uint64) error
	// IsDamage reports whether an error from the Source means that a record is damaged.
	IsDamage(error) bool
	// Reserve counts bytes against the reply's size, which leaves less room for values.
	Reserve(bytes int)
	// Outcome returns a payload in the form that a reply carries.
	Outcome(p Payload) (*pb.Outcome, error)
	// Room returns an error if the store can take no new work.
	Room() error
	// Join begins a transaction on another log, which is committed together with this
	// one. A transaction can join one other log at most.
	Join(id string) (Tx, error)
}

// NoEntries hides the entries of a Source. A log is rebuilt on it, since folding in events
// needs no stored entry. A rule that runs after the rebuild still reads the Source's events.
type NoEntries struct{ Source }

// Entry implements [Source].
func (NoEntries) Entry(string) ([]byte, error) { return nil, nil }

// Keys implements [Source].
func (NoEntries) Keys(_, _ string) iter.Seq2[string, error] {
	return func(func(string, error) bool) {}
}

package txn

import (
	"iter"
	"maps"
	"slices"
	"strconv"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// An Overlay holds the changes of one transaction, over the log that its Source stores.
// Reads see those changes. A read that fails returns a zero value and fails the whole
// transaction, so a rule need not check each one.
//
// Only a kind's Apply may call the methods that change entries, queues or index keys.
type Overlay struct {
	// Events are what the transaction has decided so far.
	Events []Event
	Source Source
	// Stored is the sequence number of the newest event that the Source has.
	Stored uint64
	Now    time.Time
	Actor  string

	kind    Kind
	id      string
	err     error
	dropped bool
	entries map[string]*entry
	queues  map[Queue]*queueChanges
	// index holds the changes to keys of the shared index. A nil value deletes the key.
	index map[string][]byte
}

// An entry is one that the transaction has read or changed.
type entry struct {
	// value is nil if there is no such entry.
	value   []byte
	changed bool
}

// A Write sets or deletes an entry of the log or a key of the shared index. A key of the
// index is never set while it is there.
type Write struct {
	Index  bool
	Key    string
	Value  []byte
	Delete bool
}

// NewOverlay returns an overlay with no changes. stored is the log's newest sequence number.
func NewOverlay(kind Kind, id string, stored uint64, source Source, now time.Time, actor string) Overlay {
	return Overlay{kind: kind, id: id, Stored: stored, Source: source, Now: now, Actor: actor}
}

// Base implements [Tx] for the types that embed an Overlay.
func (o *Overlay) Base() *Overlay { return o }

// Err returns the first failure. If there is one, the decision is void.
func (o *Overlay) Err() error { return o.err }

// Fail makes the decision void, unless err is nil.
func (o *Overlay) Fail(err error) {
	if o.err == nil {
		o.err = err
	}
}

// FailDamaged makes the decision void because a part of the log cannot be read.
func (o *Overlay) FailDamaged(part string) { o.Fail(o.kind.Subject(o.id).Damaged(part)) }

// Drop decides to delete the log.
func (o *Overlay) Drop() { o.dropped = true }

// Dropped reports whether the decision is to delete the log.
func (o *Overlay) Dropped() bool { return o.dropped }

// Changed reports whether there is anything to commit.
func (o *Overlay) Changed() bool { return len(o.Events) > 0 || o.dropped }

// Get returns an entry, or nil if there is none.
func (o *Overlay) Get(key string) []byte {
	value, err := o.TryGet(key)
	o.Fail(err)
	return value
}

// TryGet is Get for a rule that can work round a damaged entry. It returns the error of a read
// that fails, and does not fail the transaction.
func (o *Overlay) TryGet(key string) ([]byte, error) {
	if known := o.entries[key]; known != nil {
		return known.value, nil
	}
	value, err := o.Source.Entry(key)
	if err != nil {
		return nil, err
	}
	o.remember(key, &entry{value: value})
	return value, nil
}

// Put sets an entry, or deletes it if value is nil.
func (o *Overlay) Put(key string, value []byte) { o.remember(key, &entry{value: value, changed: true}) }

func (o *Overlay) remember(key string, e *entry) {
	if o.entries == nil {
		o.entries = map[string]*entry{}
	}
	o.entries[key] = e
}

// GetMessage reads an entry into m, and reports whether there is one.
func (o *Overlay) GetMessage(key string, m proto.Message) bool {
	value := o.Get(key)
	if proto.Unmarshal(value, m) != nil {
		o.FailDamaged("entry " + strconv.Quote(key))
	}
	return value != nil
}

// PutMessage sets an entry to m, even if m is empty.
func (o *Overlay) PutMessage(key string, m proto.Message) {
	o.Put(key, append([]byte{}, Marshal(m)...))
}

// StoredUnder returns what follows prefix in each key that was stored before this transaction.
func (o *Overlay) StoredUnder(prefix string) []string {
	var rest []string
	for key, err := range o.Source.Keys(prefix, "") {
		o.Fail(err)
		if err == nil {
			rest = append(rest, key[len(prefix):])
		}
	}
	return rest
}

// ServedKey returns the key of the entry which records that a request has been served.
// call tells apart the calls that one request ID could be used for.
func ServedKey(call, requestID string) string { return "u" + call + requestID }

// Served reports whether a call has had this request ID before.
func (o *Overlay) Served(call, requestID string) bool {
	return requestID != "" && o.Get(ServedKey(call, requestID)) != nil
}

// NoteServed records a request ID for good, unless it is empty.
func (o *Overlay) NoteServed(call, requestID string) {
	if requestID != "" {
		o.Put(ServedKey(call, requestID), []byte{})
	}
}

// SetIndex sets a key of the shared index, or deletes it if value is nil.
func (o *Overlay) SetIndex(key string, value []byte) {
	if o.index == nil {
		o.index = map[string][]byte{}
	}
	o.index[key] = value
}

// AppendIndexWrites appends the changes that SetIndex has made.
func (o *Overlay) AppendIndexWrites(writes []Write) []Write {
	if o.index == nil {
		return writes
	}
	for _, key := range slices.Sorted(maps.Keys(o.index)) {
		writes = append(writes, Write{Index: true, Key: key, Value: o.index[key], Delete: o.index[key] == nil})
	}
	return writes
}

// AppendEntryWrites appends the changes to entries and queues.
func (o *Overlay) AppendEntryWrites(writes []Write) []Write {
	if o.entries == nil {
		return writes
	}
	for _, key := range slices.Sorted(maps.Keys(o.entries)) {
		if e := o.entries[key]; e.changed {
			writes = append(writes, Write{Key: key, Value: e.value, Delete: e.value == nil})
		}
	}
	return o.appendQueueWrites(writes)
}

// Event returns an event, which may be one of this transaction. Event 0 is empty.
func (o *Overlay) Event(sequence uint64) Event {
	if sequence == 0 {
		return Event{}
	}
	if len(o.Events) > 0 && sequence >= o.Events[0].Sequence {
		return o.Events[sequence-o.Events[0].Sequence]
	}
	e, err := o.Source.Event(sequence)
	o.Fail(err)
	return e
}

// ChangesFrom yields the history from an event on, including this transaction's events.
func (o *Overlay) ChangesFrom(first uint64) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		for e, err := range o.Source.Changes(first, o.Stored) {
			if !yield(e, err) {
				return
			}
		}
		for _, e := range o.Events {
			if e.Sequence >= first && !yield(e, nil) {
				return
			}
		}
	}
}

// ReadPayload returns the bytes of an event's payload. Use it only for a payload that came
// in a message, and so is small.
func (o *Overlay) ReadPayload(sequence uint64) []byte {
	if sequence > o.Stored {
		return o.Event(sequence).Payload.Bytes
	}
	b, err := o.Source.Read(sequence)
	o.Fail(err)
	return b
}

// Outcome returns the payload of an event as a reply carries it, or nil if it has none.
func (o *Overlay) Outcome(sequence uint64) *pb.Outcome {
	payload := o.Event(sequence).Payload
	if payload.Kind == pb.PayloadKind_PAYLOAD_KIND_UNSPECIFIED {
		return nil
	}
	outcome, err := o.Source.Outcome(payload)
	if err != nil {
		o.Fail(err)
		return nil
	}
	outcome.Sequence = sequence
	if result := outcome.GetResult(); result != nil {
		result.Hints = payload.Hints
	}
	return outcome
}

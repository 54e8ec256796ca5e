package journal

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"time"
)

// An Event is one link of a log's hash chain.
//
// Its record in the Events space, under its sequence number as 8 big-endian
// bytes, is
//
//	record  = uvarint(len(chained)) chained [codec payload]
//	chained = 0x01 sequence:8 unix_nanos:8 previous_hash:32
//	          uvarint(len(actor)) actor uvarint(len(version)) version
//	          payload_type:1 [payload_sha256:32 uvarint(payload_size)] body
//
// The event's hash is the SHA-256 of chained as it is stored. The payload is
// outside the chain, which holds its digest, so its codec can change freely.
type Event struct {
	Sequence uint64
	Time     time.Time
	Previous Hash
	Actor    string
	Version  string
	Body     []byte
	// Payload is the value stored beside the event. Its Type is 0 if there is none.
	Payload Ref

	chained []byte
	stored  []byte // the codec and what follows it
}

const (
	eventFormat = 1

	codecRaw     = 0 // the bytes follow
	codecChunked = 1 // they are in the log's chunks, under the payload's Ref
	codecZstd    = 2 // a Zstandard frame follows
)

// Head returns the head that the log had when this event was its newest.
func (e *Event) Head() Head { return Head{e.Sequence, sha256.Sum256(e.chained)} }

// NewAppend starts a change to a log whose head is known.
func NewAppend(log string, head Head) *Append {
	return &Append{Log: log, Expect: head, Head: head}
}

// AddEvent links e to the chain, which sets its Sequence and Previous.
//
// payload holds the bytes that e.Payload describes, or is nil if a
// [ValueWriter] has already stored them in this log, or [Append.AddValue] has added
// them. r is read to leave out chunks that the log has.
func (a *Append) AddEvent(ctx context.Context, r Reader, e *Event, payload []byte) error {
	e.Sequence = a.Head.Sequence + 1
	e.Previous = a.Head.Hash
	if e.Sequence == 1 { // The head of a log with no event may have any hash.
		e.Previous = Hash{}
	}
	codec := byte(codecRaw)
	if e.Payload.Size > inlineLimit {
		if err := a.addValue(ctx, r, e.Payload, payload); err != nil {
			return err
		}
		codec = codecChunked
		payload = nil
	} else if payload == nil && e.Payload.Type != 0 && !e.Payload.empty() {
		var err error
		payload, err = readAll(ctx, r, a.Log, e.Payload)
		if err != nil {
			return err
		}
	}

	// The record starts with a length that is known only at the end, so room is left for it.
	const room = binary.MaxVarintLen32
	b := make([]byte, room, 128+len(e.Actor)+len(e.Version)+len(e.Body)+len(payload))
	b = e.appendChained(b)
	e.chained = b[room:]
	if e.Payload.Type != 0 {
		b = append(b, codec)
		b = append(b, payload...)
	}
	e.stored = b[room+len(e.chained):]
	var length [room]byte
	n := binary.PutUvarint(length[:], uint64(len(e.chained)))
	copy(b[room-n:], length[:n])

	a.Head = e.Head()
	a.Writes = append(a.Writes, Write{Space: Events, Key: eventKey(e.Sequence), Value: b[room-n:]})
	return nil
}

func (e *Event) appendChained(b []byte) []byte {
	b = append(b, eventFormat)
	b = binary.BigEndian.AppendUint64(b, e.Sequence)
	b = binary.BigEndian.AppendUint64(b, uint64(e.Time.UnixNano()))
	b = append(b, e.Previous[:]...)
	b = binary.AppendUvarint(b, uint64(len(e.Actor)))
	b = append(b, e.Actor...)
	b = binary.AppendUvarint(b, uint64(len(e.Version)))
	b = append(b, e.Version...)
	b = append(b, e.Payload.Type)
	if e.Payload.Type != 0 {
		b = append(b, e.Payload.SHA256[:]...)
		b = binary.AppendUvarint(b, e.Payload.Size)
	}
	return append(b, e.Body...)
}

func eventKey(sequence uint64) string {
	var key [8]byte
	binary.BigEndian.PutUint64(key[:], sequence)
	return string(key[:])
}

// decodeEvent decodes the record that is stored as the given event.
func decodeEvent(sequence uint64, record []byte) (*Event, error) {
	outer := fields{rest: record}
	e := &Event{chained: outer.take(outer.uvarint())}
	e.stored = outer.rest

	f := fields{rest: e.chained}
	format := f.fixed(1)[0]
	e.Sequence = binary.BigEndian.Uint64(f.fixed(8))
	e.Time = time.Unix(0, int64(binary.BigEndian.Uint64(f.fixed(8))))
	e.Previous = Hash(f.fixed(len(Hash{})))
	e.Actor = string(f.take(f.uvarint()))
	e.Version = string(f.take(f.uvarint()))
	e.Payload.Type = f.fixed(1)[0]
	if e.Payload.Type != 0 {
		e.Payload.SHA256 = Hash(f.fixed(len(Hash{})))
		e.Payload.Size = f.uvarint()
	}
	e.Body = f.rest

	truncated := outer.short || f.short
	payloadAgrees := (len(e.stored) > 0) == (e.Payload.Type != 0)
	if truncated || !payloadAgrees || format != eventFormat || e.Sequence != sequence {
		return nil, damaged("event %d is malformed", sequence)
	}
	return e, nil
}

// fields reads a record from the front. A read past the record's end sets short.
type fields struct {
	rest  []byte
	short bool
}

func (f *fields) take(n uint64) []byte {
	if n > uint64(len(f.rest)) {
		f.short = true
		return nil
	}
	b := f.rest[:n]
	f.rest = f.rest[n:]
	return b
}

// fixed is like take, but returns n zeros if the record is too short.
func (f *fields) fixed(n int) []byte {
	if b := f.take(uint64(n)); b != nil {
		return b
	}
	return make([]byte, n)
}

func (f *fields) uvarint() uint64 {
	v, n := binary.Uvarint(f.rest)
	if n <= 0 {
		f.short = true
		return 0
	}
	f.rest = f.rest[n:]
	return v
}

// ReadEvent returns an event that the log is known to have, so a missing one
// is damage.
func ReadEvent(ctx context.Context, r Reader, log string, sequence uint64) (*Event, error) {
	record, err := r.Get(ctx, log, Events, eventKey(sequence))
	if errors.Is(err, ErrNotFound) {
		return nil, damaged("event %d is missing", sequence)
	}
	if err != nil {
		return nil, fmt.Errorf("event %d: %w", sequence, err)
	}
	return decodeEvent(sequence, record)
}

// ReadEvents yields the events first to last, which the log is known to have.
// It stops after an error.
func ReadEvents(ctx context.Context, r Reader, log string, first, last uint64) iter.Seq2[*Event, error] {
	return func(yield func(*Event, error) bool) {
		next := first
		if next > last {
			return
		}
		for pair, err := range r.Scan(ctx, Range{Log: log, Space: Events, From: eventKey(first)}) {
			if err != nil {
				yield(nil, fmt.Errorf("event %d: %w", next, err))
				return
			}
			if pair.Key != eventKey(next) {
				break
			}
			e, err := decodeEvent(next, pair.Value)
			more := yield(e, err)
			if !more || err != nil || next == last {
				return
			}
			next++
		}
		yield(nil, damaged("event %d is missing", next))
	}
}

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...))
}

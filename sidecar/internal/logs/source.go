package logs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"

	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// A Source reads one log for one reply. It implements [txn.Source].
type Source struct {
	Context context.Context
	Reader  journal.Reader
	ID      string
	// Inline is how many more bytes of values the reply has room for.
	Inline uint64

	store     journal.Store
	entryRead bool
}

// NewSource returns a source that reads a log of store through r.
func NewSource(ctx context.Context, store journal.Store, r journal.Reader, id string) Source {
	return Source{Context: ctx, store: store, Reader: r, ID: id, Inline: limit.Inline}
}

// EntryRead reports whether an entry has been asked of the Reader.
func (s *Source) EntryRead() bool { return s.entryRead }

// Reserve implements [txn.Source].
func (s *Source) Reserve(bytes int) { s.Inline -= min(s.Inline, uint64(bytes)) }

// IsDamage implements [txn.Source].
func (s *Source) IsDamage(err error) bool { return errors.Is(err, journal.ErrDamaged) }

// Room implements [txn.Source].
func (s *Source) Room() error { return s.store.Room() }

// Join always fails. Only the engine's transactions can lock a second log.
func (s *Source) Join(string) (txn.Tx, error) { return nil, errors.ErrUnsupported }

// Entry implements [txn.Source].
func (s *Source) Entry(key string) ([]byte, error) {
	s.entryRead = true
	b, err := s.Reader.Get(s.Context, s.ID, journal.Entries, key)
	switch {
	case errors.Is(err, journal.ErrNotFound):
		return nil, nil
	case err != nil:
		return nil, err
	case b == nil:
		return []byte{}, nil
	}
	return b, nil
}

// Keys implements [txn.Source].
func (s *Source) Keys(prefix, from string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for pair, err := range s.Reader.Scan(s.Context, journal.Range{Log: s.ID, Space: journal.Entries, Prefix: prefix, From: from}) {
			if !yield(pair.Key, err) {
				return
			}
		}
	}
}

// Event implements [txn.Source].
func (s *Source) Event(sequence uint64) (txn.Event, error) {
	record, err := journal.ReadEvent(s.Context, s.Reader, s.ID, sequence)
	if err != nil {
		return txn.Event{}, err
	}
	e, err := decodeEvent(record)
	if err != nil {
		return e, err
	}
	e.Payload, err = s.Payload(record)
	e.Payload.Hints = e.Change.GetValueHints()
	return e, err
}

// Events yields the history from first to last, with no Bytes in the payloads. It stops after an error.
func (s *Source) Events(first, last uint64) iter.Seq2[StoredEvent, error] {
	return func(yield func(StoredEvent, error) bool) {
		for record, err := range journal.ReadEvents(s.Context, s.Reader, s.ID, max(first, 1), last) {
			var e txn.Event
			if err == nil {
				e, err = decodeEvent(record)
			}
			if !yield(StoredEvent{record, e}, err) || err != nil {
				return
			}
		}
	}
}

// Changes implements [txn.Source].
func (s *Source) Changes(first, last uint64) iter.Seq2[txn.Event, error] {
	return func(yield func(txn.Event, error) bool) {
		for e, err := range s.Events(first, last) {
			if !yield(e.Event, err) {
				return
			}
		}
	}
}

// Read implements [txn.Source].
func (s *Source) Read(sequence uint64) ([]byte, error) {
	record, err := journal.ReadEvent(s.Context, s.Reader, s.ID, sequence)
	if err != nil {
		return nil, err
	}
	return journal.ReadPayload(s.Context, s.Reader, s.ID, record)
}

// Check implements [txn.Source].
func (s *Source) Check(sequence uint64) error {
	record, err := journal.ReadEvent(s.Context, s.Reader, s.ID, sequence)
	if err != nil {
		return err
	}
	return journal.CheckPayload(s.Context, s.Reader, s.ID, record)
}

// Payload returns an event's payload, with its bytes unless they are in chunks.
func (s *Source) Payload(e *journal.Event) (p txn.Payload, err error) {
	p = payloadOf(e.Payload)
	if !e.Payload.Chunked() {
		p.Bytes, err = journal.ReadPayload(s.Context, s.Reader, s.ID, e)
	}
	return p, err
}

// Outcome returns a payload for a reply. A value for which the reply has no room is a blob.
func (s *Source) Outcome(p txn.Payload) (*pb.Outcome, error) {
	ref := RefOf(p)
	s.Reserve(len(p.Hints))
	if !p.IsError() && ref.Chunked() && p.Size > s.Inline {
		return result(&pb.Value{Kind: &pb.Value_Blob{Blob: BlobOf(ref)}}), nil
	}
	s.Inline -= min(s.Inline, p.Size)
	b := p.Bytes
	if uint64(len(b)) != p.Size {
		whole := bytes.NewBuffer(make([]byte, 0, min(p.Size, limit.Inline)))
		if err := s.CopyValue(ref, whole); err != nil {
			return nil, err
		}
		b = whole.Bytes()
	}
	switch p.Kind {
	case pb.PayloadKind_PAYLOAD_KIND_JSON:
		return result(&pb.Value{Kind: &pb.Value_Json{Json: string(b)}}), nil
	case pb.PayloadKind_PAYLOAD_KIND_DATA:
		return result(&pb.Value{Kind: &pb.Value_Data{Data: b}}), nil
	}
	failure := &pb.Error{}
	if !p.IsError() || proto.Unmarshal(b, failure) != nil {
		return nil, fmt.Errorf("%w: a recorded error cannot be decoded", journal.ErrDamaged)
	}
	return &pb.Outcome{Kind: &pb.Outcome_Error{Error: failure}}, nil
}

func result(v *pb.Value) *pb.Outcome { return &pb.Outcome{Kind: &pb.Outcome_Result{Result: v}} }

// CopyValue writes a chunked value to w. An event refers to the value, so if it is missing
// the log is damaged.
func (s *Source) CopyValue(ref journal.Ref, w io.Writer) error {
	err := journal.ReadValue(s.Context, s.Reader, s.ID, ref, w)
	if errors.Is(err, journal.ErrNotFound) {
		return fmt.Errorf("%w: value %x is missing", journal.ErrDamaged, ref.SHA256[:8])
	}
	return err
}

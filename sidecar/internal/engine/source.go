package engine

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
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// streamInline is how many bytes of values a reply on a stream carries. Larger
// ones go by ReadBlob, where they hold up no other call.
const streamInline = 256 << 10

// A source is one workflow's log, as the rules read it for one reply.
type source struct {
	ctx    context.Context
	store  journal.Store
	reader journal.Reader
	id     string
	// inline is how many more bytes of values the reply has room for.
	inline uint64
	// entryRead says that an entry has been asked of the reader.
	entryRead bool
}

func newSource(ctx context.Context, store journal.Store, reader journal.Reader, id string, c Caller) source {
	return source{ctx: ctx, store: store, reader: reader, id: id, inline: inlineFor(c)}
}

func inlineFor(c Caller) uint64 {
	if c.Session != nil {
		return streamInline
	}
	return limit.Inline
}

func (s *source) Reserve(bytes int) { s.inline -= min(s.inline, uint64(bytes)) }

func (s *source) IsDamage(err error) bool { return errors.Is(err, journal.ErrDamaged) }

// Namespace is for a turn alone.
func (s *source) Namespace(string) (*workflow.Tx, error) { return nil, errors.ErrUnsupported }

func (s *source) Entry(key string) ([]byte, error) {
	s.entryRead = true
	b, err := s.reader.Get(s.ctx, s.id, journal.Entries, key)
	switch {
	case errors.Is(err, journal.ErrNotFound):
		return nil, nil
	case err != nil:
		return nil, err
	case b == nil:
		b = []byte{}
	}
	return b, nil
}

func (s *source) Keys(prefix, from string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for pair, err := range s.reader.Scan(s.ctx, journal.Range{Log: s.id, Space: journal.Entries, Prefix: prefix, From: from}) {
			if !yield(pair.Key, err) {
				return
			}
		}
	}
}

func (s *source) Room() error { return s.store.Room() }

func (s *source) Event(sequence uint64) (workflow.Event, error) {
	record, err := journal.ReadEvent(s.ctx, s.reader, s.id, sequence)
	if err != nil {
		return workflow.Event{}, err
	}
	e, err := decodeEvent(record)
	if err == nil {
		e.Payload, err = s.payload(record)
		e.Payload.Hints = e.Change.GetValueHints()
	}
	return e, err
}

func (s *source) Changes(first, last uint64) iter.Seq2[workflow.Event, error] {
	return func(yield func(workflow.Event, error) bool) {
		for e, err := range s.events(first, last) {
			if !yield(e.Event, err) {
				return
			}
		}
	}
}

func (s *source) Read(sequence uint64) ([]byte, error) {
	record, err := journal.ReadEvent(s.ctx, s.reader, s.id, sequence)
	if err != nil {
		return nil, err
	}
	return journal.ReadPayload(s.ctx, s.reader, s.id, record)
}

func (s *source) Check(sequence uint64) error {
	record, err := journal.ReadEvent(s.ctx, s.reader, s.id, sequence)
	if err != nil {
		return err
	}
	return journal.CheckPayload(s.ctx, s.reader, s.id, record)
}

// payload returns an event's payload, with its bytes unless they are in chunks.
func (s *source) payload(e *journal.Event) (p workflow.Payload, err error) {
	p = payloadOf(e.Payload)
	if !e.Payload.Chunked() {
		p.Bytes, err = journal.ReadPayload(s.ctx, s.reader, s.id, e)
	}
	return p, err
}

// Outcome returns a payload, as a blob if the reply has no room for it.
func (s *source) Outcome(p workflow.Payload) (*pb.Outcome, error) {
	ref, b := refOf(p), p.Bytes
	s.Reserve(len(p.Hints))
	if p.Kind != pb.PayloadKind_PAYLOAD_KIND_ERROR && ref.Chunked() && p.Size > s.inline {
		return result(&pb.Value{Kind: &pb.Value_Blob{Blob: blobRef(ref)}}), nil
	}
	s.inline -= min(s.inline, p.Size)
	if uint64(len(b)) != p.Size {
		whole := bytes.NewBuffer(make([]byte, 0, min(p.Size, limit.Inline)))
		if err := s.copyValue(ref, whole); err != nil {
			return nil, err
		}
		b = whole.Bytes()
	}
	switch p.Kind {
	case pb.PayloadKind_PAYLOAD_KIND_JSON:
		return result(&pb.Value{Kind: &pb.Value_Json{Json: string(b)}}), nil
	case pb.PayloadKind_PAYLOAD_KIND_DATA:
		return result(&pb.Value{Kind: &pb.Value_Data{Data: b}}), nil
	default:
		failure := &pb.Error{}
		if p.Kind != pb.PayloadKind_PAYLOAD_KIND_ERROR || proto.Unmarshal(b, failure) != nil {
			return nil, fmt.Errorf("%w: a recorded error cannot be decoded", journal.ErrDamaged)
		}
		return &pb.Outcome{Kind: &pb.Outcome_Error{Error: failure}}, nil
	}
}

// copyValue reads a chunked value that an event refers to, so a missing one is damage.
func (s *source) copyValue(ref journal.Ref, w io.Writer) error {
	err := journal.ReadValue(s.ctx, s.reader, s.id, ref, w)
	if errors.Is(err, journal.ErrNotFound) {
		return fmt.Errorf("%w: value %x is missing", journal.ErrDamaged, ref.SHA256[:8])
	}
	return err
}

func result(v *pb.Value) *pb.Outcome { return &pb.Outcome{Kind: &pb.Outcome_Result{Result: v}} }

// A storedEvent is an event in the journal's terms and in those of the rules.
type storedEvent struct {
	record *journal.Event
	workflow.Event
}

// events yields a part of the history, and stops after an error.
func (s *source) events(first, last uint64) iter.Seq2[storedEvent, error] {
	return func(yield func(storedEvent, error) bool) {
		for record, err := range journal.ReadEvents(s.ctx, s.reader, s.id, max(first, 1), last) {
			var e workflow.Event
			if err == nil {
				e, err = decodeEvent(record)
			}
			if !yield(storedEvent{record, e}, err) || err != nil {
				return
			}
		}
	}
}

func encodeEvent(e workflow.Event) *journal.Event {
	return &journal.Event{Time: e.Time, Actor: e.Actor, Version: e.Version, Body: e.Body(), Payload: refOf(e.Payload)}
}

func decodeEvent(e *journal.Event) (workflow.Event, error) {
	change := &pb.Change{}
	if proto.Unmarshal(e.Body, change) != nil || change.GetKind() == nil {
		return workflow.Event{}, malformed(e)
	}
	return workflow.Event{Sequence: e.Sequence, Time: e.Time, Actor: e.Actor, Version: e.Version, Change: change, Payload: payloadOf(e.Payload)}, nil
}

func malformed(e *journal.Event) error {
	return fmt.Errorf("%w: event %d cannot be decoded", journal.ErrDamaged, e.Sequence)
}

func refOf(p workflow.Payload) journal.Ref {
	return journal.Ref{Type: byte(p.Kind), SHA256: p.SHA256, Size: p.Size}
}

func refOfBlob(b *pb.BlobRef) journal.Ref {
	return refOf(workflow.ValuePayload(&pb.Value{Kind: &pb.Value_Blob{Blob: b}}))
}

func payloadOf(r journal.Ref) workflow.Payload {
	return workflow.Payload{Kind: pb.PayloadKind(r.Type), SHA256: r.SHA256, Size: r.Size}
}

func blobRef(r journal.Ref) *pb.BlobRef {
	return &pb.BlobRef{Sha256: r.SHA256[:], Size: r.Size, Json: pb.PayloadKind(r.Type) == pb.PayloadKind_PAYLOAD_KIND_JSON}
}

package logs

import (
	"context"
	"fmt"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// A StoredEvent is an event both as the journal has it and as the rules see it.
type StoredEvent struct {
	Record *journal.Event
	txn.Event
}

// Proto returns the event as the API lists it, with no payload and no secret.
func (e StoredEvent) Proto() *pb.Event {
	hash := e.Record.Head().Hash
	listed := &pb.Event{
		Sequence:    e.Sequence,
		Time:        timestamppb.New(e.Time),
		Actor:       e.Actor,
		Version:     e.Version,
		Hash:        hash[:],
		Change:      workflow.Listed(e.Change),
		PayloadKind: e.Payload.Kind,
		PayloadSize: e.Payload.Size,
	}
	if e.Payload.Kind != pb.PayloadKind_PAYLOAD_KIND_UNSPECIFIED {
		listed.PayloadSha256 = e.Payload.SHA256[:]
	}
	return listed
}

// AddEvents adds events to an append. chunks tells it which chunks the log has already.
func AddEvents(ctx context.Context, a *journal.Append, chunks journal.Reader, events []txn.Event) error {
	for _, e := range events {
		record := &journal.Event{Time: e.Time, Actor: e.Actor, Version: e.Version, Body: e.Body(), Payload: RefOf(e.Payload)}
		if err := a.AddEvent(ctx, chunks, record, e.Payload.Bytes); err != nil {
			return err
		}
	}
	return nil
}

// WriteOf returns a write of the rules as the journal takes it.
func WriteOf(w txn.Write) journal.Write {
	if w.Index {
		return journal.Write{Space: journal.Index, Key: w.Key, Value: w.Value, Delete: w.Delete, SetOnce: true}
	}
	return journal.Write{Space: journal.Entries, Key: w.Key, Value: w.Value, Delete: w.Delete}
}

// decodeEvent returns an event whose payload has no Bytes.
func decodeEvent(e *journal.Event) (txn.Event, error) {
	change := &pb.Change{}
	if proto.Unmarshal(e.Body, change) != nil || change.GetKind() == nil {
		return txn.Event{}, fmt.Errorf("%w: event %d cannot be decoded", journal.ErrDamaged, e.Sequence)
	}
	return txn.Event{
		Sequence: e.Sequence,
		Time:     e.Time,
		Actor:    e.Actor,
		Version:  e.Version,
		Change:   change,
		Payload:  payloadOf(e.Payload),
	}, nil
}

// RefOf returns the journal's name for a payload.
func RefOf(p txn.Payload) journal.Ref {
	return journal.Ref{Type: byte(p.Kind), SHA256: p.SHA256, Size: p.Size}
}

// RefOfBlob returns the journal's name for a valid blob.
func RefOfBlob(b *pb.BlobRef) journal.Ref {
	return RefOf(txn.ValuePayload(&pb.Value{Kind: &pb.Value_Blob{Blob: b}}))
}

// BlobOf returns the API's name for a value of the journal.
func BlobOf(r journal.Ref) *pb.BlobRef {
	return &pb.BlobRef{Sha256: r.SHA256[:], Size: r.Size, Json: pb.PayloadKind(r.Type) == pb.PayloadKind_PAYLOAD_KIND_JSON}
}

func payloadOf(r journal.Ref) txn.Payload {
	return txn.Payload{Kind: pb.PayloadKind(r.Type), SHA256: r.SHA256, Size: r.Size}
}

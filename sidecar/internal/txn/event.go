package txn

import (
	"crypto/sha256"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// SidecarActor is the actor of the events that no caller asked for.
const SidecarActor = "sidecar"

// An Event is something that happened to a log.
type Event struct {
	Sequence uint64
	Time     time.Time
	Actor    string
	Version  string
	Change   *pb.Change
	Payload  Payload
}

// Body returns the stored form of the event's change.
func (e Event) Body() []byte { return Marshal(e.Change) }

// A Payload is a value or an error that is stored beside an event. The zero Payload
// stands for none.
type Payload struct {
	Kind   pb.PayloadKind
	SHA256 [sha256.Size]byte
	Size   uint64
	// Bytes is nil for a value that is in the log's chunks already.
	Bytes []byte
	// Hints are those of a Value. They are stored in the event's change.
	Hints []byte
}

// NewPayload returns a payload that holds b.
func NewPayload(kind pb.PayloadKind, b []byte) Payload {
	return Payload{Kind: kind, SHA256: sha256.Sum256(b), Size: uint64(len(b)), Bytes: b}
}

// ValuePayload returns the payload of a valid Value. An empty Value is JSON null.
func ValuePayload(v *pb.Value) Payload {
	payload := contentOf(v)
	payload.Hints = v.GetHints()
	return payload
}

func contentOf(v *pb.Value) Payload {
	switch kind := v.GetKind().(type) {
	case *pb.Value_Json:
		return NewPayload(pb.PayloadKind_PAYLOAD_KIND_JSON, []byte(kind.Json))
	case *pb.Value_Data:
		return NewPayload(pb.PayloadKind_PAYLOAD_KIND_DATA, kind.Data)
	case *pb.Value_Blob:
		return Payload{Kind: BlobKind(kind.Blob.GetJson()), SHA256: [sha256.Size]byte(kind.Blob.GetSha256()), Size: kind.Blob.GetSize()}
	}
	return NewPayload(pb.PayloadKind_PAYLOAD_KIND_JSON, []byte("null"))
}

// BlobKind returns the kind of a blob that is or is not JSON.
func BlobKind(json bool) pb.PayloadKind {
	if json {
		return pb.PayloadKind_PAYLOAD_KIND_JSON
	}
	return pb.PayloadKind_PAYLOAD_KIND_DATA
}

// IsError reports whether the payload is an error.
func (p Payload) IsError() bool { return p.Kind == pb.PayloadKind_PAYLOAD_KIND_ERROR }

// Marshal returns the stored form of a message. It cannot fail, because every string has
// come through a decoder that checks it.
func Marshal(m proto.Message) []byte {
	b, err := proto.MarshalOptions{Deterministic: true}.Marshal(m)
	if err != nil {
		panic(err)
	}
	return b
}

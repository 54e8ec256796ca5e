package workflow

import (
	"crypto/sha256"

	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// A Payload is a value or an error that is stored beside an event. The zero
// Payload is none.
type Payload struct {
	Kind   pb.PayloadKind
	SHA256 [sha256.Size]byte
	Size   uint64
	// Bytes is nil for a value that is in the workflow's chunks already.
	Bytes []byte
	// Hints are those of a Value. They are stored in the event's change.
	Hints []byte
}

func newPayload(kind pb.PayloadKind, b []byte) Payload {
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
		return newPayload(pb.PayloadKind_PAYLOAD_KIND_JSON, []byte(kind.Json))
	case *pb.Value_Data:
		return newPayload(pb.PayloadKind_PAYLOAD_KIND_DATA, kind.Data)
	case *pb.Value_Blob:
		return Payload{Kind: BlobKind(kind.Blob.GetJson()), SHA256: [sha256.Size]byte(kind.Blob.GetSha256()), Size: kind.Blob.GetSize()}
	}
	return newPayload(pb.PayloadKind_PAYLOAD_KIND_JSON, []byte("null"))
}

// BlobKind returns the kind of a blob that is or is not JSON.
func BlobKind(json bool) pb.PayloadKind {
	if json {
		return pb.PayloadKind_PAYLOAD_KIND_JSON
	}
	return pb.PayloadKind_PAYLOAD_KIND_DATA
}

// knownError returns the fields of an error that have limits, without its cause.
func knownError(e *pb.Error) *pb.Error {
	known := &pb.Error{Code: e.GetCode(), Message: e.GetMessage(), DetailsJson: e.GetDetailsJson()}
	for _, link := range e.GetChain() {
		known.Chain = append(known.Chain, &pb.ErrorLink{Types: link.GetTypes(), Message: link.GetMessage(), FieldsJson: link.GetFieldsJson()})
	}
	return known
}

func errorPayload(e *pb.Error) Payload {
	stored := knownError(e)
	if cause := e.GetCause(); cause != nil {
		stored.Cause = &pb.StepError{StepId: cause.GetStepId(), Error: knownError(cause.GetError())}
	}
	return newPayload(pb.PayloadKind_PAYLOAD_KIND_ERROR, marshal(stored))
}

// outcomePayload returns the payload of whichever of the two is set, if either is.
func outcomePayload(result *pb.Value, failure *pb.Error) Payload {
	if failure != nil {
		return errorPayload(failure)
	} else if result != nil {
		return ValuePayload(result)
	}
	return Payload{}
}

func (p Payload) failure() bool { return p.Kind == pb.PayloadKind_PAYLOAD_KIND_ERROR }

// marshal cannot fail: every string has come through a decoder that checks it.
func marshal(m proto.Message) []byte {
	b, err := proto.MarshalOptions{Deterministic: true}.Marshal(m)
	if err != nil {
		panic(err)
	}
	return b
}

package simulation

import (
	"bytes"
	"crypto/sha256"
	"io"
	"strconv"

	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/engine"
)

const (
	chunkedValue = "a value is chunked"
	uploaded     = "a value is uploaded"
	uploadedLong = "a value is uploaded in several commits"
)

func init() {
	register(feature{audit: auditUploads, expects: []string{chunkedValue, uploaded, uploadedLong}})
}

// value returns a result that is like no other. Large ones share a beginning,
// and so some of their chunks.
func (w *world) value() *pb.Value {
	if w.chance(90) {
		return &pb.Value{Kind: &pb.Value_Json{Json: strconv.Quote(w.unique())}}
	}
	w.saw(chunkedValue)
	return w.data(5000 + w.random.IntN(15000))
}

// A transcript is what large values start with.
type transcript [20 << 10]byte

func (w *world) data(size int) *pb.Value {
	text := part[transcript](w.parts)
	if *text == (transcript{}) {
		_, _ = w.bytes.Read(text[:]) // it cannot fail
	}
	return &pb.Value{Kind: &pb.Value_Data{Data: append(bytes.Repeat(text[:], size/len(text)+1)[:size], w.unique()...)}}
}

func (w *world) failure() *pb.Error { return &pb.Error{Code: "failed", Message: w.unique()} }

// digest identifies a result or an error, however it is carried.
func digest(result *pb.Value, failure *pb.Error) journal.Hash {
	if failure != nil {
		b, _ := proto.MarshalOptions{Deterministic: true}.Marshal(failure) // its strings are ASCII
		return sha256.Sum256(b)
	} else if blob := result.GetBlob(); blob != nil {
		return journal.Hash(blob.GetSha256())
	}
	return sha256.Sum256(append([]byte(result.GetJson()), result.GetData()...))
}

// uploads are the acknowledged ones of a workflow.
type uploads []*pb.BlobRef

// upload returns a reference to a new value, or nil if the upload failed.
func (w *world) upload(id string) *pb.Value {
	size := pick(w, 100, 9000)
	if w.costly && w.seen[uploadedLong] == 0 {
		size = limit.BlobPart + 1000
	}
	if ref := w.writeBlob(id, w.data(size).GetData()); ref != nil {
		return &pb.Value{Kind: &pb.Value_Blob{Blob: ref}}
	}
	return nil
}

func (w *world) writeBlob(id string, data []byte) *pb.BlobRef {
	rest := bytes.NewBuffer(data)
	var ref *pb.BlobRef
	var err error
	r := w.perform("", func() {
		ref, err = w.engine.WriteBlob(w.ctx, engine.Caller{}, id, false, func() ([]byte, error) {
			if rest.Len() == 0 {
				return nil, io.EOF
			}
			return rest.Next(limit.BlobPart), nil
		})
		w.note("WriteBlob of %d bytes to %s: %v", len(data), id, err)
	})
	if r.crashed {
		w.audit()
	}
	if r.crashed || r.faulted {
		return nil
	}
	w.must(protocol, err)
	if journal.Hash(ref.GetSha256()) != sha256.Sum256(data) {
		w.fail(protocol, "an upload was given the digest of other bytes")
	}
	w.saw(uploaded)
	if len(data) > limit.BlobPart {
		w.saw(uploadedLong)
	}
	acknowledged := part[uploads](w.lives[id].parts)
	*acknowledged = append(*acknowledged, ref)
	return ref
}

func auditUploads(w *world, l *life) {
	for _, ref := range *part[uploads](l.parts) {
		h := sha256.New()
		w.must(durable, w.engine.ReadBlob(w.ctx, &pb.ReadBlobRequest{WorkflowId: l.id, Blob: ref}, h))
		if !bytes.Equal(h.Sum(nil), ref.GetSha256()) {
			w.fail(durable, "an upload to workflow %q reads back changed", l.id)
		}
	}
}

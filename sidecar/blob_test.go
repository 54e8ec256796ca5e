package sidecar_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"testing"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
	"github.com/stepkeep/stepkeep/journal"
)

func (r *rig) writeBlob(id string, json bool, parts ...[]byte) (*pb.BlobRef, error) {
	r.Helper()
	upload, err := r.agent.WriteBlob(r.ctx)
	r.ok(err)
	req := &pb.WriteBlobRequest{WorkflowId: id, Json: json}
	for _, part := range parts {
		req.Data = part
		if upload.Send(req) != nil {
			break // the reply says why
		}
		req = &pb.WriteBlobRequest{}
	}
	resp, err := upload.CloseAndRecv()
	return resp.GetBlob(), err
}

func (r *rig) upload(id string, value []byte) *pb.BlobRef {
	r.Helper()
	ref, err := r.writeBlob(id, false, slices.Collect(slices.Chunk(value, 1<<20))...)
	r.ok(err)
	return ref
}

func (r *rig) readBlob(id string, ref *pb.BlobRef) (value []byte, err error) {
	r.Helper()
	parts, err := drain(must(r, r.agent.ReadBlob, &pb.ReadBlobRequest{WorkflowId: id, Blob: ref}))
	for _, part := range parts {
		value = append(value, part.GetData()...)
	}
	return value, err
}

// bytesOf returns a raw value, however it is carried.
func (r *rig) bytesOf(id string, v *pb.Value) []byte {
	r.Helper()
	if v.GetBlob() == nil {
		return v.GetData()
	}
	value, err := r.readBlob(id, v.GetBlob())
	r.ok(err)
	return value
}

func refOf(value []byte) *pb.BlobRef {
	sum := sha256.Sum256(value)
	return &pb.BlobRef{Sha256: sum[:], Size: uint64(len(value))}
}

func TestABlobIsRecordedAndReadBack(t *testing.T) {
	r := newRig(t)
	value := noise(1, 5<<20)
	ref := r.upload("w", value) // before the workflow exists
	r.equal(ref, refOf(value))
	r.equal(r.upload("w", value), ref)
	lease := r.open("w")
	r.record(lease, "s", blobValue(ref))
	r.losePower()
	r.equal(r.replay(plain(lease, "s")), blobValue(ref))
	r.equal(refOf(r.bytesOf("w", blobValue(ref))), ref)
	r.wantWhole()
}

func TestABlobThatFitsAReplyIsReplayedAsText(t *testing.T) {
	r := newRig(t)
	lease := r.open("w")
	for _, size := range []int{0, 100 << 10} {
		document := `"é` + long(size) + `"`
		ref, err := r.writeBlob("w", true, nil, []byte(document[:2]), []byte(document[2:])) // the cut is inside the é
		r.ok(err)
		step := fmt.Sprint(size)
		r.record(lease, step, blobValue(ref))
		r.equal(r.replay(plain(lease, step)), jsonValue(document))
	}
}

func TestABlobThatIsNotJSONIsRefused(t *testing.T) {
	r := newRig(t)
	for cause, parts := range map[string][][]byte{
		"it ends too soon":  {[]byte(`{"a":`), []byte("1")},
		"not JSON: it ends": {nil},
		`"}" at byte 4`:     {[]byte("[1"), []byte(",}")},
		`"\xff" at byte 2`:  {[]byte("\"\xff\"")},
		`"\xef" at byte 1`:  {[]byte("\ufeff{}")},
	} {
		_, err := r.writeBlob("w", true, parts...)
		r.refused(err, invalid, cause)
	}
	_, err := r.writeBlob("w", false)
	r.refused(err, invalid, "workflow ID is empty")
}

func TestABlobThatWasNotStoredCannotBeReadOrRecorded(t *testing.T) {
	withRunningStep(t, func(r *rig, lease string) {
		stored := r.upload("w", noise(1, 10<<10))
		empty := refOf(nil)
		empty.Json = true
		r.refused(try(r, r.agent.FinishStep, success(lease, "s", blobValue(empty))), invalid, "not JSON")
		for _, ref := range []*pb.BlobRef{
			refOf([]byte("small")),
			r.upload("another workflow", noise(2, 10<<10)),
			{Sha256: stored.GetSha256()},
			{Sha256: stored.GetSha256(), Size: stored.GetSize() + 1},
			{Sha256: stored.GetSha256(), Size: stored.GetSize(), Json: true},
		} {
			_, err := r.readBlob("w", ref)
			r.refused(err, notFound, "WriteBlob")
			r.refused(try(r, r.agent.FinishStep, success(lease, "s", blobValue(ref))), notFound, "WriteBlob")
			r.refused(try(r, r.agent.OpenWorkflow, &pb.OpenWorkflowRequest{WorkflowId: "new", Input: blobValue(ref)}), notFound,
				"WriteBlob")
		}
	})
}

func (r *rig) hasChunks(id string) bool {
	for _, err := range r.store.Scan(r.ctx, journal.Range{Log: id, Space: journal.Chunks}) {
		r.ok(err)
		return true
	}
	return false
}

func TestAnInterruptedUploadLeavesNoValueAndCanBeSentAgain(t *testing.T) {
	r := newRig(t)
	value := noise(1, 1<<20)
	for i := range 10 { // more than may be under way at once
		ctx, interrupt := context.WithCancel(r.ctx)
		upload, err := r.agent.WriteBlob(ctx)
		r.ok(err)
		r.ok(upload.Send(&pb.WriteBlobRequest{WorkflowId: fmt.Sprint(i), Data: make([]byte, len(value))}))
		poll.Until(r, "a part is stored", func() bool { return r.hasChunks(fmt.Sprint(i)) })
		interrupt()
	}
	_, err := r.readBlob("0", refOf(make([]byte, len(value))))
	r.refused(err, notFound)

	value = append(make([]byte, len(value)), value...)
	if got := r.bytesOf("0", blobValue(r.upload("0", value))); !bytes.Equal(got, value) {
		t.Errorf("the second upload reads as %d bytes", len(got))
	}
}

func TestAnUploadFailsIfItsWorkflowIsDeletedMeanwhile(t *testing.T) {
	r := newRig(t)
	r.complete(r.open("w"))
	upload, err := r.agent.WriteBlob(r.ctx)
	r.ok(err)
	r.ok(upload.Send(&pb.WriteBlobRequest{WorkflowId: "w", Data: noise(1, 1<<20)}))
	poll.Until(r, "a part is stored", func() bool { return r.hasChunks("w") })
	r.delete("w")
	_, err = upload.CloseAndRecv()
	r.refused(err, notFound, "deleted during the upload")
}

func TestAnUploadPastTheLimitIsRefused(t *testing.T) {
	if !fullSize {
		t.Skip("it sends 256 MiB; set STEPKEEP_LONG=1")
	}
	r := newRig(t)
	_, err := r.writeBlob("w", false, append(slices.Repeat([][]byte{make([]byte, 1<<20)}, 256), []byte{0})...)
	r.refused(err, overLimit, "268435457 bytes, over the limit of 268435456")
}

func TestAnUploadThatHasNoWorkflowYetIsNotTakenForDamage(t *testing.T) {
	r := newRig(t)
	r.upload("w", noise(1, 10<<10))
	_, err := drain(must(r, r.operator.Verify, &pb.VerifyRequest{WorkflowId: "w"}))
	r.refused(err, notFound)
	_, err = drain(must(r, r.operator.ExportWorkflow, &pb.ExportWorkflowRequest{WorkflowId: "w"}))
	r.refused(err, notFound)
}

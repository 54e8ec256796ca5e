package engine

import (
	"context"
	"errors"
	"io"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// WriteBlob stores a value in a workflow's chunks as next yields its parts, up
// to io.EOF. It holds about one part in memory. The value's root is written
// last, so an upload that fails leaves nothing that an event could refer to.
func (e *Engine) WriteBlob(ctx context.Context, c Caller, id string, json bool, next func() ([]byte, error)) (*pb.BlobRef, error) {
	w := journal.NewValueWriter(byte(workflow.BlobKind(json)))
	incarnation := ""
	deleted := refusal.New(pb.Reason_REASON_NOT_FOUND, "workflow %q was deleted during the upload", id)
	store := func() error {
		defer w.Stored()
		return e.transact(ctx, c, id, func(t *turn) error {
			if incarnation != "" && incarnation != t.tx.Incarnation() {
				return deleted
			}
			incarnation, t.upload = t.tx.Incarnation(), w
			return nil
		})
	}
	unanchored := false // a part was stored before the workflow existed
	for held := 0; ; {
		part, err := next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		w.Add(part)
		if held += len(part); held >= limit.BlobPart {
			if err := store(); err != nil {
				return nil, err
			}
			held, unanchored = 0, unanchored || incarnation == ""
		}
	}
	ref := w.Finish()
	if err := store(); err != nil {
		return nil, err
	}
	if unanchored { // it may have come and gone since, and taken that part with it
		if err := journal.ReadValue(ctx, e.store, id, ref, io.Discard); errors.Is(err, journal.ErrDamaged) {
			return nil, deleted
		} else if err != nil {
			return nil, explain(id, err)
		}
	}
	return blobRef(ref), nil
}

// ReadBlob copies a value to w. After an error, nothing that w got may be used.
func (e *Engine) ReadBlob(ctx context.Context, req *pb.ReadBlobRequest, w io.Writer) error {
	snapshot, err := e.store.Snapshot(ctx)
	if err != nil {
		return explain(req.GetWorkflowId(), err)
	}
	defer snapshot.Close()
	ref := refOf(workflow.ValuePayload(&pb.Value{Kind: &pb.Value_Blob{Blob: req.GetBlob()}}))
	return explain(req.GetWorkflowId(), journal.ReadValue(ctx, snapshot, req.GetWorkflowId(), ref, w))
}

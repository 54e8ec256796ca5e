package engine

import (
	"cmp"
	"context"
	"errors"
	"io"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/logs"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// WriteBlob stores a value in a workflow's chunks as next yields its parts, up
// to io.EOF. It holds about one part in memory. The value's root is written
// last, so an upload that fails leaves nothing that an event could refer to.
func (e *Engine) WriteBlob(ctx context.Context, c Caller, id string, json bool, next func() ([]byte, error)) (*pb.BlobRef, error) {
	ref, err := e.upload(ctx, c, id, txn.BlobKind(json), func(add func([]byte) error) error {
		for {
			part, err := next()
			if errors.Is(err, io.EOF) {
				return nil
			}
			if err != nil {
				return err
			}
			if err := add(part); err != nil {
				return err
			}
		}
	})
	if err != nil {
		return nil, err
	}
	return logs.BlobOf(ref), nil
}

// copyPayload copies a large payload's chunks to another workflow, so that an event there can refer
// to it.
func (e *Engine) copyPayload(ctx context.Context, from, to string, p txn.Payload) error {
	if uint64(len(p.Bytes)) == p.Size {
		return nil
	}
	src := logs.NewSource(ctx, e.store, e.store, from)
	return e.copyBlob(ctx, &src, to, logs.RefOf(p))
}

func (e *Engine) copyBlob(ctx context.Context, from *logs.Source, to string, ref journal.Ref) error {
	_, err := e.upload(ctx, sidecar, to, pb.PayloadKind(ref.Type), func(add func([]byte) error) error {
		return from.CopyValue(ref, partWriter(add))
	})
	return err
}

// A partWriter passes each write on. The receiver may keep the bytes, since the journal does not
// reuse them.
type partWriter func([]byte) error

func (w partWriter) Write(p []byte) (int, error) { return len(p), w(p) }

// upload stores the value whose parts produce passes to add.
func (e *Engine) upload(
	ctx context.Context, c Caller, id string, kind pb.PayloadKind, produce func(add func([]byte) error) error,
) (journal.Ref, error) {
	w := journal.NewValueWriter(byte(kind))
	incarnation := ""
	deleted := refusal.New(pb.Reason_REASON_NOT_FOUND, "workflow %q was deleted during the upload", id)
	store := func() error {
		defer w.Stored()
		defer func() {
			if incarnation == "" {
				e.noMarks.Store(false)
			}
		}()
		return transact(ctx, e, c, id, func(t *transaction, tx *workflow.Tx) error {
			if incarnation != "" && incarnation != tx.Incarnation() {
				return deleted
			}
			incarnation, t.upload = tx.Incarnation(), w
			return nil
		})
	}
	unanchored := false // It is set if a part was stored before the workflow existed.
	held := 0
	err := produce(func(part []byte) error {
		w.Add(part)
		held += len(part)
		if held < limit.BlobPart {
			return nil
		}
		err := store()
		held = 0
		unanchored = unanchored || incarnation == ""
		return err
	})
	if err != nil {
		return journal.Ref{}, err
	}
	ref := w.Finish()
	if err := store(); err != nil || !unanchored {
		return ref, err
	}
	// The workflow may have been created and deleted since, which would have deleted that part.
	err = journal.ReadValue(ctx, e.store, id, ref, io.Discard)
	if errors.Is(err, journal.ErrDamaged) {
		return ref, deleted
	}
	return ref, logs.Explain(id, err)
}

// ReadBlob copies a value to w. After an error, nothing that w got may be used.
func (e *Engine) ReadBlob(ctx context.Context, req *pb.ReadBlobRequest, w io.Writer) error {
	// In a shared store a snapshot takes one of few connections, which a slow reader must not keep.
	if e.shared != nil {
		id, ref := req.GetWorkflowId(), logs.RefOfBlob(req.GetBlob())
		err := journal.ReadValue(ctx, e.store, id, ref, w)
		if errors.Is(err, journal.ErrDamaged) { // The value may only have been deleted meanwhile.
			err = cmp.Or(journal.HasValues(ctx, e.store, id, ref), err)
		}
		return logs.Explain(id, err)
	}
	snapshot, err := e.store.Snapshot(ctx)
	if err != nil {
		return logs.Explain(req.GetWorkflowId(), err)
	}
	defer snapshot.Close()
	return logs.Explain(req.GetWorkflowId(), journal.ReadValue(ctx, snapshot, req.GetWorkflowId(), logs.RefOfBlob(req.GetBlob()), w))
}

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
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// WriteBlob stores a value in a workflow's chunks as next yields its parts, up
// to io.EOF. It holds about one part in memory. The value's root is written
// last, so an upload that fails leaves nothing that an event could refer to.
func (e *Engine) WriteBlob(ctx context.Context, c Caller, id string, json bool, next func() ([]byte, error)) (*pb.BlobRef, error) {
	ref, err := e.upload(ctx, c, id, workflow.BlobKind(json), func(add func([]byte) error) error {
		for {
			part, err := next()
			if errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			} else if err := add(part); err != nil {
				return err
			}
		}
	})
	if err != nil {
		return nil, err
	}
	return blobRef(ref), nil
}

// carry makes a payload of one workflow fit to be recorded in another.
func (e *Engine) carry(ctx context.Context, from, to string, p workflow.Payload) error {
	if uint64(len(p.Bytes)) == p.Size {
		return nil
	}
	src := newSource(ctx, e.store, e.store, from, sidecar)
	return e.copyBlob(ctx, &src, to, refOf(p))
}

func (e *Engine) copyBlob(ctx context.Context, from *source, to string, ref journal.Ref) error {
	_, err := e.upload(ctx, sidecar, to, pb.PayloadKind(ref.Type), func(add func([]byte) error) error { return from.copyValue(ref, partWriter(add)) })
	return err
}

// A partWriter may keep what it is given, which the journal never uses again.
type partWriter func([]byte) error

func (w partWriter) Write(p []byte) (int, error) { return len(p), w(p) }

// upload stores the value whose parts produce passes to add.
func (e *Engine) upload(ctx context.Context, c Caller, id string, kind pb.PayloadKind, produce func(add func([]byte) error) error) (journal.Ref, error) {
	w := journal.NewValueWriter(byte(kind))
	incarnation := ""
	deleted := refusal.New(pb.Reason_REASON_NOT_FOUND, "workflow %q was deleted during the upload", id)
	store := func() error {
		defer w.Stored()
		defer func() {
			if incarnation == "" {
				e.collected.Store(false)
			}
		}()
		return e.transact(ctx, c, id, func(t *turn) error {
			if incarnation != "" && incarnation != t.tx.Incarnation() {
				return deleted
			}
			incarnation, t.upload = t.tx.Incarnation(), w
			return nil
		})
	}
	unanchored := false // a part was stored before the workflow existed
	held := 0
	err := produce(func(part []byte) error {
		w.Add(part)
		held += len(part)
		if held < limit.BlobPart {
			return nil
		}
		err := store()
		held, unanchored = 0, unanchored || incarnation == ""
		return err
	})
	if err != nil {
		return journal.Ref{}, err
	}
	ref := w.Finish()
	if err := store(); err != nil || !unanchored {
		return ref, err
	}
	// It may have come and gone since, and taken that part with it.
	err = journal.ReadValue(ctx, e.store, id, ref, io.Discard)
	if errors.Is(err, journal.ErrDamaged) {
		return ref, deleted
	}
	return ref, explain(id, err)
}

// ReadBlob copies a value to w. After an error, nothing that w got may be used.
func (e *Engine) ReadBlob(ctx context.Context, req *pb.ReadBlobRequest, w io.Writer) error {
	if e.shared != nil { // a slow reader would keep one of few connections from the others
		id, ref := req.GetWorkflowId(), refOfBlob(req.GetBlob())
		err := journal.ReadValue(ctx, e.store, id, ref, w)
		if errors.Is(err, journal.ErrDamaged) { // or deleted meanwhile
			err = cmp.Or(journal.HasValues(ctx, e.store, id, ref), err)
		}
		return explain(id, err)
	}
	snapshot, err := e.store.Snapshot(ctx)
	if err != nil {
		return explain(req.GetWorkflowId(), err)
	}
	defer snapshot.Close()
	return explain(req.GetWorkflowId(), journal.ReadValue(ctx, snapshot, req.GetWorkflowId(), refOfBlob(req.GetBlob()), w))
}

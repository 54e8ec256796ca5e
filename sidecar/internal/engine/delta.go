package engine

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/logs"
)

// maxDeltaMemory bounds the bases and the values of the deltas that are being served.
const maxDeltaMemory = 2 * limit.DeltaValue

// Expand replaces a valid delta with the whole value that it makes from a value of the workflow.
// The caller releases the value's memory once it has served the call.
func (e *Engine) Expand(ctx context.Context, id string, v *pb.Value) (release func(), err error) {
	release, err = e.reserveDeltaMemory(ctx, int64(v.GetDelta().GetBase().GetSize()+v.GetBlob().GetSize()))
	if err != nil {
		return nil, err
	}
	whole, err := e.applyDelta(ctx, id, v)
	if err != nil {
		release()
		return nil, err
	}
	if v.GetBlob().GetJson() {
		v.Kind = &pb.Value_Json{Json: string(whole)}
	} else {
		v.Kind = &pb.Value_Data{Data: whole}
	}
	v.Delta = nil
	return release, nil
}

// reserveDeltaMemory waits as a queued call. Otherwise the calls that wait here could take all of
// their stream's places, one of which a call that holds memory may need before it can end.
func (e *Engine) reserveDeltaMemory(ctx context.Context, size int64) (release func(), err error) {
	if !e.deltaMemory.TryAcquire(size) {
		resume := noteQueued(ctx)
		if err := e.deltaMemory.Acquire(ctx, size); err != nil {
			return nil, err
		}
		resume()
	}
	return func() { e.deltaMemory.Release(size) }, nil
}

func (e *Engine) applyDelta(ctx context.Context, id string, v *pb.Value) ([]byte, error) {
	ref := logs.RefOfBlob(v.GetDelta().GetBase())
	var base bytes.Buffer
	err := journal.ReadValue(ctx, e.store, id, ref, &base)
	if errors.Is(err, journal.ErrNotFound) || errors.Is(err, journal.ErrDamaged) {
		return nil, refusal.New(pb.Reason_REASON_NOT_FOUND,
			"workflow %q cannot give the delta's base, value %x; send the whole value", id, ref.SHA256[:8])
	}
	if err != nil {
		return nil, logs.Explain(id, err)
	}
	whole := make([]byte, 0, v.GetBlob().GetSize())
	for _, part := range v.GetDelta().GetParts() {
		whole = append(whole, base.Bytes()[part.GetOffset():][:part.GetLength()]...)
		whole = append(whole, part.GetData()...)
	}
	if sha256.Sum256(whole) != [sha256.Size]byte(v.GetBlob().GetSha256()) {
		return nil, refusal.New(pb.Reason_REASON_INVALID, "the delta makes a value with another digest than its blob's; send the whole value")
	}
	return whole, nil
}

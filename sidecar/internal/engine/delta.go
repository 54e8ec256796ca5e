package engine

import (
	"context"
	"errors"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/jsoncheck"
	"github.com/stepkeep/stepkeep/sidecar/internal/logs"
)

// maxDeltaMemory bounds the bases and the values of the deltas that are being served.
const maxDeltaMemory = 2 * limit.DeltaValue

// reserveDeltaMemory waits as a queued call. Otherwise the calls that wait here could take all of
// their stream's places, one of which a call that holds memory may need before it can end.
func (e *Engine) reserveDeltaMemory(ctx context.Context, v *pb.Value) (release func(), err error) {
	size := int64(v.GetDelta().GetBase().GetSize() + v.GetBlob().GetSize())
	if !e.deltaMemory.TryAcquire(size) {
		resume := noteQueued(ctx)
		if err := e.deltaMemory.Acquire(ctx, size); err != nil {
			return nil, err
		}
		resume()
	}
	return func() { e.deltaMemory.Release(size) }, nil
}

// applyDelta returns the value that a valid delta makes, once it has passed the checks of a whole value.
func (e *Engine) applyDelta(ctx context.Context, id string, v *pb.Value) (*journal.CutValue, error) {
	base, err := e.findBase(ctx, id, logs.RefOfBlob(v.GetDelta().GetBase()))
	if errors.Is(err, journal.ErrNotFound) || errors.Is(err, journal.ErrDamaged) { // The whole value needs no base.
		return nil, refusal.New(pb.Reason_REASON_NOT_FOUND,
			"workflow %q cannot give the delta's base, value %.8x; send the whole value", id, v.GetDelta().GetBase().GetSha256())
	}
	if err != nil {
		return nil, logs.Explain(id, err)
	}
	parts := make([]journal.Part, len(v.GetDelta().GetParts()))
	for i, part := range v.GetDelta().GetParts() {
		parts[i] = journal.Part{Offset: int(part.GetOffset()), Length: int(part.GetLength()), Data: part.GetData()}
	}
	named := logs.RefOfBlob(v.GetBlob())
	made := base.Edit(named.Type, parts)
	if made.Ref != named {
		return nil, refusal.New(pb.Reason_REASON_INVALID, "the delta makes a value with another digest than its blob's; send the whole value")
	}
	if v.GetBlob().GetJson() {
		if err := jsoncheck.Document(made.Bytes); err != nil {
			return nil, refusal.New(pb.Reason_REASON_INVALID, "the value that the delta makes is not JSON: %v", err)
		}
	}
	e.bases.Add(id, made, len(made.Bytes))
	return made, nil
}

// findBase returns a value that the workflow has in the store.
func (e *Engine) findBase(ctx context.Context, id string, ref journal.Ref) (*journal.CutValue, error) {
	for _, cached := range e.bases.Of(id) {
		if cached.Ref == ref {
			// The value may never have been recorded, or the workflow may have been deleted since.
			return cached, journal.HasValues(ctx, e.store, id, ref)
		}
	}
	return journal.ReadBase(ctx, e.store, id, ref)
}

// forgetBases frees the cached values of an execution that is ending.
func (e *Engine) forgetBases(req *pb.CloseWorkflowRequest) {
	if id, err := workflowOf(req); err == nil {
		e.bases.Forget(id)
	}
}

package client

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"sync"
	"sync/atomic"

	"google.golang.org/protobuf/proto"

	"github.com/stepkeep/stepkeep/client/internal/diff"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/internal/recent"
)

// A transcript or a loop's state mostly repeats an earlier value. The client therefore remembers
// the last large values that it has recorded or replayed, and sends a new one as a delta on
// whichever it resembles most. The sidecar checks the digest of what a delta makes, so a wrong
// base can only cost a second call, with the whole value.

const (
	// minDeltaValue is the size below which a value is as quick to send whole.
	minDeltaValue = 16 << 10
	// smallDelta is the cost at which the search for a better base ends.
	smallDelta = 4 << 10
	// wholeAfterRefusal is how many large values are sent whole after a delta is refused. A sidecar
	// that is too old for deltas then costs few second calls.
	wholeAfterRefusal = 32
)

// deltas is a client's state for sending deltas.
type deltas struct {
	bases recent.Values[*base]
	// paused is positive while that many more values are to be sent whole.
	paused atomic.Int64
}

// A base is a value that could be in a delta, on either side.
type base struct {
	value
	// ref hashes the value when it is first called, so a value that resembles no other is never hashed.
	ref func() *pb.BlobRef
}

// newBase returns nil for a value that is too small or too large for a delta.
func newBase(v value) *base {
	if len(v.bytes) < minDeltaValue || len(v.bytes) > limit.DeltaValue {
		return nil
	}
	if v.borrowed {
		v = value{bytes: bytes.Clone(v.bytes), json: v.json}
	}
	ref := sync.OnceValue(func() *pb.BlobRef {
		sum := sha256.Sum256(v.bytes)
		return &pb.BlobRef{Sha256: sum[:], Size: uint64(len(v.bytes)), Json: v.json}
	})
	return &base{value: v, ref: ref}
}

// remember notes that a workflow has a value. b may be nil.
func (d *deltas) remember(workflowID string, b *base) {
	if b != nil {
		d.bases.Add(workflowID, b, cap(b.bytes))
	}
}

// shorten returns a value as a delta, or nil if it is better sent whole. next may be nil.
func (d *deltas) shorten(workflowID string, next *base) *pb.Value {
	if next == nil || d.paused.Add(-1) >= 0 {
		return nil
	}
	var best *base
	var bestParts []*pb.DeltaPart
	budget := min(len(next.bytes)/2, maxInline)
	for _, candidate := range d.bases.Of(workflowID) {
		parts, cost, ok := diff.Parts(candidate.bytes, next.bytes, budget)
		if !ok {
			continue
		}
		best, bestParts = candidate, parts
		if cost <= smallDelta {
			break
		}
		budget = cost - 1
	}
	if best == nil {
		return nil
	}
	return &pb.Value{Kind: &pb.Value_Blob{Blob: next.ref()}, Delta: &pb.Delta{Base: best.ref(), Parts: bestParts}}
}

// A sender sends a call until the sidecar answers it.
type sender func(context.Context, *pb.Call) (*pb.Reply, error)

// callWith sends a FinishStep, SaveCheckpoint or CloseWorkflow call with v as its result or state.
func (c *Client) callWith(ctx context.Context, workflowID string, call *pb.Call, v value, send sender) (reply *pb.Reply, err error) {
	next := newBase(v)
	defer func() {
		if err == nil && call.GetCloseWorkflow() == nil {
			c.deltas.remember(workflowID, next)
		}
	}()
	if delta := c.deltas.shorten(workflowID, next); delta != nil {
		first := proto.CloneOf(call) // It may still be in the send queue when the second call is made.
		setValue(first, delta)
		reply, err = send(ctx, first)
		if !errors.Is(err, ErrNotFound) && !errors.Is(err, ErrInvalid) {
			return reply, err
		}
		c.deltas.bases.Forget(workflowID)
		c.deltas.paused.Store(wholeAfterRefusal)
	}
	whole, err := c.send(ctx, workflowID, v)
	if err != nil {
		return nil, err
	}
	setValue(call, whole)
	return send(ctx, call)
}

func setValue(call *pb.Call, v *pb.Value) {
	switch req := call.GetRequest().(type) {
	case *pb.Call_FinishStep:
		req.FinishStep.Outcome = &pb.FinishStepRequest_Result{Result: v}
	case *pb.Call_SaveCheckpoint:
		req.SaveCheckpoint.State = v
	case *pb.Call_CloseWorkflow:
		req.CloseWorkflow.Outcome = &pb.CloseWorkflowRequest_Result{Result: v}
	}
}

// fetchBase is fetch for a value that the workflow's next values may resemble.
func (c *Client) fetchBase(ctx context.Context, workflowID string, sent *pb.Value) (value, error) {
	v, err := c.fetch(ctx, workflowID, sent)
	if err == nil {
		c.deltas.remember(workflowID, newBase(v))
	}
	return v, err
}

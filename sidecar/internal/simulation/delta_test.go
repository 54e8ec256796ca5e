package simulation

import (
	"crypto/sha256"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/engine"
)

const (
	deltaApplied = "a delta is applied"
	deltaOnDelta = "the base of a delta was a delta too"
	baseMissing  = "a delta's base is missing"
)

func init() {
	register(feature{expects: []string{deltaApplied, deltaOnDelta, baseMissing}})
}

// A base is a large value that was sent to some workflow.
type base struct {
	data    []byte
	digest  [sha256.Size]byte
	asDelta bool
}

type bases []base

// invokeAsSDK is [invoke] for a caller that sends some values as deltas, and sends the whole value if
// the base is missing. The rest of the model sees only whole values, so it demands the same of both.
func (w *world) invokeAsSDK(e *engine.Engine, c engine.Caller, l *life, request proto.Message) (proto.Message, error) {
	withDelta := proto.Clone(request)
	v := deltaField(withDelta)
	sent := part[bases](w.parts)
	if l == nil || v == nil || v.GetBlob() != nil {
		return invoke(w.ctx, e, c, proto.Clone(request))
	}
	from, found := w.pickBase(l, *sent)
	if data := v.GetData(); len(data) > 4<<10 {
		*sent = append(*sent, base{data: data, digest: sha256.Sum256(data), asDelta: found})
	}
	if !found {
		return invoke(w.ctx, e, c, withDelta)
	}

	makeDelta(v, from)
	reply, err := invoke(w.ctx, e, c, withDelta)
	missing := reason(err) == pb.Reason_REASON_NOT_FOUND && strings.Contains(err.Error(), "the delta's base")
	switch {
	case missing && l.payloads[from.digest]:
		w.fail(durable, "workflow %q lacks a base that it has recorded", l.id)
	case missing:
		w.saw(baseMissing)
		return invoke(w.ctx, e, c, proto.Clone(request))
	case err == nil && !l.payloads[from.digest]:
		w.fail(protocol, "workflow %q took a delta on a value that it does not have", l.id)
	case err == nil:
		w.saw(deltaApplied)
		if from.asDelta {
			w.saw(deltaOnDelta)
		}
	}
	return reply, err
}

// deltaField returns the value of a request that may be a delta, or nil.
func deltaField(request proto.Message) *pb.Value {
	switch req := request.(type) {
	case *pb.FinishStepRequest:
		return req.GetResult()
	case *pb.CloseWorkflowRequest:
		return req.GetResult()
	case *pb.SaveCheckpointRequest:
		return req.GetState()
	}
	return nil
}

// pickBase mostly picks the newest value that the workflow has, and sometimes one that was sent to any workflow.
func (w *world) pickBase(l *life, sent bases) (_ base, found bool) {
	if len(sent) > 0 && w.chance(10) {
		return pick(w, sent...), true
	}
	for _, b := range slices.Backward(sent) {
		if l.payloads[b.digest] {
			return b, w.chance(80)
		}
	}
	return base{}, false
}

// makeDelta changes v into a delta that copies the start which it shares with the base.
func makeDelta(v *pb.Value, from base) {
	whole := append([]byte(v.GetJson()), v.GetData()...)
	shared := 0
	for shared < min(len(whole), len(from.data)) && whole[shared] == from.data[shared] {
		shared++
	}
	sum := sha256.Sum256(whole)
	v.Kind = &pb.Value_Blob{Blob: &pb.BlobRef{Sha256: sum[:], Size: uint64(len(whole)), Json: v.GetJson() != ""}}
	v.Delta = &pb.Delta{
		Base:  &pb.BlobRef{Sha256: from.digest[:], Size: uint64(len(from.data))},
		Parts: []*pb.DeltaPart{{Length: uint64(shared), Data: whole[shared:]}},
	}
}

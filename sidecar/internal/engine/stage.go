package engine

import (
	"context"
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/logs"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// A large result or state is staged before its call takes the workflow's lock. Staging makes the value
// from its delta, if it is one, and hashes and cuts it. The rule then sees only a blob. If the rule
// records that blob, the commit finds the staged value, and stores it in the same append as the event.
//
// A staged value has all its bytes. The commit stores whichever of its chunks the log cannot read,
// so it does not matter what has happened to the base of a delta meanwhile.

// stage stages a valid value of a call, and changes v to name it. The caller runs unstage when the call ends.
func (e *Engine) stage(ctx context.Context, req leasedRequest, v *pb.Value) (unstage func(), err error) {
	inline := journal.Ref{Size: uint64(len(v.GetJson()) + len(v.GetData()))}
	if v.GetDelta() == nil && !inline.Chunked() {
		return func() {}, nil
	}
	id, err := workflowOf(req)
	if err != nil {
		return nil, err
	}
	if v.GetDelta() == nil {
		return e.stageCut(id, v, cutInline(v)), nil
	}

	release, err := e.reserveDeltaMemory(ctx, v)
	if err != nil {
		return nil, err
	}
	made, err := e.applyDelta(ctx, id, v)
	if err != nil {
		release()
		return nil, e.noteRefusal(err)
	}
	unstageMade := e.stageCut(id, v, made)
	return func() {
		unstageMade()
		release()
	}, nil
}

func workflowOf(req leasedRequest) (string, error) {
	if save, ok := req.(*pb.SaveCheckpointRequest); ok && save.GetWorkflowId() != "" {
		return save.GetWorkflowId(), nil
	}
	lease, err := workflow.ParseLease(req.GetLease())
	return lease.WorkflowID, err
}

func cutInline(v *pb.Value) *journal.CutValue {
	if document, ok := v.GetKind().(*pb.Value_Json); ok {
		return journal.Cut(byte(txn.BlobKind(true)), []byte(document.Json))
	}
	return journal.Cut(byte(txn.BlobKind(false)), v.GetData())
}

func (e *Engine) stageCut(id string, v *pb.Value, cut *journal.CutValue) (unstage func()) {
	if !cut.Ref.Chunked() { // A delta has made a value that its event will hold.
		if v.GetBlob().GetJson() {
			v.Kind = &pb.Value_Json{Json: string(cut.Bytes)}
		} else {
			v.Kind = &pb.Value_Data{Data: cut.Bytes}
		}
		v.Delta = nil
		return func() {}
	}
	sent := v.GetKind()
	v.Kind = &pb.Value_Blob{Blob: logs.BlobOf(cut.Ref)}
	log := e.acquire(id)
	log.staged.add(cut)
	return func() {
		log.staged.remove(cut)
		e.release(log)
		v.Kind = sent
	}
}

// addStaged adds the staged values that the decision's events refer to.
func (t *transaction) addStaged(a *journal.Append, chunks journal.Reader) error {
	var added []journal.Ref
	for _, event := range t.tx.Base().Events {
		ref := logs.RefOf(event.Payload)
		if !ref.Chunked() || slices.Contains(added, ref) {
			continue
		}
		if cut := t.log.staged.find(ref); cut != nil {
			added = append(added, ref)
			if err := a.AddValue(t.Context, chunks, cut); err != nil {
				return err
			}
		}
	}
	return nil
}

// sizeInGroup returns the size of a request together with a result that it only names, since that may be staged.
func sizeInGroup(req leasedRequest) int {
	finish, _ := req.(*pb.FinishStepRequest)
	return proto.Size(req) + int(finish.GetResult().GetBlob().GetSize())
}

// stagedValues are the values of one workflow's calls that are under way.
type stagedValues struct {
	mu     sync.Mutex
	values []*journal.CutValue
}

func (s *stagedValues) add(v *journal.CutValue) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.values = append(s.values, v)
}

func (s *stagedValues) remove(v *journal.CutValue) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.Index(s.values, v)
	s.values = slices.Delete(s.values, i, i+1)
}

func (s *stagedValues) find(ref journal.Ref) *journal.CutValue {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, v := range s.values {
		if v.Ref == ref {
			return v
		}
	}
	return nil
}

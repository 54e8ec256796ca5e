package sidecar_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/journal"
)

// largeOriginal makes a workflow "w" that takes several commits to copy up to its
// checkpoint "c". It returns the check that "fork" is a whole copy.
func (r *rig) largeOriginal(largeSize int) (wantCopy func()) {
	const steps = 300
	input, large, state, part := noise(1, 20<<10), noise(2, largeSize), noise(3, 20<<10), noise(4, 20<<10)
	failed := &pb.Error{Code: "declined", Message: long(16 << 10)}
	open := &pb.OpenWorkflowRequest{WorkflowId: "w", Name: "job", Input: dataValue(input)}
	lease := must(r, r.agent.OpenWorkflow, open).GetLease()
	s := r.attach()
	var calls []*pb.Call
	for i := range uint64(steps) {
		req := success(lease, fmt.Sprint(i), dataValue(noise(100+i, 4000)))
		req.Attempt = 1
		calls = append(calls, finishCall(i, req))
	}
	s.batch(calls...)
	r.record(lease, "large", blobValue(r.upload("w", large)))
	r.record(lease, "small blob", blobValue(r.upload("w", []byte("tiny"))))
	r.begin(plain(lease, "failed"))
	must(r, r.agent.FinishStep, failure(lease, "failed", failed))
	c := marking(lease, "c", r.snapshot("dir", r.upload("w", part), r.upload("w", []byte("file"))))
	c.State, c.Evidence = dataValue(state), map[string]string{"log": long(10 << 10)}
	r.save(c)
	key := r.begin(plain(lease, "after")).GetIdempotencyKey()
	must(r, r.agent.FinishStep, success(lease, "after", jsonValue("1")))
	r.complete(lease)

	return func() {
		r.Helper()
		same := func(v *pb.Value, want []byte) {
			r.Helper()
			r.equal(refOf(r.bytesOf("fork", v)), refOf(want))
		}
		r.wantWhole()
		r.equal(r.workflow("fork").GetRecordedSteps(), uint32(steps+4))
		_, err := r.agent.LoadCheckpoint(r.Context(), loading("fork"))
		r.equal(refusal.FromStatus(err).Reason, pb.Reason_REASON_RESTORING)
		loaded := must(r, r.agent.LoadCheckpoint, &pb.LoadCheckpointRequest{WorkflowId: "fork", Checkpoint: "1"})
		same(loaded.GetState(), state)
		r.equal(loaded.GetCheckpoint().GetEvidence(), c.GetEvidence())
		same(blobValue(refOf(part)), part)
		same(blobValue(refOf([]byte("file"))), []byte("file"))
		same(must(r, r.operator.GetWorkflow, &pb.GetWorkflowRequest{WorkflowId: "fork"}).GetInput(), input)

		open.WorkflowId = "fork"
		lease := must(r, r.agent.OpenWorkflow, open).GetLease()
		same(r.replay(plain(lease, "0")), noise(100, 4000))
		same(r.replay(plain(lease, "large")), large)
		same(r.replay(plain(lease, "small blob")), []byte("tiny"))
		r.equal(must(r, r.agent.BeginStep, plain(lease, "failed")).GetRecorded().GetError(), failed)
		r.refused(try(r, r.agent.BeginStep, plain(lease, "after")), restoring)
		r.equal(must(r, r.agent.SaveCheckpoint, marking(lease, "c")).GetRestore().GetPending(), c.GetSnapshots())
		must(r, r.agent.RecordRestore, restored(lease, 1, "dir"))
		r.equal(r.begin(plain(lease, "after")).GetIdempotencyKey() == key, false)
	}
}

func TestAForkOutlivesItsOriginal(t *testing.T) {
	r := newRig(t)
	wantCopy := r.largeOriginal(scaled(200<<10, 16<<20))
	before := r.workflow("w")
	r.equal(must(r, r.operator.ForkWorkflow, forking("c")).GetWorkflow().GetForkedFrom(), "w")
	r.equal(r.workflow("w"), before)
	r.delete("w")
	r.losePower()
	wantCopy()
}

// A failingStore refuses every append after the given number.
type failingStore struct {
	journal.Store
	left atomic.Int32
}

func (s *failingStore) Append(ctx context.Context, appends ...*journal.Append) error {
	if s.left.Add(-1) < 0 {
		return errors.New("the store is away")
	}
	return s.Store.Append(ctx, appends...)
}

func TestAForkThatIsCutOffRunsNothingAndIsFinishedByRepeating(t *testing.T) {
	r := newRig(t)
	wantCopy := r.largeOriginal(20 << 10)
	failing := &failingStore{}
	r.wrap = func(store journal.Store) journal.Store {
		failing.Store = store
		return failing
	}
	r.restart()
	partial := map[uint32]bool{}
	for appends := int32(0); ; appends++ {
		failing.left.Store(1 << 30)
		if fullSize {
			r.losePower()
		}
		if len(r.list(&pb.ListWorkflowsRequest{})) == 2 {
			partial[r.workflow("fork").GetSteps()] = true
			r.refused(try(r, r.agent.LoadCheckpoint, loading("fork")), wrongState, "stepkeep fork w 1 fork")
			r.refused(try(r, r.agent.OpenWorkflow, &pb.OpenWorkflowRequest{
				WorkflowId: "fork",
				Name:       "job",
				Input:      dataValue(noise(1, 20<<10)),
			}), wrongState, "not complete")
			r.equal(r.ledger("fork").GetNextCommand(), "stepkeep fork w 1 fork")
		}
		failing.left.Store(appends)
		err := try(r, r.operator.ForkWorkflow, forking("c"))
		if err == nil {
			break
		}
		r.refused(err, unavailable)
		if t.Failed() {
			return
		}
	}
	if len(partial) < 2 {
		t.Errorf("no cut fell between two commits of steps: %v", partial)
	}
	failing.left.Store(1 << 30)
	r.delete("w")
	wantCopy()
}

func TestForksThatRaceForOneIDMakeOneCopy(t *testing.T) {
	r := newRig(t)
	wantCopy := r.largeOriginal(20 << 10)
	var forks sync.WaitGroup
	for range 3 {
		forks.Go(func() {
			if err := try(r, r.operator.ForkWorkflow, forking("c")); err != nil {
				r.refused(err, unavailable, "send this one again")
			}
		})
	}
	forks.Wait()
	wantCopy()
}

func TestAForkThatIsRefusedOrDryLeavesNothing(t *testing.T) {
	r := newRig(t)
	lease := r.open("w")
	r.save(marking(lease, "c"))
	r.effect(lease, "pay")
	r.refused(try(r, r.operator.ForkWorkflow, forking("c")), wrongState, `"pay"`, "keep or redo")
	r.refused(try(r, r.operator.ForkWorkflow, forking("d")), notFound, "stepkeep checkpoint list w")
	req := forking("c")
	req.Effects, req.DryRun = keepAll, true
	r.equal(must(r, r.operator.ForkWorkflow, req).GetCut().GetEffectCount(), uint32(1))
	req.ForkId, req.DryRun = "w", false
	r.refused(try(r, r.operator.ForkWorkflow, req), conflict, "use another ID")
	r.equal(r.list(&pb.ListWorkflowsRequest{}), []string{"w"})
}

func TestAForkDoesNotChangeTheDirectoryOfItsOriginalUnasked(t *testing.T) {
	r := newRig(t)
	dir := r.snapshot("dir")
	r.save(marking(r.open("w"), "c", dir))
	must(r, r.operator.ForkWorkflow, forking("c"))
	lease := r.open("fork")
	r.refused(try(r, r.agent.RecordRestore, savedForUndo(lease, 1, dir)), parked, `"/dir"`, "stepkeep resume fork")
	r.release(lease)
	must(r, r.operator.ResumeWorkflow, &pb.ResumeWorkflowRequest{WorkflowId: "fork"})
	r.equal(must(r, r.agent.RecordRestore, savedForUndo(r.open("fork"), 1, dir)).GetRestore().GetSaved(), []*pb.Snapshot{dir})
	r.wantWhole()
}

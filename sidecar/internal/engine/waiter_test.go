package engine

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// awaitSignals has n steps of workflow "w" wait, each for a signal of its own. It returns how many have stopped waiting.
func (r *rig) awaitSignals(n int) *atomic.Int64 {
	lease, returned := r.open(Caller{}, "w"), &atomic.Int64{}
	var waiters sync.WaitGroup
	r.t.Cleanup(waiters.Wait)
	for i := range n {
		id := fmt.Sprint("s", i)
		wait := &pb.BeginStepRequest_Receive{Receive: &pb.Receive{Signal: id}}
		r.check(r.BeginStep(r.ctx, Caller{}, &pb.BeginStepRequest{Lease: lease, StepId: id, Wait: wait}))
		waiters.Go(func() {
			_, _ = r.AwaitStep(r.ctx, Caller{}, &pb.AwaitStepRequest{Lease: lease, StepId: id})
			returned.Add(1)
		})
	}
	synctest.Wait()
	return returned
}

func TestASignalWakesOnlyTheStepThatTakesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		returned := r.awaitSignals(50)
		before := r.store.tips.Load()
		r.check(r.SignalWorkflow(r.ctx, Caller{}, &pb.SignalWorkflowRequest{WorkflowId: "w", Signal: "s7"}))
		synctest.Wait()
		if checks := r.store.tips.Load() - before; returned.Load() != 1 || checks != 1 {
			t.Errorf("%d waiters returned after %d checks; want one of each", returned.Load(), checks)
		}
	})
}

func TestWhatStopsAWorkflowWakesAllItsWaiters(t *testing.T) {
	for name, stop := range map[string]func(*rig){
		"a cancel":                        func(r *rig) { r.cancel("w") },
		"a pause":                         func(r *rig) { r.check(r.PauseWorkflow(r.ctx, Caller{}, &pb.PauseWorkflowRequest{WorkflowId: "w"})) },
		"a cancel through another engine": func(r *rig) { r.another().cancel("w") },
		"a takeover": func(r *rig) {
			r.wait(time.Minute)
			r.open(Caller{}, "w")
		},
		"a cancel whose append is in doubt": func(r *rig) {
			r.store.doubt.Store(true)
			_, _ = r.CancelWorkflow(r.ctx, Caller{}, &pb.CancelWorkflowRequest{WorkflowId: "w"})
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t)
				returned := r.awaitSignals(5)
				stop(r)
				synctest.Wait()
				if returned.Load() != 5 {
					t.Errorf("%d of 5 waiters returned", returned.Load())
				}
			})
		})
	}
}

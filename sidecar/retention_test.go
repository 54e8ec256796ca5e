package sidecar_test

import (
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/testing/faultdisk"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
	"github.com/stepkeep/stepkeep/journal"
)

func (r *rig) workflowIDs() []string {
	return slices.Sorted(slices.Values(r.list(&pb.ListWorkflowsRequest{})))
}

// sweep lets more than the retention age pass, and returns after a whole sweep. A
// sweep ends with the oldest canceled workflow, and the second begins after the first.
func (r *rig) sweep() {
	r.Helper()
	for range 2 {
		r.release(r.open("canary"))
		r.cancel("canary")
		poll.Until(r, "the canary is deleted", func() bool { r.skip(2 * time.Hour); return !slices.Contains(r.workflowIDs(), "canary") })
	}
}

func TestRetentionDeletesOnlyWhatNobodyNeeds(t *testing.T) {
	r := newRig(t)
	failing := func(lease string) {
		must(r, r.agent.CloseWorkflow, &pb.CloseWorkflowRequest{
			Lease:   lease,
			Outcome: &pb.CloseWorkflowRequest_Error{Error: &pb.Error{Message: "no"}},
		})
	}
	lease := r.open("completed")
	key := r.begin(plain(lease, "step")).GetIdempotencyKey()
	r.complete(lease)
	failing(r.open("failed"))
	r.release(r.open("pending"))
	r.ask(r.open("waiting"), "approve")
	r.release(r.open("paused"))
	must(r, r.operator.PauseWorkflow, &pb.PauseWorkflowRequest{WorkflowId: "paused"})
	r.begin(guarded(r.open("uncertain"), "pay"))
	r.cancel("uncertain")
	lease = r.open("parent")
	r.complete(r.openChild(lease, "child"))
	r.release(lease)
	r.write(put("key", "7"))

	all := r.workflowIDs()
	for range 2 { // a round that would sweep begins by collecting uploads
		r.upload("orphan", noise(1, 10))
		poll.Until(r, "a round begins", func() bool { r.skip(1000 * time.Hour); return !r.hasChunks("orphan") })
	}
	r.equal(r.workflowIDs(), all)

	r.config.Retain = time.Hour
	r.restart()
	r.sweep()
	r.equal(r.workflowIDs(), []string{"child", "parent", "paused", "pending", "uncertain", "waiting"})
	r.wantNothingOf("completed")
	r.equal(r.get("key").GetJson(), "7")

	r.complete(r.open("parent"))
	must(r, r.operator.ResolveStep, &pb.ResolveStepRequest{
		WorkflowId: "uncertain",
		StepId:     "pay",
		Resolution: &pb.ResolveStepRequest_Done{Done: jsonValue("1")},
	})
	r.sweep()
	r.equal(r.workflowIDs(), []string{"paused", "pending", "waiting"})
	r.wantWhole()
	r.equal(r.begin(plain(r.open("completed"), "step")).GetIdempotencyKey() == key, false)
}

func TestRetentionKeepsTheOriginalOfAForkThatWasCutOff(t *testing.T) {
	r, failing := newRig(t), &failingStore{}
	lease := r.open("w")
	r.save(marking(lease, "c"))
	r.complete(lease)
	r.config.Retain = time.Hour
	r.wrap = func(store journal.Store) journal.Store {
		failing.Store = store
		return failing
	}
	r.restart()
	failing.left.Store(1)
	r.refused(try(r, r.operator.ForkWorkflow, forking("c")), unavailable)
	failing.left.Store(1 << 30)
	r.sweep()
	must(r, r.operator.ForkWorkflow, forking("c"))
	r.sweep()
	r.equal(r.workflowIDs(), []string{"fork"})
}

func TestRetentionWaitsUntilTheWebhookHasHeard(t *testing.T) {
	r := newRig(t)
	r.config.Retain = time.Minute
	r.complete(r.open("told nobody"))
	heard := make(chan struct{})
	e := r.listenForWebhook(func(w http.ResponseWriter, req *http.Request) {
		select {
		case <-heard:
			w.WriteHeader(http.StatusNoContent)
		case <-req.Context().Done():
		}
	})
	r.complete(r.open("w"))
	e.next()
	r.pass(time.Hour)
	r.restart()
	poll.Until(r, "the other is deleted", func() bool { return !r.holdsAnyOf("told nobody") })
	r.restart()
	r.equal(r.workflowIDs(), []string{"w"})
	close(heard)
	poll.Until(r, "it is deleted", func() bool { r.skip(time.Hour); return !r.holdsAnyOf("w") })
}

func TestACrashDuringASweepLeavesEachWorkflowWholeOrGone(t *testing.T) {
	onlyOnPebble(t, crashesAtEachWrite)
	r := newRig(t)
	for i := range 3 {
		lease := r.open(fmt.Sprint("ended-", i))
		r.record(lease, "step", dataValue(noise(1, 5<<10)))
		r.complete(lease)
	}
	r.release(r.open("live"))
	r.config.Retain = time.Hour
	r.restart()

	var mu sync.Mutex
	var crashes []*faultdisk.Disk
	r.disk.Before(func(op errorfs.Op) error {
		mu.Lock()
		if faultdisk.SyncsWAL(op) {
			crashes = append(crashes, r.disk.AfterPowerLoss())
		}
		mu.Unlock()
		return nil
	})
	poll.Until(r, "all are deleted", func() bool { r.skip(2 * time.Hour); return len(r.workflowIDs()) == 1 })
	r.disk.Before(nil)
	r.stop()

	left := map[int]bool{}
	for _, disk := range append(crashes, r.disk.AfterPowerLoss()) {
		r := newRigOn(t, disk)
		r.wantWhole()
		ids := r.workflowIDs()
		for i := range 3 {
			if id := fmt.Sprint("ended-", i); !slices.Contains(ids, id) {
				r.wantNothingOf(id)
			}
		}
		left[len(ids)] = slices.Contains(ids, "live")
		r.stop()
	}
	if !left[4] || !left[1] {
		t.Errorf("the crashes did not span the sweep: %v", left)
	}
}

func TestRetentionShrinksTheDirectoryOfAnIdleSidecar(t *testing.T) {
	onlyOnPebble(t, readsTheFiles)
	r, workflows := newRig(t), scaled(4, 800)
	for i := range workflows {
		lease := r.open(fmt.Sprint(i))
		r.record(lease, "step", dataValue(noise(uint64(i), 256<<10)))
		if i%4 != 0 {
			r.complete(lease)
		}
	}
	r.config.Retain = time.Hour
	_, before := r.diskUsed()
	var after int64
	poll.Until(r, "the directory has shrunk", func() bool {
		r.skip(time.Hour)
		after = 0
		for _, path := range r.disk.Files(t, dataDir, "") {
			if info, err := r.disk.Stat(path); err == nil { // it may just have gone
				after += info.Size()
			}
		}
		return after < before*2/3
	})
	t.Logf("%d bytes before, %d after", before, after)
	r.wantWhole()
}

package sidecar_test

import (
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/testing/faultdisk"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
)

func TestAFullDiskRefusesNewWorkAndFinishesTheRest(t *testing.T) {
	onlyOnPebble(t, fillsTheDisk)
	r := newRig(t)
	old := r.open("old")
	r.record(old, "large", dataValue(noise(1, 1<<20)))
	r.complete(old)
	lease := r.open("w")
	r.record(lease, "plan", jsonValue("1"))
	r.begin(plain(lease, "think"))
	r.begin(guarded(lease, "pay"))

	r.disk.Leave(0)
	poll.Until(r, "the store notices", func() bool { return r.store.Room() != nil })
	refusesNewWork := func() {
		t.Helper()
		r.refused(try(r, r.agent.BeginStep, plain(lease, "next")), noSpace, "MiB free", "stepkeep delete")
		r.refused(try(r, r.agent.BeginStep, guarded(lease, "next")), noSpace)
		r.refused(try(r, r.agent.OpenWorkflow, opening("new")), noSpace)
	}
	refusesNewWork()
	_, err := r.writeBlob("w", false, noise(2, 1<<20))
	r.refused(err, noSpace)

	must(r, r.agent.FinishStep, success(lease, "think", dataValue(noise(3, 200<<10))))
	must(r, r.agent.FinishStep, success(lease, "pay", jsonValue("2")))
	r.equal(r.replay(plain(lease, "plan")), jsonValue("1"))
	r.delete("old")
	if tables, _ := r.diskUsed(); tables > 1<<20 {
		t.Errorf("the deletion left %d bytes of tables", tables)
	}

	refusesNewWork() // diskUsed has restarted the sidecar on the full disk
	r.equal(r.replay(guarded(lease, "pay")), jsonValue("2"))
	r.equal(r.list(&pb.ListWorkflowsRequest{}), []string{"w"})
	r.wantWhole()

	r.disk.Leave(500 << 20)
	poll.Until(r, "the store notices", func() bool { return r.store.Room() == nil })
	r.equal(r.begin(guarded(lease, "next")).GetAttempt(), uint32(1))
}

func TestACrashAtAnyPointOfADeletionLeavesAllOrNothing(t *testing.T) {
	onlyOnPebble(t, crashesAtEachWrite)
	r := newRig(t)
	value := noise(1, 20<<10)
	open := &pb.OpenWorkflowRequest{WorkflowId: "w", Name: "old", Labels: map[string]string{"k": "v"}}
	lease := must(r, r.agent.OpenWorkflow, open).GetLease()
	r.record(lease, "in a table", dataValue(value))
	r.restart()
	r.record(lease, "in the WAL", jsonValue("1"))
	r.complete(lease)
	key := r.step("w", "in a table").GetStep().GetIdempotencyKey()

	// A disk short of space makes the deletion flush and compact too.
	r.disk.Leave(50 << 20)
	poll.Until(r, "the store notices", func() bool { return r.store.Room() != nil })
	var mu sync.Mutex
	var crashes []*faultdisk.Disk
	r.disk.Before(func(op errorfs.Op) error {
		if op.Kind.ReadOrWrite() == errorfs.OpIsWrite {
			mu.Lock()
			defer mu.Unlock()
			crashes = append(crashes, r.disk.AfterPowerLoss())
		}
		return nil
	})
	r.delete("w")
	mu.Lock()
	acknowledged := len(crashes)
	mu.Unlock()
	r.stop()

	survivals := 0
	for i, disk := range crashes {
		r := newRigOn(t, disk)
		r.wantWhole()
		if listed := r.list(&pb.ListWorkflowsRequest{Labels: open.GetLabels()}); len(listed) > 0 {
			survivals++
			if i >= acknowledged {
				t.Fatal("an acknowledged deletion was undone")
			}
			r.equal(must(r, r.agent.OpenWorkflow, open).GetState(), stateCompleted)
			r.equal(r.step("w", "in a table").GetResult(), dataValue(value))
			r.equal(r.step("w", "in the WAL").GetResult(), jsonValue("1"))
		} else {
			r.equal(r.hasChunks("w"), false)
			lease := r.open("w")
			r.begin(plain(lease, "in the WAL"))
			if r.begin(plain(lease, "in a table")).GetIdempotencyKey() == key {
				t.Error("the idempotency key was used again")
			}
			r.wantWhole()
		}
		r.stop()
	}
	t.Logf("the workflow survived %d of %d crashes", survivals, len(crashes))
	if survivals == 0 || survivals == len(crashes) {
		t.Error("the crashes did not span the deletion")
	}
}

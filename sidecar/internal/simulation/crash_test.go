package simulation

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"go.uber.org/goleak"
	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/journal/pebblestore"
	"github.com/stepkeep/stepkeep/sidecar/internal/engine"
)

const (
	crashPoints    = "crash points"
	tornPoints     = "crash points that keep some unsynced data"
	commitPoints   = "crash points within a commit"
	tableReadFails = "fault: a read of a table fails"
)

func init() {
	register(feature{expects: []string{crashPoints, tornPoints, commitPoints, tableReadFails}})
}

// checkCrashPoints must run before the model learns of the latest operation,
// since the points date from before it was acknowledged.
func (w *world) checkCrashPoints(deleting string) {
	var points []crashPoint
	w.disk.locked(func() { points, w.disk.points = w.disk.points, nil })
	for _, point := range points {
		w.note("    crash point before a write to %s, with %d%% of unsynced data", point.before.Path, point.survival)
		w.checkCrashPoint(point, deleting)
		w.trace = w.trace[:len(w.trace)-1]
		w.saw(crashPoints)
		if point.survival > 0 {
			w.saw(tornPoints)
		}
		if isLog(point.before.Path) && point.before.Kind == errorfs.OpFileSyncData {
			w.saw(commitPoints)
		}
	}
}

func (w *world) checkCrashPoint(point crashPoint, deleting string) {
	var failRead atomic.Bool
	fs := errorfs.Wrap(point.fs, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileReadAt && isTable(op.Path) && failRead.CompareAndSwap(true, false) {
			return errorfs.ErrInjected
		}
		return nil
	}))
	now := w.now
	store, err := pebblestore.Open(dataDir, pebblestore.Options{FS: fs, Logger: quiet, Now: func() time.Time { return now }})
	w.must(durable, err)
	defer store.Close()
	e, err := engine.New(w.ctx, engine.Config{Store: store, Logger: quiet, Parallel: 1})
	w.must(durable, err)

	// The cache is cold, so this is where a read of the disk itself can fail. It
	// must pass neither for damage nor for an absent record.
	if w.seen[crashPoints]%8 == 0 {
		failRead.Store(true)
		if err := w.verifyAll(e); reason(err) == pb.Reason_REASON_UNAVAILABLE {
			w.saw(tableReadFails)
		} else {
			w.must(protocol, err)
		}
		failRead.Store(false)
	}

	for _, id := range w.logs() {
		w.keeps(durable, store, w.lives[id], deleting)
	}
	w.checkUnread(store, deleting)
	for _, shown := range point.shown {
		if !w.holds(store, shown.log, shown.head) {
			w.fail(durable, "a reader saw event %d of workflow %q before it was synced", shown.head.Sequence, shown.log)
		}
	}
	w.verify(e, store)
	w.recovered(e, &now)
}

func TestCrashAtEveryWriteOfAFiveStepRun(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	const steps = 5
	results := make([]*pb.Value, steps)
	acknowledged := 0
	resumedAfter := map[int]bool{}

	// execute is the agent. It finds the one guarded step done if it is in doubt.
	execute := func(w *world, call func(proto.Message) proto.Message, ran, finished func(step int)) {
		lease := call(&pb.OpenWorkflowRequest{WorkflowId: "order"}).(*pb.OpenWorkflowResponse).GetLease()
		if lease == "" {
			return
		}
		for i, result := range results {
			id := fmt.Sprint("step-", i)
			verdict := call(&pb.BeginStepRequest{Lease: lease, StepId: id, Guarded: i == 3, CanReconcile: true}).(*pb.BeginStepResponse)
			if replayed := verdict.GetRecorded(); replayed == nil {
				ran(i)
				call(&pb.FinishStepRequest{Lease: lease, StepId: id, Outcome: &pb.FinishStepRequest_Result{Result: result}})
				finished(i)
			} else if !proto.Equal(replayed.GetResult(), result) {
				w.fail(recorded, "%s replays another result", id)
			}
		}
		call(&pb.CloseWorkflowRequest{Lease: lease, Outcome: &pb.CloseWorkflowRequest_Result{Result: results[0]}})
	}

	w := newWorld(*firstSeed, everyWrite)
	w.calm, w.survivals = true, []int{0}
	for i := range results {
		results[i] = w.data(10 + i*3000) // the later ones are chunked
	}
	w.recovered = func(e *engine.Engine, now *time.Time) {
		resumedAfter[acknowledged] = true
		*now = now.Add(time.Hour)
		execute(w, func(request proto.Message) proto.Message {
			reply, err := invoke(w.ctx, e, engine.Caller{}, request)
			w.must(protocol, err)
			return reply
		}, func(step int) {
			if step < acknowledged {
				w.fail(recorded, "step %d runs again after it was acknowledged", step)
			}
		}, func(int) {})
		w.must(derived, w.verifyAll(e))
	}

	seen, err := w.run(func(w *world) {
		execute(w, func(request proto.Message) proto.Message {
			d := w.deliver(message{request: request})
			w.must(protocol, d.err)
			return d.reply
		}, func(int) {}, func(int) { acknowledged++ })
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Logf("%d crash points", seen[crashPoints])
	if len(resumedAfter) != steps+1 {
		t.Errorf("resumed after %v acknowledged steps, want after each of 0 to %d", resumedAfter, steps)
	}
}

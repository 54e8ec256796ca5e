package engine

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/logs"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

var jobs = &pb.AwaitWorkRequest{Registrations: []*pb.Registration{{Name: "job"}}, Limit: 1000}

func (r *rig) openJob(id string) string {
	r.t.Helper()
	resp, err := r.OpenWorkflow(r.ctx, Caller{}, &pb.OpenWorkflowRequest{WorkflowId: id, Name: "job"})
	r.check(resp, err)
	return resp.GetLease()
}

// suspend leaves a workflow asleep for a day, with no owner.
func (r *rig) suspend(id string) {
	r.t.Helper()
	lease := r.openJob(id)
	r.check(r.BeginStep(r.ctx, Caller{}, &pb.BeginStepRequest{
		Lease: lease, StepId: "nap", Wait: &pb.BeginStepRequest_Sleep{Sleep: durationpb.New(24 * time.Hour)},
	}))
	r.check(r.CloseWorkflow(r.ctx, Caller{}, &pb.CloseWorkflowRequest{
		Lease: lease, Outcome: &pb.CloseWorkflowRequest_Suspend{Suspend: &pb.Suspension{StepIds: []string{"nap"}}},
	}))
}

func TestWaitingWorkflowsAreNotInMemoryAndStillWake(t *testing.T) {
	const n = 50
	r := newRig(t)
	for i := range n {
		r.suspend(fmt.Sprint(i))
	}
	restarted := r.another()
	restarted.wait(time.Hour)
	if r.Loaded() != 0 || restarted.Loaded() != 0 {
		t.Errorf("%d workflows are loaded, and %d after a restart", r.Loaded(), restarted.Loaded())
	}

	restarted.wait(23 * time.Hour)
	ctx, cancel := context.WithTimeout(r.ctx, time.Minute)
	defer cancel()
	work, err := restarted.AwaitWork(ctx, Caller{}, jobs)
	if len(work.GetOffers()) != n || restarted.Loaded() != 0 {
		t.Errorf("%d of %d are offered (%v), and %d loaded", len(work.GetOffers()), n, err, restarted.Loaded())
	}
}

// A meteredStore counts the calls with which every read starts.
type meteredStore struct {
	journal.Store
	reads atomic.Int64
}

func (s *meteredStore) Tip(ctx context.Context, log string) (journal.Tip, error) {
	s.reads.Add(1)
	return s.Store.Tip(ctx, log)
}

func (s *meteredStore) Get(ctx context.Context, log string, space journal.Space, key string) ([]byte, error) {
	s.reads.Add(1)
	return s.Store.Get(ctx, log, space, key)
}

func (s *meteredStore) Scan(ctx context.Context, r journal.Range) iter.Seq2[journal.Pair, error] {
	s.reads.Add(1)
	return s.Store.Scan(ctx, r)
}

func (s *meteredStore) Snapshot(ctx context.Context) (journal.Snapshot, error) {
	s.reads.Add(1)
	return s.Store.Snapshot(ctx)
}

func TestAnIdleEngineReadsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.suspend("w")
		ctx, store := t.Context(), &meteredStore{Store: r.store}
		e, err := New(ctx, Config{Store: store, Logger: slog.New(slog.DiscardHandler), Notify: func(context.Context, *workflow.Notification) error { return nil }})
		if err != nil {
			t.Fatal(err)
		}
		defer e.Close(ctx)
		go e.Run(ctx)
		for _, await := range []func() (any, error){
			func() (any, error) { return e.AwaitWork(ctx, Caller{}, jobs) },
			func() (any, error) {
				return e.AwaitWorkflow(ctx, Caller{}, &pb.AwaitWorkflowRequest{WorkflowId: "w", UntilEnded: true})
			},
		} {
			go func() {
				if reply, err := await(); !errors.Is(err, context.Canceled) {
					t.Errorf("got %v and %v while the workflow sleeps", reply, err)
				}
			}()
		}
		synctest.Wait()

		atStart := store.reads.Load()
		for range 23 {
			r.elapsed.Add(int64(time.Hour))
			time.Sleep(time.Hour)
		}
		synctest.Wait()
		if idle := store.reads.Load() - atStart; atStart == 0 || idle != 0 {
			t.Errorf("%d reads at the start and %d while idle, want some and none", atStart, idle)
		}
	})
}

// startKid has a new parent start the workflow "kid", and returns its lease.
func (r *rig) startKid(input *pb.Value) string {
	r.t.Helper()
	lease := r.open(Caller{}, "parent")
	r.check(r.BeginStep(r.ctx, Caller{}, &pb.BeginStepRequest{
		Lease: lease, StepId: "start", Wait: &pb.BeginStepRequest_StartChild{StartChild: &pb.StartChild{Name: "job", WorkflowId: "kid", Input: input}},
	}))
	r.wait(0)
	return lease
}

func TestLargeValuesReachAChildAndComeBackAfterItsDeletion(t *testing.T) {
	r := newRig(t)
	input, output := bytes.Repeat([]byte("in"), 50_000), bytes.Repeat([]byte("out"), 50_000)
	parent := r.startKid(&pb.Value{Kind: &pb.Value_Data{Data: input}})
	kid, err := r.OpenWorkflow(r.ctx, Caller{}, &pb.OpenWorkflowRequest{WorkflowId: "kid", Name: "job", Offered: true})
	if !bytes.Equal(kid.GetInput().GetData(), input) {
		t.Fatalf("the child got %d bytes (%v)", len(kid.GetInput().GetData()), err)
	}
	r.check(r.CloseWorkflow(r.ctx, Caller{}, &pb.CloseWorkflowRequest{
		Lease: kid.GetLease(), Outcome: &pb.CloseWorkflowRequest_Result{Result: &pb.Value{Kind: &pb.Value_Data{Data: output}}},
	}))
	r.wait(0)
	r.check(r.DeleteWorkflow(r.ctx, Caller{}, &pb.DeleteWorkflowRequest{WorkflowId: "kid"}))

	joined, err := r.BeginStep(r.ctx, Caller{}, &pb.BeginStepRequest{
		Lease: parent, StepId: "join", Wait: &pb.BeginStepRequest_AwaitChild{AwaitChild: &pb.AwaitChild{WorkflowId: "kid"}},
	})
	if got := joined.GetRecorded().GetResult().GetData(); !bytes.Equal(got, output) {
		t.Errorf("the parent got %d bytes (%v)", len(got), err)
	}
}

func TestAChildThatWasJustResumedIsCanceledWithItsParent(t *testing.T) {
	r := newRig(t)
	r.startKid(nil)
	r.check(r.CloseWorkflow(r.ctx, Caller{}, &pb.CloseWorkflowRequest{Lease: r.openJob("kid"), Outcome: &pb.CloseWorkflowRequest_Error{Error: &pb.Error{}}}))
	r.wait(0)
	r.check(r.ResumeWorkflow(r.ctx, Caller{}, &pb.ResumeWorkflowRequest{WorkflowId: "kid"}))
	r.cancel("parent")
	r.wait(0)
	r.wantState("kid", pb.WorkflowState_WORKFLOW_STATE_CANCELED)
}

func TestAnIncompleteStoreParksAChildWhoseIDALostParentMayHaveUsed(t *testing.T) {
	r := newRig(t)
	lease := r.open(Caller{}, "parent")
	r.check(logs.SetIncomplete(r.ctx, r.store, true))
	r = r.another()
	for id, want := range map[string]pb.WorkflowState{"charge-7": pb.WorkflowState_WORKFLOW_STATE_PARKED, "": pending} {
		start := &pb.BeginStepRequest_StartChild{StartChild: &pb.StartChild{Name: "job", WorkflowId: id}}
		r.check(r.BeginStep(r.ctx, Caller{}, &pb.BeginStepRequest{Lease: lease, StepId: "start" + id, Wait: start}))
		r.wait(0)
		step, err := r.GetStep(r.ctx, Caller{}, &pb.GetStepRequest{WorkflowId: "parent", StepId: "start" + id})
		r.check(step, err)
		r.wantState(step.GetStep().GetChildWorkflowId(), want)
	}
}

// askForKids has a new parent ask for as many children as start in one round.
func (r *rig) askForKids() {
	lease := r.open(Caller{}, "parent")
	for i := range maxStarts {
		start := &pb.BeginStepRequest_StartChild{StartChild: &pb.StartChild{Name: "job", WorkflowId: fmt.Sprint("kid-", i)}}
		r.check(r.BeginStep(r.ctx, Caller{}, &pb.BeginStepRequest{Lease: lease, StepId: fmt.Sprint("start-", i), Wait: start}))
	}
}

func (r *rig) wantKidsStarted() {
	r.t.Helper()
	for i := range maxStarts {
		r.wantState(fmt.Sprint("kid-", i), pending)
		step, err := r.GetStep(r.ctx, Caller{}, &pb.GetStepRequest{WorkflowId: "parent", StepId: fmt.Sprint("start-", i)})
		if got := step.GetResult().GetJson(); got != fmt.Sprintf(`"kid-%d"`, i) {
			r.t.Errorf("start %d has the result %s (%v)", i, got, err)
		}
	}
	r.wantWhole()
}

func TestChildrenThatStartTogetherShareTheirParentsCommit(t *testing.T) {
	r := newRig(t)
	r.askForKids()
	before := r.store.appends.Load()
	r.wait(0)
	r.wantKidsStarted()
	if n := r.store.appends.Load() - before; n != maxStarts+1 {
		t.Errorf("starting %d children took %d appends", maxStarts, n)
	}
}

func TestChildrenThatStartTogetherStartOnceThoughAnAppendIsInDoubt(t *testing.T) {
	for _, doubted := range []string{"kid-0", "kid-7", "parent"} {
		r := newRig(t)
		r.askForKids()
		doubt := sync.OnceFunc(func() { r.store.doubt.Store(true) })
		r.store.beforeAppend = func(log string) {
			if log == doubted {
				doubt()
			}
		}
		r.wait(0)
		r.wait(retryAfter)
		r.wantKidsStarted()
	}
}

func TestTimersFireWhileALargeInputIsOnItsWayToAChild(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, stalled := newRig(t), make(chan struct{})
		r.store.beforeAppend = func(log string) {
			if log == "kid" {
				<-stalled
			}
		}
		r.suspend("sleeper")
		parent := r.openJob("parent")
		large := &pb.Value{Kind: &pb.Value_Data{Data: make([]byte, 2<<20)}}
		for _, begin := range []*pb.BeginStepRequest{
			{StepId: "first", Wait: &pb.BeginStepRequest_StartChild{StartChild: &pb.StartChild{Name: "job", WorkflowId: "kid", Input: large}}},
			{StepId: "second", Wait: &pb.BeginStepRequest_StartChild{StartChild: &pb.StartChild{Name: "job", WorkflowId: "sibling"}}},
			{StepId: "nap", Wait: &pb.BeginStepRequest_Sleep{Sleep: durationpb.New(time.Second)}},
		} {
			begin.Lease = parent
			r.check(r.BeginStep(r.ctx, Caller{}, begin))
		}
		go r.Run(r.ctx)
		pass := func(d time.Duration) {
			synctest.Wait()
			r.elapsed.Add(int64(d))
			time.Sleep(d)
			synctest.Wait()
		}

		pass(time.Second)
		nap, err := r.GetStep(r.ctx, Caller{}, &pb.GetStepRequest{WorkflowId: "parent", StepId: "nap"})
		if state := nap.GetStep().GetState(); state != pb.StepState_STEP_STATE_SUCCEEDED {
			t.Errorf("the parent's own sleep is %v (%v)", state, err)
		}
		pass(24 * time.Hour)
		r.wantState("sleeper", pending)
		r.wantState("sibling", pb.WorkflowState_WORKFLOW_STATE_UNSPECIFIED) // Messages keep their order.

		close(stalled)
		synctest.Wait()
		r.wantState("kid", pending)
		r.wantState("sibling", pending)
	})
}

func TestAWorkerWithAPrefixPassesOverAnotherBacklogOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, tenant := newRig(t), Caller{Prefix: "mine/"}
		start := func(id string) {
			r.elapsed.Add(1)
			r.check(r.StartWorkflow(r.ctx, Caller{}, &pb.StartWorkflowRequest{WorkflowId: id, Name: "job"}))
		}
		const backlog, own = 100, 10
		for i := range backlog {
			start(fmt.Sprint("theirs/", i))
		}
		go func() {
			_, _ = r.AwaitWork(r.ctx, tenant, &pb.AwaitWorkRequest{Registrations: jobs.GetRegistrations()})
		}()
		synctest.Wait()

		before := r.store.scanned.Load()
		for i := range own {
			id := fmt.Sprint("mine/", i)
			start(id)
			work, err := r.AwaitWork(r.ctx, tenant, jobs)
			if offers := work.GetOffers(); len(offers) != 1 || offers[0].GetWorkflowId() != id {
				t.Fatalf("got %v (%v), want an offer of %s", offers, err, id)
			}
			r.openJob(id)
		}
		if scanned := r.store.scanned.Load() - before; scanned != backlog+own {
			t.Errorf("%d keys were scanned; want each of the %d once", scanned, backlog+own)
		}
	})
}

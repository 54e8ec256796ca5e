package engine

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/journal"
)

type answer struct {
	reply proto.Message
	err   error
}

func (r *rig) serve(ctx context.Context, request proto.Message) (a answer) {
	switch req := request.(type) {
	case *pb.BeginStepRequest:
		a.reply, a.err = r.BeginStep(ctx, Caller{}, req)
	case *pb.FinishStepRequest:
		a.reply, a.err = r.FinishStep(ctx, Caller{}, req)
	case *pb.RecordSpendRequest:
		a.reply, a.err = r.RecordSpend(ctx, Caller{}, req)
	}
	return a
}

// together queues the requests in order behind the lock of workflow "w", calls meanwhile, and lets them go.
func (r *rig) together(requests []proto.Message, meanwhile ...func()) []answer {
	log := r.acquire("w")
	defer r.release(log)
	r.check(nil, log.lock(r.ctx))
	answers := make([]answer, len(requests))
	var calls sync.WaitGroup
	for i, request := range requests {
		queued := make(chan struct{})
		calls.Go(func() { answers[i] = r.serve(OnQueued(r.ctx, func() { close(queued) }, func() {}), request) })
		<-queued
	}
	for _, f := range meanwhile {
		f()
	}
	log.unlock()
	calls.Wait()
	return answers
}

func (r *rig) head() journal.Head {
	head, err := r.store.Head(r.ctx, "w")
	r.check(nil, err)
	return head
}

func (r *rig) wantWhole() {
	r.t.Helper()
	r.check(nil, r.Verify(r.ctx, Caller{}, &pb.VerifyRequest{}, func(f *pb.VerifyResponse) error {
		if f.GetDamage() != "" {
			return errors.New(f.GetDamage())
		}
		return nil
	}))
}

// anyCall returns a call about one of a few steps, each of which keeps to one kind.
func anyCall(random *rand.Rand, lease string, round int) proto.Message {
	kind := random.IntN(7)
	id := fmt.Sprintf("s%d-%d", round/4, kind)
	begin := &pb.BeginStepRequest{Lease: lease, StepId: id, SeenSequence: new(uint64(0))}
	finish := &pb.FinishStepRequest{Lease: lease, StepId: id, Attempt: uint32(1 + random.IntN(2)*random.IntN(2))}
	switch kind {
	case 0:
		begin.Guarded, begin.RequestId, begin.CanReconcile = true, fmt.Sprint(random.IntN(2)), true
	case 1:
		begin.Wait = &pb.BeginStepRequest_Sleep{Sleep: durationpb.New(time.Second)}
	case 2, 3:
		begin.Wait = &pb.BeginStepRequest_Receive{Receive: &pb.Receive{Signal: "go", Timeout: durationpb.New(2 * time.Second)}}
	case 4:
		begin.ParentStepId = fmt.Sprintf("s%d-5", round/4)
		finish.ParentStepId = begin.GetParentStepId()
	}
	switch random.IntN(8) {
	case 0:
		finish.Outcome = &pb.FinishStepRequest_Error{Error: &pb.Error{Code: "busy"}}
		finish.Retry = &pb.RetryPolicy{MaxAttempts: 2, InitialDelay: durationpb.New(time.Second)}
	case 1:
		finish.Outcome = &pb.FinishStepRequest_Result{Result: &pb.Value{Kind: &pb.Value_Data{Data: []byte(id)}}}
	case 2: // Large results share their chunks.
		finish.Outcome = &pb.FinishStepRequest_Result{Result: &pb.Value{Kind: &pb.Value_Data{Data: bytes.Repeat([]byte("long"), 5000)}}}
	case 3:
		return &pb.RecordSpendRequest{Lease: lease, StepId: id, Unit: "usd", Amount: 1, RequestId: fmt.Sprint(random.IntN(20))}
	default:
		return begin
	}
	return finish
}

func TestAGroupDecidesWhatItsCallsWouldOneByOneAndCommitsOnce(t *testing.T) {
	for seed := range uint64(20) {
		alone, grouped := newRig(t), newRig(t)
		var lease string
		for _, r := range []*rig{alone, grouped} {
			r.random = rand.NewChaCha8([32]byte{})
			lease = r.open(Caller{}, "w")
		}
		random := rand.New(rand.NewPCG(seed, 0))
		for round := range 24 {
			var requests []proto.Message
			for range 1 + random.IntN(12) {
				requests = append(requests, anyCall(random, lease, round))
			}
			before := grouped.store.appends.Load()
			for i, got := range grouped.together(requests) {
				want := alone.serve(alone.ctx, requests[i])
				if fmt.Sprint(got.err) != fmt.Sprint(want.err) || !proto.Equal(got.reply, want.reply) {
					t.Fatalf("seed %d, round %d: %v gave %v; alone it gave %v", seed, round, requests[i], got, want)
				}
			}
			if appends := grouped.store.appends.Load() - before; appends > 1 || grouped.head() != alone.head() {
				t.Fatalf("seed %d, round %d: %d appends led to %v; want at most one, and %v", seed, round, appends, grouped.head(), alone.head())
			}
			signals := random.IntN(2)
			for _, r := range []*rig{alone, grouped} {
				for range signals {
					r.check(r.SignalWorkflow(r.ctx, Caller{}, &pb.SignalWorkflowRequest{WorkflowId: "w", Signal: "go"}))
				}
				r.wait(600 * time.Millisecond)
			}
		}
		if grouped.head().Sequence < 40 {
			t.Errorf("seed %d made only %d events", seed, grouped.head().Sequence)
		}
		grouped.wantWhole()
	}
}

// begun begins n plain steps, and returns the requests that finish them.
func (r *rig) begun(lease string, n int) (finishes []proto.Message) {
	for i := range n {
		id := fmt.Sprint("s", i)
		r.check(r.BeginStep(r.ctx, Caller{}, &pb.BeginStepRequest{Lease: lease, StepId: id}))
		result := &pb.FinishStepRequest_Result{Result: &pb.Value{}}
		finishes = append(finishes, &pb.FinishStepRequest{Lease: lease, StepId: id, Attempt: 1, Outcome: result})
	}
	return finishes
}

func (r *rig) wantRecorded(steps uint32) {
	r.t.Helper()
	resp, err := r.GetWorkflow(r.ctx, Caller{}, &pb.GetWorkflowRequest{WorkflowId: "w"})
	if got := resp.GetWorkflow().GetRecordedSteps(); got != steps {
		r.t.Errorf("%d steps are recorded (%v), want %d", got, err, steps)
	}
	r.wantWhole()
}

func TestOneBadCallOfAGroupFailsAlone(t *testing.T) {
	r := newRig(t)
	finishes := r.begun(r.open(Caller{}, "w"), 3)
	neverUploaded := &pb.Value{Kind: &pb.Value_Blob{Blob: &pb.BlobRef{Sha256: make([]byte, 32), Size: 1 << 20}}}
	finishes[1].(*pb.FinishStepRequest).Outcome = &pb.FinishStepRequest_Result{Result: neverUploaded}
	answers := r.together(finishes)
	if answers[0].err != nil || !hasReason(answers[1].err, pb.Reason_REASON_NOT_FOUND) || answers[2].err != nil {
		t.Errorf("got %v; want only the second refused", answers)
	}
	r.wantRecorded(2)
}

func TestAGroupWhoseAppendIsInDoubtIsRecordedOnce(t *testing.T) {
	r := newRig(t)
	finishes := r.begun(r.open(Caller{}, "w"), 3)
	before := r.head().Sequence
	for _, a := range r.together(finishes, func() { r.store.doubt.Store(true) }) {
		r.check(nil, a.err)
	}
	if events := r.head().Sequence - before; events != 3 {
		t.Errorf("three steps made %d events", events)
	}
	r.wantRecorded(3)
}

func TestAGroupIsFencedByATakeoverThroughAnotherEngine(t *testing.T) {
	r := newRig(t)
	finishes := r.begun(r.open(Caller{}, "w"), 3)
	takeOver := func() {
		other := r.another()
		other.wait(time.Minute)
		other.open(Caller{}, "w")
	}
	for _, a := range r.together(finishes, takeOver) {
		if !hasReason(a.err, pb.Reason_REASON_LEASE_LOST) {
			t.Errorf("got %v, want LEASE_LOST", a)
		}
	}
	r.wantRecorded(0)
}

func TestAQueuedCallThatIsCanceledLeavesTheOthersTheirCommit(t *testing.T) {
	r := newRig(t)
	finishes := r.begun(r.open(Caller{}, "w"), 3)
	r.together(finishes[:2], func() {
		ctx, cancel := context.WithCancel(r.ctx)
		if a := r.serve(OnQueued(ctx, cancel, func() {}), finishes[2]); !errors.Is(a.err, context.Canceled) {
			t.Errorf("got %v, want it canceled", a)
		}
	})
	r.wantRecorded(2)
}

// A slowStore's clock moves on by 10 ms whenever it is read.
type slowStore struct {
	journal.Store
	elapsed *atomic.Int64
}

func (s slowStore) Now() time.Time {
	s.elapsed.Add(int64(10 * time.Millisecond))
	return s.Store.Now()
}

func TestAGroupOnASlowStoreCommitsBeforeItHasTakenEveryCall(t *testing.T) {
	r := newRig(t)
	lease := r.open(Caller{}, "w")
	var begins []proto.Message
	for i := range 12 {
		begins = append(begins, &pb.BeginStepRequest{Lease: lease, StepId: fmt.Sprint(i), Guarded: true})
	}
	r.store.Store = slowStore{r.store.Store, r.elapsed}
	before := r.store.appends.Load()
	for _, a := range r.together(begins) {
		r.check(nil, a.err)
	}
	if commits := r.store.appends.Load() - before; commits < 4 {
		t.Errorf("12 calls of 10 ms or more took %d commits, and so kept the lock for over %v at a time", commits, maxGroupTime)
	}
	r.wantWhole()
}

func TestACallThatArrivesAfterAGroupBeganIsLeftForTheNext(t *testing.T) {
	log := &cachedLog{}
	log.enqueue(&queuedCall{})
	g := newGroup(log)
	log.enqueue(&queuedCall{})
	if first, second := g.grow(), g.grow(); !first || second {
		t.Errorf("the group took the first call: %v, and the second: %v", first, second)
	}
}

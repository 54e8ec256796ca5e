package engine

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.uber.org/goleak"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/journal/pebblestore"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A rig is an engine on Pebble with a clock that the test moves.
type rig struct {
	*Engine
	t       *testing.T
	ctx     context.Context
	store   *doubtfulStore
	elapsed *atomic.Int64
}

// A doubtfulStore can report an error for an append that it has applied.
type doubtfulStore struct {
	journal.Store
	doubt atomic.Bool
	// appends and tips count the calls of Append and Tip, and scanned the keys that Scan yields.
	appends, tips, scanned atomic.Int64
	// beforeAppend, if set, is called with the log of each append.
	beforeAppend func(log string)
}

func (s *doubtfulStore) Scan(ctx context.Context, r journal.Range) iter.Seq2[journal.Pair, error] {
	return func(yield func(journal.Pair, error) bool) {
		for pair, err := range s.Store.Scan(ctx, r) {
			s.scanned.Add(1)
			if !yield(pair, err) {
				return
			}
		}
	}
}

func (s *doubtfulStore) Tip(ctx context.Context, log string) (journal.Tip, error) {
	s.tips.Add(1)
	return s.Store.Tip(ctx, log)
}

func (s *doubtfulStore) Append(ctx context.Context, appends ...*journal.Append) error {
	s.appends.Add(1)
	if s.beforeAppend != nil {
		s.beforeAppend(appends[0].Log)
	}
	err := s.Store.Append(ctx, appends...)
	if s.doubt.Swap(false) {
		return errors.New("the connection broke")
	}
	return err
}

func newRig(t *testing.T) *rig {
	elapsed := &atomic.Int64{}
	store, err := pebblestore.Open("data", pebblestore.Options{
		FS: vfs.NewMem(), Now: func() time.Time { return time.Unix(1e9, elapsed.Load()) },
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = store.Close() })
	return (&rig{t: t, ctx: t.Context(), store: &doubtfulStore{Store: store}, elapsed: elapsed}).another()
}

// another starts one more engine on the same store.
func (r *rig) another() *rig {
	e, err := New(r.ctx, Config{Store: r.store, Logger: slog.New(slog.DiscardHandler)})
	r.check(nil, err)
	r.t.Cleanup(func() { e.Close(context.Background()) })
	return &rig{e, r.t, r.ctx, r.store, r.elapsed}
}

func (r *rig) check(_ any, err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) wait(d time.Duration) {
	r.elapsed.Add(int64(d))
	r.Tick(r.ctx)
}

func (r *rig) open(c Caller, id string) string {
	r.t.Helper()
	resp, err := r.OpenWorkflow(r.ctx, c, &pb.OpenWorkflowRequest{WorkflowId: id})
	r.check(resp, err)
	return resp.GetLease()
}

func (r *rig) finish(lease, step string, result *pb.Value) error {
	_, err := r.FinishStep(r.ctx, Caller{}, &pb.FinishStepRequest{Lease: lease, StepId: step, Attempt: 1, Outcome: &pb.FinishStepRequest_Result{Result: result}})
	return err
}

func (r *rig) cancel(id string) {
	r.t.Helper()
	r.check(r.CancelWorkflow(r.ctx, Caller{}, &pb.CancelWorkflowRequest{WorkflowId: id}))
}

func (r *rig) wantState(id string, want pb.WorkflowState) {
	r.t.Helper()
	resp, err := r.GetWorkflow(r.ctx, Caller{}, &pb.GetWorkflowRequest{WorkflowId: id})
	if got := resp.GetWorkflow().GetState(); got != want {
		r.t.Fatalf("%s is %v (%v), want %v", id, got, err, want)
	}
}

const (
	running = pb.WorkflowState_WORKFLOW_STATE_RUNNING
	pending = pb.WorkflowState_WORKFLOW_STATE_PENDING
)

func TestALeaseTakenByAnAppendInDoubtStillRunsOut(t *testing.T) {
	r := newRig(t)
	r.store.doubt.Store(true)
	if _, err := r.OpenWorkflow(r.ctx, Caller{}, &pb.OpenWorkflowRequest{WorkflowId: "w"}); !hasReason(err, pb.Reason_REASON_UNAVAILABLE) {
		t.Fatalf("got %v, want it to be unavailable", err)
	}
	r.wantState("w", running)
	r.wait(30 * time.Second)
	r.wantState("w", pending)
	if n := r.Loaded(); n != 0 {
		t.Errorf("%d workflows are still loaded", n)
	}
}

func direct(string) Process { return Process{Direct: true} }

func TestOnlyTheNewestLocalStreamFreesALeaseEarly(t *testing.T) {
	r := newRig(t)
	remote, old, fresh := r.Attach(nil, func(string) {}), r.Attach(direct, func(string) {}), r.Attach(direct, func(string) {})
	r.open(Caller{Session: remote}, "far")
	lease := r.open(Caller{Session: old}, "near")
	for _, session := range []*Session{fresh, old} {
		r.check(r.RenewLease(r.ctx, Caller{Session: session}, &pb.RenewLeaseRequest{Lease: lease}))
	}

	r.Detach(r.ctx, remote)
	r.Detach(r.ctx, old)
	r.wantState("far", running)
	r.wantState("near", running)
	r.Detach(r.ctx, fresh)
	r.wantState("near", pending)
}

func TestAHolderIsToldOfACancelAndOfAnExpiry(t *testing.T) {
	r := newRig(t)
	told := make(chan string, 10)
	c := Caller{Session: r.Attach(direct, func(lease string) { told <- lease })}
	canceled := r.open(c, "canceled")
	r.cancel("canceled")
	if len(told) != 1 || <-told != canceled {
		t.Error("the holder was not told of the cancel")
	}
	r.check(r.CloseWorkflow(r.ctx, c, &pb.CloseWorkflowRequest{Lease: canceled}))

	expired := r.open(c, "expired")
	r.wait(time.Minute)
	if len(told) != 1 || <-told != expired {
		t.Error("the holder was not told of the expiry")
	}
}

func TestTheStoreFencesAnEngineWhoseMemoryIsOutOfDate(t *testing.T) {
	first := newRig(t)
	second := first.another()
	lease := first.open(Caller{}, "w")
	second.check(second.CloseWorkflow(second.ctx, Caller{}, &pb.CloseWorkflowRequest{Lease: lease}))
	second.open(Caller{}, "w")

	_, err := first.BeginStep(first.ctx, Caller{}, &pb.BeginStepRequest{Lease: lease, StepId: "s"})
	if !hasReason(err, pb.Reason_REASON_LEASE_LOST) {
		t.Errorf("got %v, want a lost lease", err)
	}
}

func TestAWatcherSeesEveryEventOnceUntilTheEnd(t *testing.T) {
	r := newRig(t)
	lease := r.open(Caller{}, "w")
	var got []uint64
	done := make(chan error)
	go func() {
		done <- r.WatchWorkflow(r.ctx, Caller{}, &pb.WatchWorkflowRequest{WorkflowId: "w", FromSequence: 2}, func(news *pb.WatchWorkflowResponse) error {
			for _, e := range news.GetEvents() {
				got = append(got, e.GetSequence())
			}
			return nil
		})
	}()
	for i := range 3 {
		r.check(nil, r.finish(lease, fmt.Sprint(i), &pb.Value{}))
	}
	r.cancel("w")
	if err := <-done; err != nil || !slices.Equal(got, []uint64{2, 3, 4, 5, 6}) {
		t.Errorf("got events %v and %v, want 2 to 6", got, err)
	}
}

func TestPagesOfOutcomesLeaveOutOnlyLargeValues(t *testing.T) {
	r := newRig(t)
	lease := r.open(Caller{}, "w")
	var want, got []string
	for i := range 12 {
		id, size := fmt.Sprint(i), limit.PagedValue+1
		if i != 3 {
			want, size = append(want, id), limit.PagedValue
		}
		r.check(nil, r.finish(lease, id, &pb.Value{Kind: &pb.Value_Data{Data: make([]byte, size)}}))
	}
	pages := 0
	for next := uint64(1); next != 0; pages++ {
		page, err := r.ReadOutcomes(r.ctx, Caller{}, &pb.ReadOutcomesRequest{Lease: lease, FromSequence: next})
		r.check(page, err)
		for _, step := range page.GetSteps() {
			got = append(got, step.GetStepId())
		}
		next = page.GetNextSequence()
	}
	if !slices.Equal(got, want) || pages != 3 {
		t.Errorf("got %v in %d pages, want %v in 3", got, pages, want)
	}
}

func TestAnUploadThatADeletionCutsIntoIsRefused(t *testing.T) {
	for _, existed := range []bool{true, false} {
		t.Run(fmt.Sprint("existed=", existed), func(t *testing.T) {
			r := newRig(t)
			if existed {
				r.open(Caller{}, "w")
			}
			parts := 0
			_, err := r.WriteBlob(r.ctx, Caller{}, "w", false, func() ([]byte, error) {
				switch parts++; parts {
				case 1:
					return bytes.Repeat([]byte("early"), limit.BlobPart/4), nil
				case 2:
					if !existed {
						r.open(Caller{}, "w")
					}
					r.cancel("w")
					r.check(r.DeleteWorkflow(r.ctx, Caller{}, &pb.DeleteWorkflowRequest{WorkflowId: "w"}))
					return []byte("late"), nil
				}
				return nil, io.EOF
			})
			if !hasReason(err, pb.Reason_REASON_NOT_FOUND) {
				t.Errorf("got %v, want a refusal, since the first part is gone", err)
			}
		})
	}
}

func TestATombstoneIsCollectedAfterADay(t *testing.T) {
	r := newRig(t)
	start := &pb.StartWorkflowRequest{WorkflowId: "w", Name: "job", RequestId: "once"}
	r.check(r.StartWorkflow(r.ctx, Caller{}, start))
	r.collect(r.ctx)
	r.cancel("w")
	r.check(r.DeleteWorkflow(r.ctx, Caller{}, &pb.DeleteWorkflowRequest{WorkflowId: "w"}))

	r.wait(23 * time.Hour)
	r.collect(r.ctx)
	if _, err := r.StartWorkflow(r.ctx, Caller{}, start); !hasReason(err, pb.Reason_REASON_NOT_FOUND) {
		t.Fatalf("a late copy gave %v; want NOT_FOUND", err)
	}

	r.wait(time.Hour)
	r.collect(r.ctx)
	if head, err := r.store.Head(r.ctx, "w"); err != nil || head != (journal.Head{}) {
		t.Errorf("the log has the head %v (%v); want none", head, err)
	}
	for pair, err := range r.store.Scan(r.ctx, journal.Range{Space: journal.Index}) {
		t.Errorf("the index still has %q (%v)", pair.Key, err)
	}
}

func TestATombstoneKeepsTheRequestsOfAnEarlierDeletion(t *testing.T) {
	r := newRig(t)
	starts := []*pb.StartWorkflowRequest{{WorkflowId: "w", Name: "job", RequestId: "first"}, {WorkflowId: "w", Name: "job", RequestId: "second"}}
	for _, start := range starts {
		r.check(r.StartWorkflow(r.ctx, Caller{}, start))
		r.cancel("w")
		r.check(r.DeleteWorkflow(r.ctx, Caller{}, &pb.DeleteWorkflowRequest{WorkflowId: "w"}))
	}
	for _, start := range starts {
		if _, err := r.StartWorkflow(r.ctx, Caller{}, start); !hasReason(err, pb.Reason_REASON_NOT_FOUND) {
			t.Errorf("a late copy of the %s gave %v; want NOT_FOUND", start.GetRequestId(), err)
		}
	}
}

package sidecar_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
	"github.com/stepkeep/stepkeep/journal"
)

func (r *rig) suspend(lease string, steps ...string) {
	r.Helper()
	must(r, r.agent.CloseWorkflow, &pb.CloseWorkflowRequest{
		Lease:   lease,
		Outcome: &pb.CloseWorkflowRequest_Suspend{Suspend: &pb.Suspension{StepIds: steps}},
	})
}

func TestEachTimerFiresOnceWhicheverSidecarSetIt(t *testing.T) {
	acrossSidecars(t, func(a *rig) {
		const workflows = 9
		all := []*rig{a, a.peer(), a.peer()}
		must(all[1], all[1].agent.BeginStep, sleeping(all[1].open("far"), "nap", 24*time.Hour)) // it must not sleep until then
		for i := range workflows {
			r, d := all[i%3], time.Duration(1+i%3)*time.Second // those of a come before any that the others know of
			lease := r.open(fmt.Sprint(i))
			wait := []*pb.BeginStepRequest{sleeping(lease, "s", d), receiving(lease, "s", "go"), asking(lease, "s")}[i/3]
			if receive := wait.GetReceive(); receive != nil {
				receive.Timeout = durationpb.New(d)
			} else if terms := wait.GetApproval(); terms != nil {
				terms.ExpiresIn = durationpb.New(d)
			}
			must(r, r.agent.BeginStep, wait)
			r.suspend(lease, "s")
		}
		a.kill()
		b := all[1]
		b.pass(3 * time.Second)
		for i := range workflows {
			b.awaitListed(fmt.Sprint(i), statePending)
		}
		all[2].stop()
		for i := range workflows {
			b.equal(count(b, fmt.Sprint(i), (*pb.Change).GetStepFinished), 1)
		}
		b.equal(b.workflow("far").GetRecordedSteps(), uint32(0))
		b.wantWhole()
	})
}

func TestSignalsThroughSeveralSidecarsArriveOnceAndInOrder(t *testing.T) {
	acrossSidecars(t, func(a *rig) {
		const each = 8
		all := []*rig{a, a.peer(), a.peer()}
		lease := a.open("w")
		must(a, a.agent.BeginStep, receiving(lease, "0", "go"))
		received := a.awaitStep(lease, "0")
		must(all[1], all[1].agent.SignalWorkflow, signaling("go", `"first"`))
		received()

		a.ok(errors.Join(race(all, func(i int, r *rig) (err error) {
			for n := range each {
				shared := signaling("once", fmt.Sprint(n))
				shared.DedupId = fmt.Sprint(n)
				err = errors.Join(err, try(r, r.agent.SignalWorkflow, signaling("go", fmt.Sprintf("[%d,%d]", i, n))),
					try(r, r.agent.SignalWorkflow, shared))
			}
			return err
		})...))
		a.equal(a.workflow("w").GetQueuedSignals(), uint32((len(all)+1)*each))
		next := make([]int, len(all))
		for step := range len(all) * each {
			var sender, n int
			_, err := fmt.Sscanf(all[step%3].replay(receiving(lease, fmt.Sprint(1+step), "go")).GetJson(), "[%d,%d]", &sender, &n)
			a.ok(err)
			a.equal(n, next[sender])
			next[sender]++
		}
		a.wantWhole()
	})
}

func TestApproveAndDenyThroughDifferentSidecarsHaveOneWinner(t *testing.T) {
	acrossSidecars(t, func(a *rig) {
		deciders, decisions := []*rig{a.peer(), a.peer()}, []pb.Decision{yes, no}
		lease := a.open("w")
		const rounds = 10
		for round := range rounds {
			step, decided := fmt.Sprint(round), func() {}
			a.ask(lease, step)
			if round == 0 {
				decided = a.awaitStep(lease, step)
			}
			a.equal(deciders[0].pending(&pb.ListApprovalsRequest{}), []string{"w/" + step})
			id := deciders[1].approvalOf("w", step)
			winner := a.winner(race(deciders, func(i int, r *rig) error {
				return try(r, r.operator.DecideApproval, deciding(id, decisions[i]))
			}), conflict)
			decided()
			outcome := must(a, a.agent.BeginStep, asking(lease, step)).GetRecorded()
			a.equal([]bool{outcome.GetResult() != nil, outcome.GetError() != nil}, []bool{winner == 0, winner == 1})
		}
		a.equal(count(a, "w", (*pb.Change).GetApprovalSettled), rounds)
		a.wantWhole()
	})
}

func TestAReviewIsDecidedThroughASidecarThatRemembersAnOlderState(t *testing.T) {
	acrossSidecars(t, func(a *rig) {
		b, lease := a.peer(), a.open("w")
		b.record(lease, "plan", jsonValue("1"))
		b.record(lease, "research", jsonValue("2"))
		b.begin(plain(lease, "draft"))
		held := success(lease, "draft", jsonValue("3"))
		held.Review = &pb.ApprovalTerms{}
		must(b, b.agent.FinishStep, held)
		must(a, a.operator.DecideApproval, deciding(b.approvalOf("w", "draft"), yes))
		b.equal(b.replay(plain(lease, "draft")), jsonValue("3"))
	})
}

// A distantStore is so slow to commit that steps elsewhere get in first, unless they are held back.
type distantStore struct {
	journal.Store
	steps *atomic.Int32
	// reserved says that the steps are held back, and over that there will be no more.
	reserved, over atomic.Bool
}

func (s *distantStore) Append(ctx context.Context, appends ...*journal.Append) error {
	before := s.steps.Load()
	if !poll.Holds(func() bool { return s.steps.Load() >= before+2 || s.reserved.Load() || s.over.Load() }) {
		return errors.New("the steps have stopped, though nothing holds them back")
	}
	return s.Store.Append(ctx, appends...)
}

func (s *distantStore) Sharing() journal.Sharing {
	return reservationWatcher{s.Store.Sharing(), &s.reserved}
}

type reservationWatcher struct {
	journal.Sharing
	reserved *atomic.Bool
}

func (w reservationWatcher) Reserve(ctx context.Context, log string, d time.Duration) error {
	defer w.reserved.Store(d > 0)
	return w.Sharing.Reserve(ctx, log, d)
}

func TestAWorkflowThatNeverPausesCanBeSignaledAndCanceledThroughAnotherSidecar(t *testing.T) {
	acrossSidecars(t, func(a *rig) {
		const signals = 2
		var steps atomic.Int32
		distant := &distantStore{steps: &steps}
		b := launch(&rig{T: a.T, url: a.url, clock: a.clock, wrap: func(s journal.Store) journal.Store {
			distant.Store = s
			return distant
		}})
		c := a.sdk()
		ended := make(chan error, 1)
		go func() {
			_, err := client.Execute(a.ctx, c, "w", func(ctx context.Context) (bool, error) {
				var g errgroup.Group
				for branch := range 4 { // so that one always waits for the workflow's lock
					g.Go(func() (err error) {
						for i := 0; err == nil; i++ {
							err = client.Do(ctx, fmt.Sprint(branch, "-", i), func(context.Context) error { steps.Add(1); return nil })
						}
						return err
					})
				}
				return false, g.Wait()
			})
			distant.over.Store(true)
			ended <- err
		}()
		poll.Until(a, "it runs", func() bool { return steps.Load() > 10 })
		for range signals {
			must(b, b.agent.SignalWorkflow, signaling("go", "1"))
		}
		b.cancel("w")
		if err := <-ended; !errors.Is(err, client.ErrCanceled) {
			a.Fatal(err)
		}
		a.equal(count(a, "w", (*pb.Change).GetSignalSent), signals)
	})
}

func TestAChildRunsAndReportsThroughOtherSidecars(t *testing.T) {
	acrossSidecars(t, func(a *rig) {
		b, c := a.peer(), a.peer()
		parent, large := a.open("parent"), noise(1, 20<<10)
		a.openChild(parent, "canceled")
		child := a.openChild(parent, "child")
		awaiting := &pb.BeginStepRequest{
			Lease:  parent,
			StepId: "await",
			Wait:   &pb.BeginStepRequest_AwaitChild{AwaitChild: &pb.AwaitChild{WorkflowId: "child"}},
		}
		must(a, a.agent.BeginStep, awaiting)
		reported := a.awaitStep(parent, "await")
		must(b, b.agent.CloseWorkflow, completion(child, dataValue(large)))
		b.kill() // with its errand done, half done or not begun
		reported()
		a.equal(a.replay(awaiting), dataValue(large))

		c.cancel("parent")
		c.kill()
		a.awaitListed("canceled", stateCanceled)
		a.equal(count(a, "child", (*pb.Change).GetWorkflowCreated), 1)
		a.equal(count(a, "canceled", (*pb.Change).GetWorkflowEnded), 1)
		a.wantWhole()
	})
}

func TestAWorkerIsOfferedWhatAnotherSidecarHasStarted(t *testing.T) {
	acrossSidecars(t, func(a *rig) {
		b := a.peer()
		start := func(id, name string) *pb.Workflow {
			return must(a, a.agent.StartWorkflow, &pb.StartWorkflowRequest{WorkflowId: id, Name: name}).GetWorkflow()
		}
		a.equal(start("unserved", "other").GetNoWorker(), true)
		registrations := []*pb.Registration{{Name: "job"}}
		b.attach().await(callOf(&pb.AwaitWorkRequest{Registrations: registrations}))
		offered := b.attach().await(callOf(&pb.AwaitWorkRequest{Limit: 5, Registrations: registrations}))
		start("w", "job")
		a.equal(offered().GetAwaitWork().GetOffers(), []*pb.Offer{{WorkflowId: "w"}})
		poll.Until(a, "the worker is known", func() bool { return !a.workflow("w").GetNoWorker() })
		a.equal(a.workflow("unserved").GetNoWorker(), true)

		b.kill()
		poll.Until(a, "the worker is forgotten", func() bool { a.pass(time.Minute); return a.workflow("w").GetNoWorker() })
	})
}

// serveWork runs a worker until the test ends.
func (r *rig) serveWork(register func(*client.Worker)) {
	w := client.NewWorker(r.sdk(), client.IdleTime(time.Millisecond))
	register(w)
	ctx, stop := context.WithCancel(r.ctx)
	var serving errgroup.Group
	serving.Go(func() error { return w.Serve(ctx) })
	r.Cleanup(func() {
		stop()
		r.ok(serving.Wait())
	})
}

func TestWorkersOnSeveralSidecarsPayForEachWorkflowOnce(t *testing.T) {
	acrossSidecars(t, func(a *rig) {
		const workflows = 10
		a.useRealTime()
		paid := newBank()
		for range 2 {
			a.peer().serveWork(func(w *client.Worker) {
				client.Register(w, "order", func(ctx context.Context, n int) (int, error) {
					err := paid.pay(ctx, "deposit")
					if err == nil {
						err = client.Sleep(ctx, "nap", 50*time.Millisecond)
					}
					if err == nil {
						err = paid.pay(ctx, "rest")
					}
					return n, err
				})
			})
		}
		c, want := a.sdk(), map[string]int{}
		for i := range workflows {
			a.ok(c.Start(a.ctx, "order", fmt.Sprint(i), i))
			want[fmt.Sprint(i, " deposit")], want[fmt.Sprint(i, " rest")] = 1, 1
		}
		for i := range workflows {
			got, err := client.Await[int](a.ctx, c, fmt.Sprint(i))
			a.ok(err)
			a.equal(got, i)
			a.equal(count(a, fmt.Sprint(i), (*pb.Change).GetStepFinished), 3)
		}
		a.equal(paid.made(), want)
		a.wantWhole()
	})
}

func TestAWatcherMissesNothingThatOtherSidecarsRecord(t *testing.T) {
	acrossSidecars(t, func(a *rig) {
		b := a.peer()
		lease := b.open("w")
		watch := must(a, a.operator.WatchWorkflow, &pb.WatchWorkflowRequest{WorkflowId: "w", FromSequence: 1})
		all := []*pb.WatchWorkflowResponse{a.news(watch)}
		for i := range 5 {
			b.record(lease, fmt.Sprint(i), jsonValue("1"))
		}
		for all[len(all)-1].GetWorkflow().GetRecordedSteps() < 5 {
			all = append(all, a.news(watch))
		}
		b.complete(lease)
		rest, err := drain(watch)
		a.ok(err)
		a.equal(slices.Concat(each(append(all, rest...), (*pb.WatchWorkflowResponse).GetEvents)...), b.history("w", 0))
	})
}

package sidecar_test

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/testing/pgtest"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
	"github.com/stepkeep/stepkeep/journal"
)

// A doubtingStore commits the next append that has the marker in it, lets something
// else happen, and then says that the outcome is unknown.
type doubtingStore struct {
	journal.Store
	meanwhile atomic.Pointer[func()]
}

const marker = "only the commit has this"

func (s *doubtingStore) Append(ctx context.Context, appends ...*journal.Append) error {
	err := s.Store.Append(ctx, appends...)
	marked := func(w journal.Write) bool { return bytes.Contains(w.Value, []byte(marker)) }
	if err == nil && slices.ContainsFunc(appends, func(a *journal.Append) bool { return slices.ContainsFunc(a.Writes, marked) }) {
		if meanwhile := s.meanwhile.Swap(nil); meanwhile != nil {
			(*meanwhile)()
			return errors.New("the outcome is unknown")
		}
	}
	return err
}

// resend repeats a call for as long as it is told to, as an SDK does.
func resend[Req, Resp any](r *rig, call rpc[Req, Resp], req Req) (resp Resp) {
	r.Helper()
	var err error
	poll.Until(r, "the call is answered", func() bool {
		resp, err = call(r.ctx, req)
		return status.Code(err) != codes.Unavailable
	})
	r.ok(err)
	return resp
}

func TestACommitWhoseOutcomeIsUnknownHappensOnce(t *testing.T) {
	needsSharing(t)
	for _, fault := range []string{"the request is lost", "the reply is lost", "another sidecar writes before it is settled"} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			b, link, doubting := newRig(t), postgres(t).Link(t), &doubtingStore{}
			a := launch(&rig{T: t, url: link.Through(b.url), clock: b.clock, wrap: func(s journal.Store) journal.Store {
				doubting.Store = s
				return doubting
			}})
			lease, value := a.open("w"), `"`+marker+`"`
			breaking := func(call func()) {
				t.Helper()
				var broken <-chan struct{}
				if fault == "the request is lost" || fault == "the reply is lost" {
					broken = link.BreakAt(marker, fault == "the reply is lost")
				} else {
					done := make(chan struct{})
					broken = done
					doubting.meanwhile.Store(new(func() {
						defer close(done)
						err := try(b, b.agent.RecordSpend, &pb.RecordSpendRequest{Lease: lease, StepId: "s", Unit: "usd", Amount: 1})
						if err != nil {
							t.Error(err)
						}
					}))
				}
				call()
				select {
				case <-broken:
				case <-time.After(poll.Patience):
					t.Fatal("the commit was not broken")
				}
			}

			begin := guarded(lease, "pay")
			begin.RequestId, begin.InputHash = "begin", []byte(marker)
			breaking(func() { a.equal(resend(a, a.agent.BeginStep, begin).GetExecute().GetAttempt(), uint32(1)) })
			a.equal(count(b, "w", (*pb.Change).GetStepBegan), 1)

			breaking(func() { resend(a, a.agent.FinishStep, success(lease, "pay", jsonValue(value))) })
			a.equal(count(b, "w", (*pb.Change).GetStepFinished), 1)
			a.equal(a.replay(begin), jsonValue(value))

			signal := signaling("go", value)
			signal.DedupId = "once"
			breaking(func() { resend(a, a.agent.SignalWorkflow, signal) })
			a.equal(count(b, "w", (*pb.Change).GetSignalSent), 1)

			breaking(func() {
				a.equal(resend(a, a.agent.BeginStep, writing(lease, "write", put("k", value))).GetRecorded().GetResult(),
					jsonValue(`{"version":1}`))
			})
			breaking(func() {
				a.equal(resend(a, a.memory.WriteMemory, &pb.WriteMemoryRequest{Write: put("k", value), RequestId: "write"}).GetVersion(),
					uint64(2))
			})
			a.equal(len(b.changes(0)), 2)

			// Nothing tells a second signal from this one, so the sidecar must not try it again blindly.
			breaking(func() {
				if err := try(a, a.agent.SignalWorkflow, signaling("go", value)); err != nil {
					a.refused(err, unavailable)
				}
			})
			a.equal(count(b, "w", (*pb.Change).GetSignalSent), 2)
			b.wantWhole()
		})
	}
}

func (r *rig) awaitContact(want bool) {
	r.Helper()
	poll.Until(r, "the sidecar has noticed", func() bool {
		_, err := r.store.Sharing().Contact()
		return (err == nil) == want
	})
}

func TestAnAgentKeepsItsLeaseThroughAnOutageLongerThanItsTTL(t *testing.T) {
	needsSharing(t)
	const ttl = 300 * time.Millisecond
	server := pgtest.Start(t)
	tune(t, server)
	url, clock, link := server.NewURL(), new(atomic.Int64), server.Link(t)
	a, b := launch(&rig{T: t, url: link.Through(url), clock: clock}), launch(&rig{T: t, url: url, clock: clock})
	a.pass(time.Hour) // past the grace of their start

	var bodies atomic.Int32
	began, mayEnd := make(chan struct{}, 3), make(chan struct{})
	order := func(ctx context.Context, _ any) (string, error) {
		return client.Run(ctx, "pay", func(ctx context.Context) (string, error) {
			bodies.Add(1)
			began <- struct{}{}
			select {
			case <-mayEnd:
			case <-ctx.Done():
			}
			return "receipt", ctx.Err()
		}, client.Reconcile(func(context.Context) (string, bool, error) { return "", false, nil })) // a new owner would pay again
	}
	var agents errgroup.Group
	execute := func(c *client.Client) {
		agents.Go(func() error {
			got, err := client.Execute(a.ctx, c, "w", func(ctx context.Context) (string, error) { return order(ctx, nil) },
				client.Name("order"), client.LeaseTTL(ttl))
			if got != "receipt" {
				t.Errorf("got %q and %v", got, err)
			}
			return err
		})
	}
	execute(a.sdk())
	<-began
	execute(b.sdk())
	b.serveWork(func(w *client.Worker) { client.Register(w, "order", order) })

	link.Set(pgtest.Cut)
	server.Crash()
	a.awaitContact(false)
	b.awaitContact(false)
	b.refused(try(b, b.agent.OpenWorkflow, opening("new")), unavailable)
	b.refused(try(b, b.operator.GetWorkflow, &pb.GetWorkflowRequest{WorkflowId: "w"}), unavailable)
	a.pass(time.Minute)
	time.Sleep(2 * ttl) // The outage must outlast the lease on the agent's clock too, which is real.
	close(mayEnd)

	// The rivals are back first, and for long enough that their sidecar fires a timer.
	server.Restart(t)
	b.awaitContact(true)
	canary := resend(b, b.agent.OpenWorkflow, &pb.OpenWorkflowRequest{WorkflowId: "canary", RequestId: "open"}).GetLease()
	resend(b, b.agent.BeginStep, sleeping(canary, "nap", ttl/2))
	b.suspend(canary, "nap")
	b.pass(ttl - time.Millisecond)
	b.awaitListed("canary", statePending)
	b.refused(try(b, b.agent.OpenWorkflow, &pb.OpenWorkflowRequest{WorkflowId: "w", Name: "order"}), busy)

	link.Set(pgtest.None)
	a.ok(agents.Wait())
	a.equal(bodies.Load(), int32(1))
	a.equal(b.workflow("w").GetExecutions(), uint32(1))
	b.wantWhole()
}

func TestASidecarThatIsCutOffAloneLosesItsLeasesAndThenCatchesUp(t *testing.T) {
	acrossSidecars(t, func(b *rig) {
		link := postgres(b.T).Link(b.T)
		a := launch(&rig{T: b.T, url: link.Through(b.url), clock: b.clock, wrap: b.wrap})
		s := a.attach()
		old := s.open("w")
		s.call(beginCall(1, guarded(old, "pay")))
		link.Set(pgtest.Cut)
		a.refused(try(a, a.agent.BeginStep, plain(old, "next")), unavailable)
		a.awaitContact(false)

		b.pass(time.Minute)
		lease := b.open("w")
		nap := b.open("timer")
		must(b, b.agent.BeginStep, sleeping(nap, "nap", time.Second))
		b.suspend(nap, "nap")
		b.kill()
		a.pass(time.Second)

		link.Set(pgtest.None)
		a.equal(s.next().GetChangedLeases(), []string{old})
		a.refused(try(a, a.agent.FinishStep, success(old, "pay", jsonValue("1"))), leaseLost)
		a.equal(must(a, a.agent.BeginStep, guarded(lease, "pay")).GetUncertain().GetAttempt(), uint32(1))
		a.awaitListed("timer", statePending)
		a.wantWhole()
	})
}

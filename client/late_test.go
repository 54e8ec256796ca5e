package client_test

import (
	"context"
	"slices"
	"sync"
	"testing"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// An echo keeps a client's calls, to serve them again as a frozen sidecar would on waking.
type echo struct {
	mu    sync.Mutex
	calls []*pb.Call
}

func (e *echo) keep(call *pb.Call) (lose bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.calls = append(e.calls, call)
	return false
}

// replay leaves the replies unread: nobody waits for those of late copies.
func (e *echo) replay(ctx context.Context, agent pb.AgentServiceClient) {
	e.mu.Lock()
	calls := slices.Clone(e.calls)
	e.mu.Unlock()
	for _, call := range calls {
		switch req := call.GetRequest().(type) {
		case *pb.Call_OpenWorkflow:
			_, _ = agent.OpenWorkflow(ctx, req.OpenWorkflow)
		case *pb.Call_BeginStep:
			_, _ = agent.BeginStep(ctx, req.BeginStep)
		case *pb.Call_FinishStep:
			_, _ = agent.FinishStep(ctx, req.FinishStep)
		}
	}
}

func TestLateCopiesOfEveryEarlierCallChangeNothing(t *testing.T) {
	f := start(t)
	var e echo
	c := f.dial(wire{call: e.keep}.option())
	late := func() { e.replay(t.Context(), pb.NewAgentServiceClient(c.Conn())) }
	err := execute(t.Context(), c, func(ctx context.Context) error {
		_, _, err := client.Race(ctx, "race",
			func(ctx context.Context) (int, error) { return client.Receive[int](ctx, "mail", 0) },
			func(ctx context.Context) (int, error) { return client.Receive[int](ctx, "go", 0) },
			func(ctx context.Context) (int, error) {
				f.AwaitWaiting(id, "race/0/mail")
				must(t, c.Signal(t.Context(), id, "go", 1))
				return 0, untilDone(ctx)
			})
		must(t, err)
		must(t, c.Signal(ctx, id, "mail", 1))
		return client.Do(ctx, "pay", func(context.Context) error {
			late()
			f.wantStep("pay", pb.StepState_STEP_STATE_RUNNING)
			return client.NotDone(errBoom)
		}, client.AtMostOnce(), quickly)
	}, client.ResumeFailed())
	wantSays(t, err, "boom")
	late()
	f.wantState(failed)
	equal(t, "the attempts", f.step("pay").GetStep().GetAttempt(), 3)
	equal(t, "the signals that no step has taken", f.workflow().GetQueuedSignals(), 1)
}

func TestAnOpenWhoseLeaseIsOverBeforeItsResendOpensAnew(t *testing.T) {
	f := start(t)
	var seen counter
	other := pb.NewAgentServiceClient(f.Client().Conn())
	c := f.dial(wire{reply: first(&seen, func(r *pb.Reply) bool {
		if r.GetOpenWorkflow() != nil && seen.Load() == 0 {
			_, err := other.CloseWorkflow(t.Context(), &pb.CloseWorkflowRequest{Lease: r.GetOpenWorkflow().GetLease()})
			must(t, err)
		}
		return r.GetOpenWorkflow() != nil
	})}.option())
	must(t, execute(t.Context(), c, nothing))
	equal(t, "the executions", f.workflow().GetExecutions(), 2)
}

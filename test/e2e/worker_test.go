package e2e

import (
	"context"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// orderWorker has a lease that outlasts any test, so no takeover is due to its expiry.
var orderWorker = defineWorker("order", func(w *client.Worker, _ []string) {
	client.Register(w, "order", func(ctx context.Context, _ any) (receipts []string, err error) {
		for _, step := range [][2]string{{"quote", "plain"}, {"charge", "reconciled"}, {"ship", "plain"}} {
			receipt, err := client.Run(ctx, step[0], act, guard(step[1])...)
			if err != nil {
				return nil, err
			}
			receipts = append(receipts, receipt)
		}
		return receipts, nil
	}, client.LeaseTTL(time.Hour))
})

func holdTheCharge(e effect) bool { return e.ID == "charge" }

// wantOrderDone checks that every step of the order had its effect once.
func (w world) wantOrderDone(crashes uint32) {
	t := w.sidecar.t
	t.Helper()
	end := w.sidecar.settles(workflowID, completed)
	wantEqual(t, "the result", end.GetResult().GetJson(), `["quote attempt 1","charge attempt 1","ship attempt 1"]`)
	wantEqual(t, "effects", len(w.destination.all()), 3)
	wantEqual(t, "executions", end.GetWorkflow().GetExecutions(), 2)
	wantEqual(t, "crashes", end.GetWorkflow().GetCrashes(), crashes)
}

func TestWorkflowOfAKilledWorkerIsTakenOverUnasked(t *testing.T) {
	w := newWorld(t)
	w.destination.hold(holdTheCharge)
	w.sidecar.stepkeep("start", "order", workflowID)
	wantEqual(t, "no worker serves it", w.sidecar.workflow().GetNoWorker(), true)
	first := w.startUntil("charge", 1, orderWorker)
	w.start(orderWorker).says("serving")
	first.kill()
	w.wantOrderDone(1)
}

func TestSIGTERMDrainsAWorkerWithNoCrashCounted(t *testing.T) {
	w := newWorld(t)
	w.destination.hold(holdTheCharge)
	w.sidecar.stepkeep("start", "order", workflowID)
	first := w.startUntil("charge", 1, orderWorker)
	first.signal(syscall.SIGTERM)
	first.says("draining")
	wantEqual(t, "running steps during the drain", w.sidecar.stepsIn("running"), []string{"charge"})
	close(w.destination.release)
	first.exits(0)
	wantEqual(t, "recorded steps after the drain", w.sidecar.stepsIn("succeeded"), []string{"quote", "charge"})
	wantEqual(t, "attempts of the next step", w.destination.attempts("ship"), nil)

	w.start(orderWorker)
	w.wantOrderDone(0)
}

const (
	poisonStatus = 7
	longStep     = 300 * time.Millisecond
)

var bystanders = []string{"bystander-1", "bystander-2", "bystander-3"}

// poisonedWorker dies twice with every bystander in a step that has not ended,
// so all four workflows are one crash from parking, with the same record.
var poisonedWorker = defineWorker("poisoned", func(w *client.Worker, _ []string) {
	var absent sync.WaitGroup
	absent.Add(len(bystanders))
	client.Register(w, "bystander", func(ctx context.Context, _ any) (any, error) {
		return nil, client.Do(ctx, "long", func(ctx context.Context) error {
			if client.Step(ctx).Attempt < 3 {
				absent.Done()
				<-ctx.Done()
			}
			time.Sleep(longStep) // time for the poison to strike, if it were let in
			return ctx.Err()
		})
	})
	client.Register(w, "poison", func(ctx context.Context, _ any) (any, error) {
		return nil, client.Do(ctx, "exit", func(ctx context.Context) error {
			if client.Step(ctx).Attempt < 3 {
				absent.Wait()
			} else {
				time.Sleep(longStep / 3) // time for the bystanders to start, if they were let in
			}
			os.Exit(poisonStatus)
			return nil
		})
	})
})

func TestPoisonWorkflowParksWithoutThoseThatSharedItsProcess(t *testing.T) {
	w := newWorld(t)
	w.sidecar.stepkeep("start", "poison", workflowID)
	for _, id := range bystanders {
		w.sidecar.stepkeep("start", "bystander", id)
	}
	for range 3 {
		w.start(poisonedWorker).exits(poisonStatus)
	}
	last := w.start(poisonedWorker)
	last.says("serving")

	park := w.sidecar.settles(workflowID, parked).GetWorkflow().GetPark()
	wantEqual(t, "the reason", park.GetReason(), pb.ParkReason_PARK_REASON_CRASH_LOOP)
	wantEqual(t, "the step", park.GetStepId(), "exit")
	for _, id := range bystanders {
		if crashes := w.sidecar.settles(id, completed).GetWorkflow().GetCrashes(); crashes < 2 {
			t.Errorf("%s died %d times with the poison, so it was never close to parking", id, crashes)
		}
	}
	last.signal(syscall.SIGTERM)
	last.exits(0)
}

var listeningWorker = defineWorker("listening", func(w *client.Worker, _ []string) {
	client.Register(w, "listen", func(ctx context.Context, _ any) (string, error) {
		if _, err := client.Run(ctx, "ask", act); err != nil {
			return "", err
		}
		return client.Receive[string](ctx, "reply", 0)
	})
})

// unloaded waits until the workflow is waiting with no owner.
func (w world) unloaded(worker *process) {
	w.sidecar.t.Helper()
	worker.await("the workflow to be unloaded", func() bool {
		now := w.sidecar.workflow()
		return now.GetState() == pb.WorkflowState_WORKFLOW_STATE_WAITING && now.GetOwner() == ""
	})
}

func TestUnloadedWorkflowOutlivesItsWorkerAndWakesInAnother(t *testing.T) {
	w := newWorld(t)
	w.sidecar.stepkeep("start", "listen", workflowID)
	first := w.start(listeningWorker)
	w.unloaded(first)
	w.crash(first)
	w.start(listeningWorker).says("serving")
	w.sidecar.stepkeep("signal", workflowID, "reply", `"yes"`)

	end := w.sidecar.settles(workflowID, completed)
	wantEqual(t, "the result", end.GetResult().GetJson(), `"yes"`)
	wantEqual(t, "attempts", w.destination.attempts("ask"), []int{1})
	wantEqual(t, "executions", end.GetWorkflow().GetExecutions(), 2)
	wantEqual(t, "crashes", end.GetWorkflow().GetCrashes(), 0)
}

package e2e

import (
	"context"
	"slices"
	"testing"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

var askingAgent = defineAgent("asking", func(ctx context.Context, _ []string) (any, error) {
	return client.Map(ctx, "ask", []int{0, 1, 2}, 3, func(ctx context.Context, i int) (string, error) {
		decision, err := client.RequestApproval(ctx, "approval", i)
		return decision.Reason, err
	})
})

func TestAnswersInReverseOrderAfterARestartReachTheirOwnRequests(t *testing.T) {
	w := newWorld(t)
	agent := w.start(askingAgent)
	pending := w.sidecar.approvals(3)
	w.crash(agent)

	agent = w.start(askingAgent)
	w.sidecar.cli("approve", "ap-unknown").fails(1, "there is no approval")
	for _, approval := range slices.Backward(pending) {
		w.sidecar.stepkeep("approve", approval.GetApprovalId(), "--reason", approval.GetStepId())
	}
	wantEqual(t, "the reasons", agent.exits(0), `["ask/0/approval","ask/1/approval","ask/2/approval"]`)
}

// approvedAgent takes the way in which it asks, and the amount.
var approvedAgent = defineAgent("approved", func(ctx context.Context, args []string) (any, error) {
	payment := map[string]string{"amount": args[1]}
	if args[0] == "RequireApproval" {
		return client.Run(ctx, "pay", act, client.AtMostOnce(), client.RequireApproval(payment))
	}
	if _, err := client.RequestApproval(ctx, "approval", payment); err != nil {
		return nil, err
	}
	return client.Run(ctx, "pay", act, client.AtMostOnce())
})

func TestApprovalOfOneAmountDoesNotPayAnother(t *testing.T) {
	for _, way := range []string{"RequireApproval", "RequestApproval"} {
		t.Run(way, func(t *testing.T) {
			w := newWorld(t)
			agent := w.start(approvedAgent, way, "100")
			approval := w.sidecar.approvals(1)[0]
			agent.kill()
			w.sidecar.stepkeep("approve", approval.GetApprovalId())

			w.start(approvedAgent, way, "900").fails(1, "is ErrMismatch")
			wantEqual(t, "payments of 900", w.destination.attempts("pay"), nil)
			w.start(approvedAgent, way, "100").exits(0)
			wantEqual(t, "payments of 100", w.destination.attempts("pay"), []int{1})
		})
	}
}

// release is a workflow as one of three builds has it: "first", "unrelated" or "altered".
func release(ctx context.Context, args []string) (any, error) {
	build, region := args[0], "eu"
	if build == "altered" {
		region = "us"
	}
	if _, err := client.Run(ctx, "plan", act, client.Input(region)); err != nil {
		return nil, err
	}
	if build != "first" {
		if _, err := client.Run(ctx, "metrics", act); err != nil {
			return nil, err
		}
	}
	return client.Run(ctx, "publish", act, client.RequireApproval("publish the plan"))
}

var (
	releasingAgent  = defineAgent("releasing", release)
	releasingWorker = defineWorker("releasing worker", func(w *client.Worker, args []string) {
		client.Register(w, "release", func(ctx context.Context, _ any) (any, error) { return release(ctx, args) })
	})
)

func (w world) wantReleasedOnce() {
	w.sidecar.t.Helper()
	for _, step := range []string{"plan", "metrics", "publish"} {
		wantEqual(w.sidecar.t, "attempts of step "+step, w.destination.attempts(step), []int{1})
	}
}

func TestWaitForApprovalSurvivesADeployParksOnABadOneAndResumesOnRollback(t *testing.T) {
	w := newWorld(t)
	agent := w.start(releasingAgent, "first")
	approval := w.sidecar.approvals(1)[0].GetApprovalId()
	agent.kill()

	agent = w.start(releasingAgent, "unrelated")
	agent.await("the new step", func() bool { return slices.Contains(w.sidecar.stepsIn("succeeded"), "metrics") })
	agent.kill()
	wantEqual(t, "the pending approval", w.sidecar.approvals(1)[0].GetApprovalId(), approval)
	w.sidecar.stepkeep("approve", approval)

	w.start(releasingAgent, "altered").fails(1, "is ErrMismatch", "is ErrParked", `step "plan"`)
	wantEqual(t, "effects while parked", w.destination.attempts("publish"), nil)

	wantEqual(t, "the result", w.start(releasingAgent, "unrelated").exits(0), `"publish attempt 1"`)
	w.wantReleasedOnce()
}

func TestWorkflowThatABadWorkerParkedGoesOnAfterARollbackAndResume(t *testing.T) {
	w := newWorld(t)
	w.sidecar.stepkeep("start", "release", workflowID)
	worker := w.start(releasingWorker, "first")
	w.unloaded(worker)
	worker.kill()

	worker = w.start(releasingWorker, "altered")
	w.sidecar.stepkeep("approve", w.sidecar.approvals(1)[0].GetApprovalId())
	wantEqual(t, "the reason", w.sidecar.settles(workflowID, parked).GetWorkflow().GetPark().GetReason(),
		pb.ParkReason_PARK_REASON_MISMATCH)
	wantEqual(t, "effects while parked", w.destination.attempts("publish"), nil)
	worker.kill()

	w.start(releasingWorker, "unrelated")
	w.sidecar.stepkeep("resume", workflowID)
	w.sidecar.settles(workflowID, completed)
	w.wantReleasedOnce()
}

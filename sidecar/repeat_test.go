package sidecar_test

import (
	"context"
	"testing"

	"google.golang.org/grpc"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// repeat makes a call, and sends it again both at once and after a power loss.
// The reply must be the same, and the history of "w" must not grow. call takes
// the rig's client of the moment.
func repeat[Client, Req, Resp any](
	r *rig, client *Client, call func(Client, context.Context, Req, ...grpc.CallOption) (Resp, error), req Req,
) Resp {
	r.Helper()
	send := func() Resp {
		r.Helper()
		resp, err := call(*client, r.ctx, req)
		r.ok(err)
		return resp
	}
	first := send()
	before := r.workflow("w")
	r.equal(send(), first)
	r.losePower()
	r.equal(send(), first)
	r.equal(r.workflow("w"), before)
	return first
}

func TestEveryCallIsSafeToRepeat(t *testing.T) {
	type (
		agent    = pb.AgentServiceClient
		operator = pb.OperatorServiceClient
	)
	r := newRig(t)
	lease := repeat(r, &r.agent, agent.OpenWorkflow, &pb.OpenWorkflowRequest{WorkflowId: "w", RequestId: "open 1"}).GetLease()
	repeat(r, &r.agent, agent.RenewLease, &pb.RenewLeaseRequest{Lease: lease})
	repeat(r, &r.agent, agent.ReportProgress, &pb.ReportProgressRequest{Lease: lease, Progress: &pb.Progress{Done: 40, Total: 60}})
	repeat(r, &r.agent, agent.BeginStep, plain(lease, "plan"))
	repeat(r, &r.agent, agent.FinishStep, success(lease, "plan", jsonValue("1")))
	repeat(r, &r.agent, agent.BeginStep, plain(lease, "plan"))
	repeat(r, &r.agent, agent.ReadOutcomes, &pb.ReadOutcomesRequest{Lease: lease})

	r.begin(plain(lease, "flaky"))
	failed := failure(lease, "flaky", &pb.Error{Code: "busy"})
	failed.Attempt, failed.Retry = 1, &pb.RetryPolicy{MaxAttempts: 2}
	r.equal(repeat(r, &r.agent, agent.FinishStep, failed).GetState(), pb.StepState_STEP_STATE_RETRYING)
	repeat(r, &r.agent, agent.AwaitStep, &pb.AwaitStepRequest{Lease: lease, StepId: "flaky"})
	r.record(lease, "flaky", jsonValue("2"))

	repeat(r, &r.agent, agent.BeginStep, &pb.BeginStepRequest{Lease: lease, StepId: "pay", Guarded: true, RequestId: "begin 1"})
	repeat(r, &r.agent, agent.FinishStep, &pb.FinishStepRequest{
		Lease:   lease,
		StepId:  "pay",
		Outcome: &pb.FinishStepRequest_Uncertain{Uncertain: "timeout"},
	})
	repeat(r, &r.agent, agent.CloseWorkflow, &pb.CloseWorkflowRequest{Lease: lease})
	repeat(r, &r.agent, agent.AwaitWorkflow, &pb.AwaitWorkflowRequest{WorkflowId: "w"})
	repeat(r, &r.operator, operator.ResolveStep, &pb.ResolveStepRequest{
		WorkflowId: "w",
		StepId:     "pay",
		Resolution: &pb.ResolveStepRequest_Done{Done: jsonValue("3")},
	})
	repeat(r, &r.operator, operator.PauseWorkflow, &pb.PauseWorkflowRequest{WorkflowId: "w"})
	repeat(r, &r.operator, operator.ResumeWorkflow, &pb.ResumeWorkflowRequest{WorkflowId: "w"})
	repeat(r, &r.agent, agent.CloseWorkflow, completion(r.open("w"), jsonValue("4")))
	repeat(r, &r.agent, agent.OpenWorkflow, opening("w"))
	r.wantWhole()

	r.delete("w")
	r.refused(try(r, r.operator.DeleteWorkflow, &pb.DeleteWorkflowRequest{WorkflowId: "w"}), notFound)
	r.open("w")
	r.refused(try(r, r.operator.DeleteWorkflow, &pb.DeleteWorkflowRequest{WorkflowId: "w"}), wrongState)
	repeat(r, &r.operator, operator.CancelWorkflow, &pb.CancelWorkflowRequest{WorkflowId: "w", Reason: "enough"})
}

func TestAnotherOutcomeIsNoResend(t *testing.T) {
	r := newRig(t)
	lease := r.open("w")
	r.record(lease, "s", jsonValue("1"))
	r.refused(try(r, r.agent.FinishStep, success(lease, "s", jsonValue("2"))), conflict)
	r.refused(try(r, r.agent.FinishStep, success(lease, "never begun", jsonValue("2"))), wrongState, "BeginStep")
	r.equal(r.replay(plain(lease, "s")), jsonValue("1"))
}

func TestAGuardedStepBegunTwiceWithNoRequestIDIsUncertain(t *testing.T) {
	r := newRig(t)
	lease := r.open("w")
	first := r.begin(guarded(lease, "pay"))
	for range 2 {
		doubt := must(r, r.agent.BeginStep, guarded(lease, "pay")).GetUncertain()
		r.equal(&pb.Attempt{Attempt: doubt.GetAttempt(), IdempotencyKey: doubt.GetIdempotencyKey()}, first)
	}
	r.equal(r.workflow("w").GetPark().GetReason(), pb.ParkReason_PARK_REASON_UNCERTAIN)
	r.refused(try(r, r.agent.BeginStep, plain(lease, "next")), parked, "stepkeep resolve w pay")
	r.refused(try(r, r.agent.CloseWorkflow, completion(lease, jsonValue("1"))), parked)
}

func TestALateCopyOfARequestDoesNotCreateADeletedWorkflowAgain(t *testing.T) {
	r := newRig(t)
	start := &pb.StartWorkflowRequest{WorkflowId: "w", Name: "job", RequestId: "start"}
	open := &pb.OpenWorkflowRequest{WorkflowId: "w", Name: "job", RequestId: "open"}
	must(r, r.agent.StartWorkflow, start)
	must(r, r.agent.OpenWorkflow, open)
	must(r, r.operator.CancelWorkflow, &pb.CancelWorkflowRequest{WorkflowId: "w"})
	must(r, r.operator.DeleteWorkflow, &pb.DeleteWorkflowRequest{WorkflowId: "w"})
	r.restart()

	r.refused(try(r, r.agent.StartWorkflow, start), notFound, "has since been deleted")
	r.refused(try(r, r.agent.OpenWorkflow, open), notFound, "has since been deleted")
	r.refused(try(r, r.operator.GetWorkflow, &pb.GetWorkflowRequest{WorkflowId: "w"}), notFound)

	start.RequestId = "another"
	r.equal(must(r, r.agent.StartWorkflow, start).GetCreated(), true)
}

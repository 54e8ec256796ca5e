package sidecar_test

import (
	"testing"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func TestAnUncertainStepGoesAsTheOperatorResolvesIt(t *testing.T) {
	r := newRig(t)
	resolve := func(req *pb.ResolveStepRequest) (*pb.BeginStepResponse, *pb.Attempt) {
		t.Helper()
		req.StepId = "pay"
		lease := r.open(req.GetWorkflowId())
		first := r.begin(guarded(lease, "pay"))
		r.refused(try(r, r.operator.ResolveStep, req), wrongState, "running")
		r.release(lease)
		r.equal(must(r, r.operator.ResolveStep, req).GetWorkflow().GetUncertainSteps(), uint32(0))
		return must(r, r.agent.BeginStep, guarded(r.open(req.GetWorkflowId()), "pay")), first
	}

	got, _ := resolve(&pb.ResolveStepRequest{WorkflowId: "done", Resolution: &pb.ResolveStepRequest_Done{Done: jsonValue("7")}})
	r.equal(got.GetRecorded().GetResult(), jsonValue("7"))
	got, _ = resolve(&pb.ResolveStepRequest{
		WorkflowId: "fail",
		Resolution: &pb.ResolveStepRequest_Fail{Fail: &pb.Error{Message: "declined"}},
	})
	r.equal(got.GetRecorded().GetError(), &pb.Error{Message: "declined"})
	got, first := resolve(&pb.ResolveStepRequest{WorkflowId: "retry", Resolution: &pb.ResolveStepRequest_Retry{Retry: true}})
	r.equal(got.GetExecute(), &pb.Attempt{Attempt: 2, IdempotencyKey: first.GetIdempotencyKey()})
	r.wantWhole()
}

func TestResumeKeepsResultsAndRerunsOnlyWhatIsSafe(t *testing.T) {
	r := newRig(t)
	failAndResume := func(id string, step func(lease, step string) *pb.BeginStepRequest) *pb.BeginStepResponse {
		t.Helper()
		lease, cause := r.open(id), &pb.Error{Message: "connection reset"}
		r.record(lease, "plan", jsonValue("1"))
		r.begin(step(lease, "act"))
		must(r, r.agent.FinishStep, failure(lease, "act", cause))
		must(r, r.agent.CloseWorkflow, &pb.CloseWorkflowRequest{Lease: lease, Outcome: &pb.CloseWorkflowRequest_Error{Error: cause}})
		r.equal(must(r, r.agent.OpenWorkflow, opening(id)).GetError(), cause)

		r.equal(must(r, r.operator.ResumeWorkflow, &pb.ResumeWorkflowRequest{WorkflowId: id}).GetWorkflow().GetState(), statePending)
		lease = r.open(id)
		r.equal(r.replay(plain(lease, "plan")), jsonValue("1"))
		return must(r, r.agent.BeginStep, step(lease, "act"))
	}
	r.equal(failAndResume("plain", plain).GetExecute().GetAttempt(), uint32(2))
	r.equal(failAndResume("guarded", guarded).GetUncertain().GetAttempt(), uint32(1))
}

func TestPauseParksAtTheNextStep(t *testing.T) {
	r := newRig(t)
	lease := r.open("w")
	r.begin(plain(lease, "running"))
	r.equal(must(r, r.operator.PauseWorkflow, &pb.PauseWorkflowRequest{WorkflowId: "w"}).GetWorkflow().GetState(), stateRunning)
	must(r, r.agent.FinishStep, success(lease, "running", jsonValue("1")))
	r.refused(try(r, r.agent.BeginStep, plain(lease, "next")), parked, "stepkeep resume w")
	r.release(lease)
	r.equal(r.list(&pb.ListWorkflowsRequest{State: stateParked}), []string{"w"})
	r.refused(try(r, r.agent.OpenWorkflow, opening("w")), parked)

	must(r, r.operator.ResumeWorkflow, &pb.ResumeWorkflowRequest{WorkflowId: "w"})
	r.begin(plain(r.open("w"), "next"))
}

func TestCancelIsFinalButKeepsTheOutcomeOfARunningStep(t *testing.T) {
	r := newRig(t)
	lease := r.open("w")
	r.begin(guarded(lease, "pay"))
	must(r, r.operator.CancelWorkflow, &pb.CancelWorkflowRequest{WorkflowId: "w", Reason: "a duplicate"})
	must(r, r.agent.FinishStep, success(lease, "pay", jsonValue("1")))
	r.equal(r.step("w", "pay").GetResult(), jsonValue("1"))

	r.refused(try(r, r.agent.BeginStep, plain(lease, "next")), canceled)
	r.refused(try(r, r.agent.CloseWorkflow, completion(lease, jsonValue("1"))), canceled)
	r.refused(try(r, r.operator.ResumeWorkflow, &pb.ResumeWorkflowRequest{WorkflowId: "w"}), wrongState, "final")
	r.equal(must(r, r.agent.OpenWorkflow, opening("w")), &pb.OpenWorkflowResponse{
		State: stateCanceled,
		Error: &pb.Error{Code: "canceled", Message: "a duplicate"},
	})
}

func TestADeletedIDStartsAWhollyNewWorkflow(t *testing.T) {
	r := newRig(t)
	old := must(r, r.agent.OpenWorkflow, &pb.OpenWorkflowRequest{WorkflowId: "it's", Name: "old"}).GetLease()
	r.record(old, "s", jsonValue("1"))
	key := r.step("it's", "s").GetStep().GetIdempotencyKey()
	r.refused(try(r, r.operator.DeleteWorkflow, &pb.DeleteWorkflowRequest{WorkflowId: "it's"}), wrongState, `stepkeep cancel 'it'\''s'`)
	r.cancel("it's")
	r.delete("it's")
	r.refused(try(r, r.operator.GetWorkflow, &pb.GetWorkflowRequest{WorkflowId: "it's"}), notFound)

	if r.begin(plain(r.open("it's"), "s")).GetIdempotencyKey() == key {
		t.Error("the idempotency key was used again")
	}
	r.refused(try(r, r.agent.FinishStep, success(old, "s", jsonValue("1"))), leaseLost)
	r.equal(r.list(&pb.ListWorkflowsRequest{Name: "old"}), []string(nil))
	r.wantWhole()
}

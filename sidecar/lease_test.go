package sidecar_test

import (
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
)

// awaitFree blocks until nobody owns a workflow, and returns its state.
func (r *rig) awaitFree(id string) pb.WorkflowState {
	r.Helper()
	return must(r, r.agent.AwaitWorkflow, &pb.AwaitWorkflowRequest{WorkflowId: id}).GetState()
}

func TestABrokenLocalStreamFreesItsLeasesAtOnce(t *testing.T) {
	r := newRig(t)
	s, bystander := r.attach(), r.attach()
	s.open("a")
	s.open("b")
	bystander.open("c")
	s.cut()
	r.equal(r.awaitFree("a"), statePending)
	r.equal(r.awaitFree("b"), statePending)
	r.equal(r.workflow("c").GetState(), stateRunning)
}

func TestAHolderMayComeBackUntilSomeoneElseHasOpened(t *testing.T) {
	r := newRig(t)
	s := r.attach()
	lease := s.open("w")
	r.begin(guarded(lease, "pay"))
	s.cut()
	r.awaitFree("w")
	r.equal(r.step("w", "pay").GetStep().GetState(), pb.StepState_STEP_STATE_UNCERTAIN)

	s = r.attach()
	r.equal(s.call(finishCall(1, success(lease, "pay", jsonValue("1")))).GetFinishStep().GetState(), pb.StepState_STEP_STATE_SUCCEEDED)
	r.equal(r.workflow("w").GetCrashes(), uint32(0))
	s.cut()
	r.awaitFree("w")

	r.open("w")
	r.refused(r.renew(lease), leaseLost)
	r.refused(try(r, r.agent.BeginStep, plain(lease, "next")), leaseLost)
}

func TestAUnaryHolderKeepsItsLeaseForOneTTLAfterEachCall(t *testing.T) {
	r := newRig(t)
	other := dial(t, r.sidecar.Addr())
	lease := must(r, pb.NewAgentServiceClient(other).OpenWorkflow,
		&pb.OpenWorkflowRequest{WorkflowId: "w", LeaseTtl: durationpb.New(time.Minute)}).GetLease()
	r.ok(other.Close())
	for range 3 {
		r.pass(59 * time.Second)
		r.refused(try(r, r.agent.OpenWorkflow, opening("w")), busy)
		r.ok(r.renew(lease))
	}
	r.pass(time.Minute)
	r.open("w")
	r.refused(r.renew(lease), leaseLost)
}

func TestALeaseExpiresWithNobodyAsking(t *testing.T) {
	r := newRig(t)
	must(r, r.agent.OpenWorkflow, &pb.OpenWorkflowRequest{WorkflowId: "w", LeaseTtl: durationpb.New(100 * time.Millisecond)})
	r.pass(time.Second)
	poll.Until(r, "it is listed as pending", func() bool { return len(r.list(&pb.ListWorkflowsRequest{State: statePending})) == 1 })
}

func TestAfterARestartHoldersGetTimeToComeBack(t *testing.T) {
	for name, restart := range map[string]func(*rig){"orderly": (*rig).restart, "power loss": (*rig).losePower} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			s := r.attach()
			returning := s.open("returning")
			s.open("gone")
			r.open("unary")
			r.pass(29 * time.Second)
			restart(r)

			const ttl, moment = 30 * time.Second, 100 * time.Millisecond
			forStreams := 2 * time.Second
			if onPostgres() { // a stream may have gone on to another sidecar
				forStreams = ttl
			}
			restarted := r.clock.Load()
			after := func(d time.Duration) { r.clock.Store(restarted + int64(d)) }

			after(forStreams - moment)
			r.refused(try(r, r.agent.OpenWorkflow, opening("gone")), busy)
			r.refused(try(r, r.agent.OpenWorkflow, opening("unary")), busy)
			r.ok(r.renew(returning))
			after(forStreams)
			r.open("gone")
			if forStreams < ttl {
				after(ttl - moment)
				r.refused(try(r, r.agent.OpenWorkflow, opening("unary")), busy)
				after(ttl)
			}
			r.open("unary")
			r.refused(try(r, r.agent.OpenWorkflow, opening("returning")), busy)
		})
	}
}

func TestAReplacedOwnersResultIsKeptAsEvidenceOnly(t *testing.T) {
	r := newRig(t)
	old := r.open("w")
	r.begin(guarded(old, "pay"))
	r.pass(time.Minute)
	lease := r.open("w")
	for range 2 {
		r.refused(try(r, r.agent.FinishStep, success(old, "pay", jsonValue(`"receipt"`))), leaseLost)
	}

	step := r.step("w", "pay")
	r.equal(step.GetLateOutcome().GetResult(), jsonValue(`"receipt"`))
	r.equal(step.GetStep().GetHasLateOutcome(), true)
	r.equal(step.GetResult(), (*pb.Value)(nil))
	r.equal(must(r, r.agent.BeginStep, guarded(lease, "pay")).GetUncertain().GetAttempt(), uint32(1))
	r.wantWhole()
}

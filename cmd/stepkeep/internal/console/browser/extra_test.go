package browser

import (
	"testing"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/token"
)

func TestAnExtraEffectOfACompletedWorkflowNeedsYouUntilItIsAcknowledged(t *testing.T) {
	s := start(t)
	agent := pb.NewAgentServiceClient(s.client.Conn())
	begin := func(notDone uint32) string {
		opened, err := agent.OpenWorkflow(t.Context(), &pb.OpenWorkflowRequest{WorkflowId: "order"})
		s.must(err)
		_, err = agent.BeginStep(t.Context(), &pb.BeginStepRequest{
			Lease:          opened.GetLease(),
			StepId:         "charge",
			Guarded:        true,
			NotDoneAttempt: notDone,
		})
		s.must(err)
		return opened.GetLease()
	}
	charged := &pb.Value{Kind: &pb.Value_Json{Json: `"charged"`}}
	finish := func(lease string) error {
		_, err := agent.FinishStep(t.Context(), &pb.FinishStepRequest{
			Lease:   lease,
			StepId:  "charge",
			Outcome: &pb.FinishStepRequest_Result{Result: charged},
		})
		return err
	}
	first := begin(0)
	_, err := agent.CloseWorkflow(t.Context(), &pb.CloseWorkflowRequest{Lease: first})
	s.must(err)
	second := begin(1)
	s.must(finish(second))
	_, err = agent.CloseWorkflow(t.Context(), &pb.CloseWorkflowRequest{
		Lease:   second,
		Outcome: &pb.CloseWorkflowRequest_Result{Result: charged},
	})
	s.must(err)
	if finish(first) == nil {
		t.Fatal("the replaced owner's outcome was accepted")
	}

	p := s.open(token.Admin)
	p.see(".card", "may have happened twice")
	p.click("button", "Acknowledge…")
	p.click("dialog [type=submit]", "")
	p.see(".empty", "Nothing needs you")
}

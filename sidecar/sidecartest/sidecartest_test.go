package sidecartest_test

import (
	"context"
	"testing"

	"go.uber.org/goleak"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/sidecartest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestRestartKeepsTheAddressAndTheData(t *testing.T) {
	s := sidecartest.Start(t)
	calls := 0
	for range 5 {
		got, err := client.Execute(t.Context(), s.Client(), "w", func(context.Context) (int, error) {
			calls++
			return 7, nil
		})
		if got != 7 || err != nil || calls != 1 {
			t.Fatalf("got %d, %v after %d calls; want 7 after one", got, err, calls)
		}
		s.Restart()
		resp, err := s.Operator().GetWorkflow(t.Context(), &pb.GetWorkflowRequest{WorkflowId: "w"})
		if err != nil || resp.GetResult().GetJson() != "7" {
			t.Fatalf("after a restart the operator sees %v, %v", resp, err)
		}
	}
}

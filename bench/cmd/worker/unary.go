package main

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
)

// unary is Stepkeep with no SDK: the generated client with gRPC's defaults, and
// two calls for each step.
type unary struct{ agent pb.AgentServiceClient }

func openUnary() (runFunc, error) {
	if err := listening(stepkeepAddr); err != nil {
		return nil, err
	}
	conn, err := grpc.NewClient("passthrough:///"+stepkeepAddr, grpc.WithTransportCredentials(insecure.NewCredentials()))
	return unary{pb.NewAgentServiceClient(conn)}.run, err
}

func (u unary) run(id string, s spec) error {
	ctx := context.Background()
	lease, err := u.open(ctx, id, s)
	if err != nil {
		return err
	}
	if err := withoutSDK(s, func(i int) (string, error) { return u.step(ctx, lease, s, i) }); err != nil {
		return err
	}
	_, err = u.agent.CloseWorkflow(ctx, &pb.CloseWorkflowRequest{
		Lease:   lease,
		Outcome: &pb.CloseWorkflowRequest_Result{Result: jsonValue(true)},
	})
	return err
}

// open waits out a killed owner's lease, since there was no stream to break.
func (u unary) open(ctx context.Context, id string, s spec) (lease string, err error) {
	for {
		opened, err := u.agent.OpenWorkflow(ctx, &pb.OpenWorkflowRequest{WorkflowId: id, Name: "bench", Input: jsonValue(s)})
		if r := refusal.FromStatus(err); r == nil || r.Reason != pb.Reason_REASON_BUSY {
			return opened.GetLease(), err
		}
		if _, err := u.agent.AwaitWorkflow(ctx, &pb.AwaitWorkflowRequest{WorkflowId: id}); err != nil {
			return "", err
		}
	}
}

func (u unary) step(ctx context.Context, lease string, s spec, i int) (out string, err error) {
	id := "step-" + strconv.Itoa(i)
	begun, err := u.agent.BeginStep(ctx, &pb.BeginStepRequest{Lease: lease, StepId: id})
	switch {
	case err != nil:
		return "", err
	case begun.GetRecorded() != nil:
		err := json.Unmarshal([]byte(begun.GetRecorded().GetResult().GetJson()), &out)
		return out, err
	case begun.GetExecute() == nil:
		return "", fmt.Errorf("step %d may not run: %v", i, begun)
	}
	out, err = step(s, i)
	if err != nil {
		return "", err
	}
	_, err = u.agent.FinishStep(ctx, &pb.FinishStepRequest{
		Lease: lease, StepId: id, Attempt: begun.GetExecute().GetAttempt(), Outcome: &pb.FinishStepRequest_Result{Result: jsonValue(out)},
	})
	return out, err
}

func jsonValue(v any) *pb.Value {
	return &pb.Value{Kind: &pb.Value_Json{Json: string(must(json.Marshal(v)))}}
}

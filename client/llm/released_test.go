package llm_test

import (
	"context"
	"encoding/hex"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/stepkeep/stepkeep/client/llm/internal/modeltest"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/sidecartest"
)

func TestWorkflowThatRecordedAnExchangeGoesOn(t *testing.T) {
	s, asked := sidecartest.Start(t), vectors.Requests[0]
	conn, err := grpc.NewClient(s.Addr(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	want(t, "connecting", err, nil)
	defer conn.Close()

	// These are the calls of release 0.1.0, for an exchange that was tried twice and then a prompt.
	agent := pb.NewAgentServiceClient(conn)
	opened, err := agent.OpenWorkflow(t.Context(), &pb.OpenWorkflowRequest{WorkflowId: t.Name()})
	want(t, "opening", err, nil)
	result := func(json string) *pb.FinishStepRequest_Result {
		return &pb.FinishStepRequest_Result{Result: &pb.Value{Kind: &pb.Value_Json{Json: json}}}
	}
	prompt, _ := hex.DecodeString(asked.SHA256)
	for _, step := range []*pb.FinishStepRequest{
		{StepId: "llm", InputHash: []byte("exchange"), Outcome: &pb.FinishStepRequest_Error{Error: &pb.Error{Code: "llm_connection"}}},
		{StepId: "llm#2", InputHash: []byte("exchange"), Outcome: result(`{"status":200,"headers":{},"body":"{\"access_token\":\"t\"}"}`)},
		{StepId: "llm#3", InputHash: prompt, Outcome: result(`{"status":200,"headers":{},"body":"recorded"}`)},
	} {
		step.Lease, step.Attempt = opened.GetLease(), 1
		_, err = agent.FinishStep(t.Context(), step)
		want(t, "recording", err, nil)
	}
	_, err = agent.CloseWorkflow(t.Context(), &pb.CloseWorkflowRequest{Lease: opened.GetLease()})
	want(t, "closing", err, nil)

	w, url := on(t, s), modeltest.Serve(t, chat)
	for range 2 {
		w.Visit(func(ctx context.Context, _ func()) {
			want(t, "the recorded reply", do(durable, request(ctx, asked.Method, url+asked.URL, asked.Body)).body, "recorded")
			want(t, "the new reply", post(ctx, url).body, chat.Events[0])
		})
	}
	w.Want(10, "llm llm_connection", "llm#2", "llm#3", "llm#4")
}

package main

import (
	"context"
	"net"
	"os/exec"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func TestEachCommandThatSteersSaysWhatItHadSeen(t *testing.T) {
	t.Parallel()
	w := &stepkeepv1.Workflow{CreateTime: &timestamppb.Timestamp{Seconds: 7}, Sequence: 42}
	want := &stepkeepv1.Seen{CreateTime: w.GetCreateTime(), Sequence: 42}
	server := grpc.NewServer(grpc.UnaryInterceptor(func(_ context.Context, request any, _ *grpc.UnaryServerInfo,
		_ grpc.UnaryHandler) (any, error) {
		if rewind, _ := request.(*stepkeepv1.RewindWorkflowRequest); rewind.GetTerms().GetDryRun() {
			return &stepkeepv1.RewindWorkflowResponse{Workflow: w}, nil
		}
		if command, ok := request.(interface{ GetSeen() *stepkeepv1.Seen }); ok {
			return nil, status.Errorf(codes.Aborted, "as it was read: %v", proto.Equal(command.GetSeen(), want))
		}
		return &stepkeepv1.GetWorkflowResponse{Workflow: w}, nil
	}))
	stepkeepv1.RegisterOperatorServiceServer(server, stepkeepv1.UnimplementedOperatorServiceServer{})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	go func() { _ = server.Serve(listener) }() // it ends with Stop
	defer server.Stop()

	for _, line := range []string{"resolve w pay --retry", "resume w", "pause w", "cancel w", "delete w", "budget w usd 1", "rewind w 1"} {
		output, _ := exec.Command("stepkeep", append(strings.Fields(line), "--addr", listener.Addr().String())...).CombinedOutput()
		if !strings.Contains(string(output), "as it was read: true") {
			t.Errorf("%s: %s", line, output)
		}
	}
}

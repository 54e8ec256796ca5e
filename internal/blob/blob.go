// Package blob is the caller's side of WriteBlob and ReadBlob, for the SDK and
// the command line. Each function makes one try.
package blob

import (
	"context"
	"errors"
	"io"
	"slices"

	"google.golang.org/grpc"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
)

// Write stores data with a workflow, and returns the Value that refers to it.
func Write(
	ctx context.Context, agent pb.AgentServiceClient, workflowID string, data []byte, json bool, opts ...grpc.CallOption,
) (*pb.Value, error) {
	stream, err := agent.WriteBlob(ctx, opts...)
	if err != nil {
		return nil, err
	}
	req := &pb.WriteBlobRequest{WorkflowId: workflowID, Json: json}
	parts := slices.Chunk(data, limit.BlobPart)
	if len(data) == 0 { // The first message names the workflow, so there must be one.
		parts = slices.Values([][]byte{nil})
	}
	for part := range parts {
		req.Data = part
		err := stream.Send(req)
		if errors.Is(err, io.EOF) {
			break // CloseAndRecv returns the reason.
		}
		if err != nil {
			return nil, err
		}
		req = &pb.WriteBlobRequest{}
	}
	resp, err := stream.CloseAndRecv()
	if err != nil {
		return nil, err
	}
	return &pb.Value{Kind: &pb.Value_Blob{Blob: resp.GetBlob()}}, nil
}

// Read returns all the bytes of a workflow's large value.
func Read(ctx context.Context, agent pb.AgentServiceClient, workflowID string, ref *pb.BlobRef, opts ...grpc.CallOption) ([]byte, error) {
	stream, err := agent.ReadBlob(ctx, &pb.ReadBlobRequest{WorkflowId: workflowID, Blob: ref}, opts...)
	if err != nil {
		return nil, err
	}
	data := make([]byte, 0, min(ref.GetSize(), limit.Value))
	for {
		part, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return data, nil
		}
		if err != nil {
			return nil, err
		}
		data = append(data, part.GetData()...)
	}
}

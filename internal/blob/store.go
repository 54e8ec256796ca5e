package blob

import (
	"context"

	"google.golang.org/grpc"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// A Store is one workflow's blobs, as a workspace needs them. It leaves the checking
// of digests to the workspace.
type Store struct {
	Agent      pb.AgentServiceClient
	WorkflowID string
	// Transfer calls try, retries it by the caller's own policy, and turns its last error into the caller's.
	Transfer func(ctx context.Context, try func(context.Context) error) error
}

// Put returns once data is durable.
func (s Store) Put(ctx context.Context, data []byte) (*pb.BlobRef, error) {
	var stored *pb.Value
	err := s.Transfer(ctx, func(ctx context.Context) (err error) {
		stored, err = Write(ctx, s.Agent, s.WorkflowID, data, false, grpc.WaitForReady(true))
		return err
	})
	return stored.GetBlob(), err
}

// Get returns the bytes that were put.
func (s Store) Get(ctx context.Context, ref *pb.BlobRef) (data []byte, err error) {
	err = s.Transfer(ctx, func(ctx context.Context) (err error) {
		data, err = Read(ctx, s.Agent, s.WorkflowID, ref, grpc.WaitForReady(true))
		return err
	})
	return data, err
}

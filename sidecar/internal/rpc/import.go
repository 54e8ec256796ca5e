package rpc

import (
	"context"

	"google.golang.org/grpc"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/transfer"
)

func (s *Server) importWorkflow(stream *grpc.GenericServerStream[pb.ImportWorkflowRequest, pb.ImportWorkflowResponse]) error {
	var received []*pb.Record
	next := func() (*pb.Record, error) {
		for len(received) == 0 {
			req, err := stream.Recv()
			if err != nil {
				return nil, err
			}
			received = req.GetRecords()
		}
		record := received[0]
		received = received[1:]
		return record, nil
	}
	return s.untilStop(stream.Context(), func(ctx context.Context) error {
		resp, err := transfer.Service{Engine: s.engine}.ImportWorkflow(ctx, principalOf(ctx).caller(), next)
		s.audit(ctx, resp.GetWorkflow(), err)
		if err != nil {
			return err
		}
		return stream.SendAndClose(resp)
	})
}

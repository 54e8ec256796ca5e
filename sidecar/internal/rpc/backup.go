package rpc

import (
	"context"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func (s operatorService) ExportWorkflow(req *pb.ExportWorkflowRequest, stream pb.OperatorService_ExportWorkflowServer) error {
	return s.stream(stream.Context(), req, func(ctx context.Context) error {
		return s.engine.ExportWorkflow(ctx, req, func(records []*pb.Record) error { return stream.Send(&pb.ExportWorkflowResponse{Records: records}) })
	})
}

func (s operatorService) Backup(req *pb.BackupRequest, stream pb.OperatorService_BackupServer) error {
	return s.stream(stream.Context(), req, func(ctx context.Context) error {
		return s.engine.Backup(ctx, func(records []*pb.Record) error { return stream.Send(&pb.BackupResponse{Records: records}) })
	})
}

func (s operatorService) ImportWorkflow(stream pb.OperatorService_ImportWorkflowServer) error {
	return s.untilStop(stream.Context(), func(ctx context.Context) error {
		var records []*pb.Record
		resp, err := s.engine.ImportWorkflow(ctx, principalOf(ctx).caller(), func() (*pb.Record, error) {
			for len(records) == 0 {
				req, err := stream.Recv()
				if err != nil {
					return nil, err
				}
				records = req.GetRecords()
			}
			next := records[0]
			records = records[1:]
			return next, nil
		})
		s.audit(ctx, resp.GetWorkflow(), err)
		if err != nil {
			return err
		}
		return stream.SendAndClose(resp)
	})
}

func (s operatorService) MarkCaughtUp(ctx context.Context, req *pb.MarkCaughtUpRequest) (*pb.MarkCaughtUpResponse, error) {
	return unary(ctx, req, s.engine.MarkCaughtUp)
}

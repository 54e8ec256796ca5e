package rpc

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/sidecar/internal/engine"
	"github.com/stepkeep/stepkeep/sidecar/internal/jsoncheck"
)

// maxTransfers is how many large values move at once. Each holds a few parts in memory, and
// the rest wait with nothing read.
const maxTransfers = 16

// transfer runs a transfer when it has a place. run wraps each send or receive in wire,
// which fails if the peer stalls while another transfer waits.
func (s *Server) transfer(ctx context.Context, run func(ctx context.Context, wire func(func() error) error) error) error {
	return s.untilStop(ctx, func(ctx context.Context) error {
		place, err := s.transfers.enter(ctx, 1, &principalOf(ctx).moved)
		if err != nil {
			return err
		}
		defer place.leave()
		return run(ctx, place.onWire)
	})
}

func (s *Server) writeBlob(stream *grpc.GenericServerStream[pb.WriteBlobRequest, pb.WriteBlobResponse]) error {
	return s.transfer(stream.Context(), func(ctx context.Context, wire func(func() error) error) error {
		caller := principalOf(ctx).caller()
		var req *pb.WriteBlobRequest
		receive := func() (err error) {
			req, err = stream.Recv()
			return err
		}
		if err := wire(receive); err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if err := cmp.Or(workflowID(req), checkPrefix(caller, req)); err != nil {
			return err
		}

		json, size, first := req.GetJson(), 0, true
		var checker jsoncheck.Checker
		ref, err := s.engine.WriteBlob(ctx, caller, req.GetWorkflowId(), json, func() ([]byte, error) {
			if !first {
				if err := wire(receive); errors.Is(err, io.EOF) && json {
					return nil, cmp.Or(notJSON("the value", checker.End()), io.EOF)
				} else if err != nil {
					return nil, err
				}
			}
			first, size = false, size+len(req.GetData())
			if err := limit.Size("the value so far", size, limit.Value); err != nil || !json {
				return req.GetData(), err
			}
			return req.GetData(), notJSON("the value", jsoncheck.Feed(&checker, req.GetData()))
		})
		if err != nil {
			return err
		}
		return stream.SendAndClose(&pb.WriteBlobResponse{Blob: ref})
	})
}

func (s *Server) readBlob(ctx context.Context, _ engine.Caller, req *pb.ReadBlobRequest, send func(*pb.ReadBlobResponse) error) error {
	return s.transfer(ctx, func(ctx context.Context, wire func(func() error) error) error {
		parts := bufio.NewWriterSize(writerFunc(func(part []byte) error {
			// send has copied part when it returns. If wire gives up first, its error ends the writes to part.
			resp := &pb.ReadBlobResponse{Data: part}
			return wire(func() error { return send(resp) })
		}), limit.BlobPart/4)
		if err := s.engine.ReadBlob(ctx, req, parts); err != nil {
			return err
		}
		return parts.Flush()
	})
}

type writerFunc func([]byte) error

func (w writerFunc) Write(p []byte) (int, error) { return len(p), w(p) }

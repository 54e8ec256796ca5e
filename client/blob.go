package client

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/blob"
	"github.com/stepkeep/stepkeep/internal/refusal"
)

const (
	// maxInline is the largest value that goes on the shared stream, where a
	// larger one would hold up other calls.
	maxInline = 512 << 10
	// maxTransfers is how many larger values a client moves at once.
	maxTransfers = 4
)

// send returns v as a message carries it, after uploading it if it is large.
func (c *Client) send(ctx context.Context, workflowID string, v value) (*pb.Value, error) {
	if len(v.bytes) <= maxInline && v.json {
		return &pb.Value{Kind: &pb.Value_Json{Json: string(v.bytes)}}, nil
	} else if len(v.bytes) <= maxInline {
		return &pb.Value{Kind: &pb.Value_Data{Data: v.bytes}}, nil
	}
	var stored *pb.Value
	err := c.transfer(ctx, func(ctx context.Context) (err error) {
		stored, err = blob.Write(ctx, c.agent, workflowID, v.bytes, v.json, grpc.WaitForReady(true))
		return err
	})
	return stored, err
}

// fetch returns the bytes of v, after downloading them if it is large.
func (c *Client) fetch(ctx context.Context, workflowID string, v *pb.Value) (value, error) {
	ref := v.GetBlob()
	if document, ok := v.GetKind().(*pb.Value_Json); ok {
		return value{[]byte(document.Json), true}, nil
	} else if ref == nil {
		return value{v.GetData(), false}, nil
	}
	var b []byte
	err := c.transfer(ctx, func(ctx context.Context) (err error) {
		b, err = blob.Read(ctx, c.agent, workflowID, ref, grpc.WaitForReady(true))
		return err
	})
	if sum := sha256.Sum256(b); err == nil && !bytes.Equal(sum[:], ref.GetSha256()) {
		err = fmt.Errorf("%w: a value of workflow %q arrived with another digest", ErrDamaged, workflowID)
	}
	return value{b, ref.GetJson()}, err
}

// transfer runs a transfer until the sidecar has taken it whole. It waits out a
// full disk too, since the value may be the only record of an effect.
func (c *Client) transfer(ctx context.Context, try func(context.Context) error) error {
	if err := c.transfers.Acquire(ctx, 1); err != nil {
		return context.Cause(ctx)
	}
	defer c.transfers.Release(1)
	return c.persist(ctx, try)
}

// unary makes a call that the shared stream does not carry.
func unary[Req proto.Message, Resp any](ctx context.Context, c *Client, method func(context.Context, Req, ...grpc.CallOption) (Resp, error), req Req) (resp Resp, err error) {
	err = c.persist(ctx, func(ctx context.Context) (err error) {
		resp, err = method(ctx, req, grpc.WaitForReady(true))
		if status.Code(err) == codes.Internal { // gRPC also says so of a request that it cannot encode.
			if _, unfit := proto.Marshal(req); unfit != nil {
				return refusal.New(pb.Reason_REASON_INVALID, "%v", unfit)
			}
		}
		return err
	})
	return resp, err
}

// persist calls try until the sidecar has answered it.
func (c *Client) persist(ctx context.Context, try func(context.Context) error) error {
	if _, err := c.connect(ctx); err != nil {
		return err
	}
	for {
		err := try(ctx)
		r := refusal.FromStatus(err)
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case c.life.Err() != nil:
			return ErrClosed
		case r == nil && wasCutShort(err), r != nil && (r.Reason == pb.Reason_REASON_UNAVAILABLE || r.Reason == pb.Reason_REASON_NO_SPACE):
		case r != nil:
			return refused(r)
		default:
			return err
		}
		c.sayWaiting(status.Convert(err).Message())
		if err := sleep(ctx, 4*resendDelay); err != nil {
			return err
		}
	}
}

// wasCutShort reports whether a status that is not the sidecar's own says that the call was lost
// on its way. A proxy that resets a stream, or a sidecar that dies in one, shows as any of these.
func wasCutShort(err error) bool {
	s, isStatus := status.FromError(err)
	return isStatus && slices.Contains([]codes.Code{codes.Unavailable, codes.Canceled, codes.Internal, codes.Unknown, codes.DeadlineExceeded, codes.Aborted}, s.Code())
}

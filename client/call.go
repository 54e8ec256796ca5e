package client

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/stepkeep/stepkeep/client/internal/transport"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/blob"
)

// Every call to the sidecar goes through this file. Package transport sends and resends the
// calls. The functions here make its refusals match this package's sentinel errors.

const (
	// maxInline is the largest value that goes on the shared stream. A larger one would hold up other calls.
	maxInline = 512 << 10
	// pollDelay is the pause before the SDK asks again about an obstacle that will pass, such as a restore.
	pollDelay = 50 * time.Millisecond
	// shutdownGrace is how long the sidecar gets to take finished work once the caller's context is done.
	shutdownGrace = 5 * time.Second
)

// connect waits until the client has a stream to the sidecar.
func (c *Client) connect(ctx context.Context) error {
	return checked(c.transport.Connect(ctx))
}

// call sends a call on the shared stream until the sidecar answers it.
func (c *Client) call(ctx context.Context, call *pb.Call) (*pb.Reply, error) {
	reply, _, err := c.timedCall(ctx, call)
	return reply, err
}

// timedCall is call, and also returns when the call was last sent.
func (c *Client) timedCall(ctx context.Context, call *pb.Call) (*pb.Reply, time.Time, error) {
	reply, sent, err := c.transport.Call(ctx, call)
	return reply, sent, checked(err)
}

// unary sends a call that the shared stream does not carry, until the sidecar answers it.
func unary[Req proto.Message, Resp any](ctx context.Context, c *Client, method transport.Method[Req, Resp], req Req) (Resp, error) {
	resp, err := transport.Unary(ctx, c.transport, method, req)
	return resp, checked(err)
}

// resend calls try until the sidecar has answered the call that it makes.
func (c *Client) resend(ctx context.Context, try func(context.Context) error) error {
	return checked(c.transport.Resend(ctx, try))
}

// transfer is resend for the upload or download of a large value.
func (c *Client) transfer(ctx context.Context, try func(context.Context) error) error {
	return checked(c.transport.Transfer(ctx, try))
}

// send returns v in the form that a message carries. It uploads v first if v is large.
func (c *Client) send(ctx context.Context, workflowID string, v value) (*pb.Value, error) {
	if len(v.bytes) <= maxInline {
		if v.json {
			return &pb.Value{Kind: &pb.Value_Json{Json: string(v.bytes)}}, nil
		}
		return &pb.Value{Kind: &pb.Value_Data{Data: v.bytes}}, nil
	}
	var stored *pb.Value
	err := c.transfer(ctx, func(ctx context.Context) (err error) {
		stored, err = blob.Write(ctx, c.agent, workflowID, v.bytes, v.json, grpc.WaitForReady(true))
		return err
	})
	return stored, err
}

// fetch is the inverse of send. It downloads v if v is large.
func (c *Client) fetch(ctx context.Context, workflowID string, v *pb.Value) (value, error) {
	if document, ok := v.GetKind().(*pb.Value_Json); ok {
		return value{bytes: []byte(document.Json), json: true}, nil
	}
	ref := v.GetBlob()
	if ref == nil {
		return value{bytes: v.GetData()}, nil
	}
	var data []byte
	err := c.transfer(ctx, func(ctx context.Context) (err error) {
		data, err = blob.Read(ctx, c.agent, workflowID, ref, grpc.WaitForReady(true))
		return err
	})
	if err != nil {
		return value{}, err
	}
	sum := sha256.Sum256(data)
	if !bytes.Equal(sum[:], ref.GetSha256()) {
		return value{}, fmt.Errorf("%w: a value of workflow %q arrived with another digest", ErrDamaged, workflowID)
	}
	return value{bytes: data, json: ref.GetJson()}, nil
}

// withGrace makes a call whose outcome matters even if ctx is done, such as the report of
// finished work. If ctx is done before the call succeeds, the call is sent once more. It then
// has shutdownGrace, plus the time that a value of size bytes may take.
func withGrace[R any](ctx context.Context, size int, try func(context.Context) (R, error)) (R, error) {
	if ctx.Err() == nil {
		reply, err := try(ctx)
		if err == nil || ctx.Err() == nil {
			return reply, err
		}
	}
	const slowestBytesPerSecond = 10 << 20
	grace := shutdownGrace + time.Duration(size/slowestBytesPerSecond)*time.Second
	graceCtx, cancel := context.WithTimeoutCause(context.WithoutCancel(ctx), grace, ctx.Err())
	defer cancel()
	return try(graceCtx)
}

// sleep waits for d. If ctx is done first, it returns the cause.
func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

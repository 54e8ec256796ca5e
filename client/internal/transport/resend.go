package transport

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
)

const (
	// resendDelay is the pause before a call that the sidecar could not take is sent again.
	resendDelay = 50 * time.Millisecond
	// reminderDelay is the least time between two log lines about resending, however many calls wait.
	reminderDelay = 10 * time.Second
	// maxTransfers is how many large values a connection moves at once.
	maxTransfers = 4
)

// Call sends a call on the shared stream, and resends it until the sidecar answers or ctx is
// done. It sets the call's ID. It also returns when the call was last sent.
func (c *Conn) Call(ctx context.Context, call *pb.Call) (_ *pb.Reply, sent time.Time, _ error) {
	call.Id = c.lastCallID.Add(1)
	for {
		stream, err := c.awaitStream(ctx)
		if err != nil {
			return nil, sent, err
		}
		sent = time.Now()
		reply, err := stream.exchange(ctx, call)
		if err != nil {
			return nil, sent, err
		}
		if reply == nil { // The stream broke.
			continue
		}
		refused := reply.GetRefusal()
		if refused == nil {
			return reply, sent, nil
		}
		if refused.GetReason() != pb.Reason_REASON_UNAVAILABLE {
			return nil, sent, refusal.FromProto(refused)
		}
		c.logWaiting(refused.GetMessage())
		if err := sleep(ctx, resendDelay); err != nil {
			return nil, sent, err
		}
	}
}

// A Method is a unary method of a generated client.
type Method[Req, Resp any] = func(context.Context, Req, ...grpc.CallOption) (Resp, error)

// Unary makes a call that the shared stream does not carry, and resends it as [Conn.Resend] does.
func Unary[Req proto.Message, Resp any](ctx context.Context, c *Conn, method Method[Req, Resp], req Req) (resp Resp, err error) {
	err = c.Resend(ctx, func(ctx context.Context) (err error) {
		resp, err = method(ctx, req, grpc.WaitForReady(true))
		if status.Code(err) != codes.Internal {
			return err
		}
		// gRPC also gives this code for a request that it cannot encode, which no resend would mend.
		if _, unencodable := proto.Marshal(req); unencodable != nil {
			return refusal.New(pb.Reason_REASON_INVALID, "%v", unencodable)
		}
		return err
	})
	return resp, err
}

// Transfer is [Conn.Resend] for the upload or download of a large value. Only a few run at once.
func (c *Conn) Transfer(ctx context.Context, try func(context.Context) error) error {
	if err := c.transfers.Acquire(ctx, 1); err != nil {
		return context.Cause(ctx)
	}
	defer c.transfers.Release(1)
	return c.Resend(ctx, try)
}

// Resend calls try, which makes a call on [Conn.GRPC], until the sidecar has answered it or ctx is done.
func (c *Conn) Resend(ctx context.Context, try func(context.Context) error) error {
	if err := c.Connect(ctx); err != nil {
		return err
	}
	for {
		err := try(ctx)
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case c.isClosed():
			return ErrClosed
		}
		if !isTemporary(err) {
			if refused := refusal.FromStatus(err); refused != nil {
				return refused
			}
			return err
		}
		c.logWaiting(status.Convert(err).Message())
		if err := sleep(ctx, 4*resendDelay); err != nil {
			return err
		}
	}
}

// isTemporary reports whether a call that failed with err should be sent again.
func isTemporary(err error) bool {
	if refused := refusal.FromStatus(err); refused != nil {
		// A full disk is waited out too, since the value may be the only record of an effect.
		return refused.Reason == pb.Reason_REASON_UNAVAILABLE || refused.Reason == pb.Reason_REASON_NO_SPACE
	}
	s, isStatus := status.FromError(err)
	if !isStatus {
		return false
	}
	// A proxy that resets a stream, or a sidecar that dies during a call, can show as any of these.
	switch s.Code() {
	case codes.Unavailable, codes.Canceled, codes.Internal, codes.Unknown, codes.DeadlineExceeded, codes.Aborted:
		return true
	}
	return false
}

// logWaiting logs that a call must be resent, unless that was logged lately for any call.
func (c *Conn) logWaiting(reason string) {
	c.mu.Lock()
	due := time.Since(c.lastReminder) >= reminderDelay
	if due {
		c.lastReminder = time.Now()
	}
	c.mu.Unlock()
	if due {
		c.config.Log.Warn("waiting for the Stepkeep sidecar", "addr", c.addr, "reason", reason)
	}
}

package remote

import (
	"context"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/stepkeep/stepkeep/client"
)

// A failFastConn does not keep a person waiting, as an agent's connection would:
// it fails at once if there is no sidecar, and after the timeout if one is stuck.
type failFastConn struct {
	conn      grpc.ClientConnInterface
	timeout   time.Duration
	FailsOver bool
}

// WithTimeout applies the timeout, if there is one.
func (p failFastConn) WithTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	if p.timeout > 0 {
		return context.WithTimeout(ctx, p.timeout)
	}
	return context.WithCancel(ctx)
}

func (p failFastConn) Invoke(ctx context.Context, method string, request, reply any, opts ...grpc.CallOption) error {
	ctx, cancel := p.WithTimeout(ctx)
	defer cancel()
	return p.Resend(ctx, func() error {
		return p.conn.Invoke(ctx, method, request, reply, append(opts, grpc.WaitForReady(false))...)
	})
}

// Resend calls try, which must be safe to repeat. With several addresses it does so
// again while there is a sidecar left to try, for as long as the timeout allows.
func (p failFastConn) Resend(ctx context.Context, try func() error) error {
	err := try()
	for lost := time.Now(); p.FailsOver && status.Code(err) == codes.Unavailable && !errors.Is(err, client.ErrNoSidecar); err = try() {
		time.Sleep(ReconnectDelay)
		if ctx.Err() != nil || p.timeout > 0 && time.Since(lost) > p.timeout {
			break
		}
	}
	return err
}

// NewStream applies the timeout to a first contact, since a stream may rightly
// last, or be silent, for any length of time.
func (p failFastConn) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	if _, err := healthv1.NewHealthClient(p).Check(ctx, &healthv1.HealthCheckRequest{}); err != nil {
		return nil, err
	}
	return p.conn.NewStream(ctx, desc, method, append(opts, grpc.WaitForReady(false))...)
}

// Receive passes each message of a stream to visit, until the stream ends.
func Receive[M any](stream grpc.ServerStreamingClient[M], visit func(*M) error) error {
	for {
		m, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := visit(m); err != nil {
			return err
		}
	}
}

const ReconnectDelay = 100 * time.Millisecond

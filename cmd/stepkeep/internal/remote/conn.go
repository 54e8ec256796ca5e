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

// A failFastConn does not keep a person waiting, as an agent's connection would. A call fails
// at once if there is no sidecar, and after the timeout if the sidecar is stuck.
type failFastConn struct {
	conn    grpc.ClientConnInterface
	timeout time.Duration
	// FailsOver says that there are several addresses, so a call may be sent more than once.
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

// Resend calls try, which must be safe to repeat. With several addresses it calls try again
// after a lost connection, while there is a sidecar left to try and the timeout allows.
func (p failFastConn) Resend(ctx context.Context, try func() error) error {
	err := try()
	firstFailure := time.Now()
	for p.canFailOver(err) {
		time.Sleep(ReconnectDelay)
		timedOut := p.timeout > 0 && time.Since(firstFailure) > p.timeout
		if timedOut || ctx.Err() != nil {
			break
		}
		err = try()
	}
	return err
}

func (p failFastConn) canFailOver(err error) bool {
	return p.FailsOver && status.Code(err) == codes.Unavailable && !errors.Is(err, client.ErrNoSidecar)
}

// NewStream applies the timeout only to a health check that it makes first. The stream itself
// may rightly last, or be silent, for any length of time.
func (p failFastConn) NewStream(
	ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption,
) (grpc.ClientStream, error) {
	health := healthv1.NewHealthClient(p)
	if _, err := health.Check(ctx, &healthv1.HealthCheckRequest{}); err != nil {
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
		}
		if err != nil {
			return err
		}
		if err := visit(m); err != nil {
			return err
		}
	}
}

// ReconnectDelay is the pause before a call that lost its connection is made again.
const ReconnectDelay = 100 * time.Millisecond

package transport

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stepkeep/stepkeep/internal/refusal"
)

// roundDelay is the pause after a round in which no address had a working sidecar.
const roundDelay = 250 * time.Millisecond

// An endpointRing has the addresses of a connection that has several, and remembers which to
// try next. Only the goroutine of the current stream uses it.
type endpointRing struct {
	endpoints []endpoint
	next      int
	// last is the latest connection that worked, or nil.
	last *endpointConn
	// earlyTimeouts counts the connections in a row that worked and then soon timed out.
	earlyTimeouts int
}

// silenceLimit returns for how many ping intervals a sidecar may be silent before the client
// fails over. If every sidecar connects and then soon times out, the limit doubles. The cause
// is then a slow network, on which a large value holds up the answers to pings.
func (r *endpointRing) silenceLimit() int {
	const maxDoublings = 5
	rounds := r.earlyTimeouts / len(r.endpoints)
	return minSilenceLimit << min(rounds, maxDoublings)
}

func (r *endpointRing) takeNext() endpoint {
	e := r.endpoints[r.next]
	r.next = (r.next + 1) % len(r.endpoints)
	return e
}

// A round is what came of trying each address once, with no success.
type round struct {
	failures []string
	// timedOut is set if some address was silent. Its sidecar may only be slow.
	timedOut bool
	// busy is set if some sidecar refused for a reason that may pass.
	busy bool
	// forbidden is the refusal of a sidecar that did not accept the caller's credentials.
	forbidden *refusal.Error
}

func (r *round) add(failed *endpointConn) {
	r.failures = append(r.failures, failed.Text+": "+failed.failure())
	cause := context.Cause(failed.ctx)
	refused := refusal.FromStatus(cause)
	switch {
	case errors.Is(cause, errSilent):
		r.timedOut = true
	case refused != nil && status.Code(refused) == codes.Unauthenticated:
		r.forbidden = refused
	case refused != nil:
		r.busy = true
	}
}

// findSidecar tries the addresses in turn until a sidecar works. It gives up only if the
// sidecars refuse the caller, or if none has ever answered and the time for a first contact is up.
func (c *Conn) findSidecar(ctx context.Context, stream *sharedStream) (*endpointConn, error) {
	ring := c.ring
	began := time.Now()
	// The log of a failover names the address that was left, and the reason.
	from, reason := ring.endpoints[0].Text, ""
	if ring.last != nil {
		from = ring.last.Text
		reason = ring.last.failure()
		ring.earlyTimeouts++
		if !ring.last.timedOutEarly.Load() {
			ring.earlyTimeouts = 0
		}
	}
	contacted := ring.last != nil
	logged := false
	for {
		var tried round
		for range ring.endpoints {
			conn := c.connectEndpoint(ctx, ring.takeNext(), ring.silenceLimit())
			if conn.isAlive() {
				if conn.Text != from {
					c.config.Log.Warn("moved to another Stepkeep sidecar", "addr", conn.Text, "from", from, "reason", reason)
				} else if logged {
					c.config.Log.Info("reached the Stepkeep sidecar", "addr", conn.Text)
				}
				ring.last = conn
				return conn, nil
			}
			if ctx.Err() != nil {
				return nil, ErrClosed
			}
			tried.add(conn)
			if reason == "" {
				reason = conn.failure()
			}
		}

		// Only a sidecar sends a refusal, so one that is busy is worth waiting for.
		contacted = contacted || tried.busy
		failures := strings.Join(tried.failures, "; ")
		if !tried.timedOut && !tried.busy && tried.forbidden != nil {
			stream.forbidden = tried.forbidden
			return nil, tried.forbidden
		}
		if !tried.timedOut && stream.unreachable == nil {
			stream.unreachable = unreachableError(failures)
			close(stream.allTried)
		}
		waited := time.Since(began)
		if !contacted && waited >= c.config.FirstContact {
			return nil, unreachableError(failures)
		}
		if !logged && waited >= quietWait {
			c.config.Log.Warn("waiting for the Stepkeep sidecar", "addr", c.addr, "reason", failures)
			logged = true
		}
		if sleep(ctx, roundDelay) != nil {
			return nil, ErrClosed
		}
	}
}

// An unreachableError is ErrNoSidecar, with what was wrong at each address.
type unreachableError string

func (e unreachableError) Error() string {
	return fmt.Sprintf("%v at any address (%s)", ErrNoSidecar, string(e))
}

func (e unreachableError) Unwrap() error { return ErrNoSidecar }

func (e unreachableError) GRPCStatus() *status.Status {
	return status.New(codes.Unavailable, e.Error())
}

// A failoverConn is the gRPC connection of a client with several addresses. It sends each
// call to the sidecar that has the shared stream.
type failoverConn struct{ c *Conn }

func (f failoverConn) Invoke(ctx context.Context, method string, request, reply any, opts ...grpc.CallOption) error {
	via, err := f.current(ctx, waitsForReady(opts))
	if err != nil {
		return err
	}
	err = via.conn.Invoke(ctx, method, request, reply, opts...)
	return via.explainLoss(ctx, err)
}

func (f failoverConn) NewStream(
	ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption,
) (grpc.ClientStream, error) {
	via, err := f.current(ctx, waitsForReady(opts))
	if err != nil {
		return nil, err
	}
	stream, err := via.conn.NewStream(ctx, desc, method, opts...)
	if err != nil {
		return nil, via.explainLoss(ctx, err)
	}
	return failoverStream{ClientStream: stream, ctx: ctx, via: via}, nil
}

func waitsForReady(opts []grpc.CallOption) bool {
	wait := false
	for _, opt := range opts {
		if o, ok := opt.(grpc.FailFastCallOption); ok {
			wait = !o.FailFast
		}
	}
	return wait
}

// current waits for a working sidecar. Like gRPC, it gives up once every address has failed
// outright, unless the call has the option WaitForReady.
func (f failoverConn) current(ctx context.Context, waitForReady bool) (*endpointConn, error) {
	for {
		stream, err := f.c.currentStream()
		if err != nil {
			return nil, status.Error(codes.Canceled, err.Error())
		}
		allTried := stream.allTried
		if waitForReady {
			allTried = nil
		}
		select {
		case <-stream.ready:
		case <-allTried:
		case <-ctx.Done():
			return nil, status.FromContextError(ctx.Err()).Err()
		}
		switch {
		case !stream.isReady():
			return nil, stream.unreachable
		case stream.forbidden != nil:
			return nil, stream.forbidden
		case stream.err == nil && stream.via.isAlive():
			return stream.via, nil
		case errors.Is(stream.err, ErrNoSidecar) && !waitForReady:
			return nil, stream.err
		}
		_ = sleep(ctx, resendDelay) // This stream is over, and another will take its place.
	}
}

// A failoverStream is a stream of a failoverConn.
type failoverStream struct {
	grpc.ClientStream
	ctx context.Context
	via *endpointConn
}

func (s failoverStream) RecvMsg(m any) error {
	err := s.ClientStream.RecvMsg(m)
	return s.via.explainLoss(s.ctx, err)
}

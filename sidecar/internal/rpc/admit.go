package rpc

import (
	"context"
	"net"
	"strings"
	"sync"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
)

// What a sidecar has open at once, over all its callers.
const (
	maxConnections = 4096
	maxAttached    = 4096
	maxWatchers    = 10_000 // other streams, and unary calls that wait
	maxRequests    = 4096   // other unary calls
)

// A quota refuses what is over it, so that a caller hears why and can try again.
type quota struct {
	*semaphore.Weighted
	full error
}

func newQuota(what string, most int64) quota {
	return quota{semaphore.NewWeighted(most), refusal.New(pb.Reason_REASON_UNAVAILABLE, "the sidecar is at its limit of %d %s; send the call again", most, what)}
}

// enter lets an RPC in, if its caller may make it and there is room. It returns the
// RPC's context. One that lasts is ended if its token is revoked.
func (s *Server) enter(ctx context.Context, fullMethod string, lasts bool) (_ context.Context, leave func(), _ error) {
	q := s.requests
	if fullMethod == pb.AgentService_Attach_FullMethodName {
		q = s.attached
	} else if lasts {
		q = s.watchers
	}
	if strings.HasPrefix(fullMethod, healthService) {
		return ctx, func() {}, nil
	}
	if lasts { // so that no revocation falls between the check and the entry in visits
		s.mu.Lock()
		defer s.mu.Unlock()
	}
	v, err := s.authenticate(ctx, fullMethod)
	if err != nil {
		return nil, nil, err
	} else if !q.TryAcquire(1) {
		return nil, nil, q.full
	}
	if ctx = context.WithValue(ctx, visitKey{}, v); !lasts {
		return ctx, func() { q.Release(1) }, nil
	}
	ctx, s.visits[v] = context.WithCancelCause(ctx)
	return ctx, func() {
		q.Release(1)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.visits[v](nil)
		delete(s.visits, v)
	}, nil
}

func (s *Server) admitUnary(ctx context.Context, req any, info *grpc.UnaryServerInfo, serve grpc.UnaryHandler) (any, error) {
	ctx, leave, err := s.enter(ctx, info.FullMethod, strings.Contains(info.FullMethod, "/Await"))
	if err != nil {
		return nil, err
	}
	defer leave()
	resp, err := serve(ctx, req)
	return resp, orRevoked(ctx, err)
}

func (s *Server) admitStream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, serve grpc.StreamHandler) error {
	ctx, leave, err := s.enter(stream.Context(), info.FullMethod, true)
	if err != nil {
		return err
	}
	defer leave()
	return orRevoked(ctx, serve(service, admitted{stream, ctx}))
}

func orRevoked(ctx context.Context, err error) error {
	if err != nil && context.Cause(ctx) == errUnknownToken { //nolint:errorlint // it is that very value
		return errUnknownToken
	}
	return err
}

type admitted struct {
	grpc.ServerStream
	ctx context.Context
}

func (a admitted) Context() context.Context { return a.ctx }

// A boundedListener closes a connection that is over the limit, which its client
// takes for a sidecar that is away.
type boundedListener struct {
	net.Listener
	room *semaphore.Weighted
}

func (l boundedListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		} else if l.room.TryAcquire(1) {
			return boundedConn{conn, sync.OnceFunc(func() { l.room.Release(1) })}, nil
		}
		_ = conn.Close()
	}
}

type boundedConn struct {
	net.Conn
	release func()
}

func (c boundedConn) Close() error {
	defer c.release()
	return c.Conn.Close()
}

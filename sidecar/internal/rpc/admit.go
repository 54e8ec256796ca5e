package rpc

import (
	"context"
	"errors"
	"path"
	"strings"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/address"
	"github.com/stepkeep/stepkeep/internal/refusal"
)

// What a sidecar has open at once, over all its callers.
const (
	maxConnections = 4096
	maxAttached    = 4096
	maxWatchers    = 10_000 // These are other streams, and unary calls that wait.
	maxRequests    = 4096   // These are other unary calls.
)

// A quota refuses what is over it, so that a caller hears why and can try again.
type quota struct {
	*semaphore.Weighted
	full error
}

func newQuota(what string, most int64) quota {
	return quota{semaphore.NewWeighted(most), refusal.New(pb.Reason_REASON_UNAVAILABLE,
		"the sidecar is at its limit of %d %s; send the call again", most, what)}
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
	// A probe has no token, and must not fail because of load.
	if fullMethod == grpc_health_v1.Health_Check_FullMethodName {
		return context.WithValue(ctx, principalKey{}, &principal{}), func() {}, nil
	}
	if originOf(ctx).surplus {
		return nil, nil, s.connections.full
	}
	if err := s.checkStore(ctx); err != nil {
		return nil, nil, s.turnAway(err)
	}
	who, err := s.authenticate(ctx, fullMethod)
	if err != nil {
		return nil, nil, s.turnAway(err)
	}
	if !q.TryAcquire(1) {
		return nil, nil, q.full
	}
	ctx = context.WithValue(ctx, principalKey{}, who)
	if !lasts {
		return ctx, func() { q.Release(1) }, nil
	}
	ctx, end := context.WithCancelCause(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	if !who.isAmong(*s.tokens.Load()) { // It was revoked since the check above.
		q.Release(1)
		end(nil)
		return nil, nil, s.turnAway(errUnknownToken)
	}
	s.lasting[who] = end
	return ctx, func() {
		q.Release(1)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.lasting[who](nil)
		delete(s.lasting, who)
	}, nil
}

// checkStore refuses a client that has met, or is pinned to, another store.
func (s *Server) checkStore(ctx context.Context) error {
	for _, wanted := range metadata.ValueFromIncomingContext(ctx, address.StoreKey) {
		if !strings.EqualFold(wanted, s.storeID) {
			return refusal.New(pb.Reason_REASON_WRONG_STORE,
				"this sidecar serves another store than the client's, %q, and would run its steps again; "+
					"serve that store, or if this one has rightly taken its place, "+
					"restart the client with STEPKEEP_STORE_ID unset or set to %s",
				wanted, s.storeID)
		}
	}
	return nil
}

func (s *Server) admitUnary(fullMethod string, serve grpc.MethodHandler) grpc.MethodHandler {
	lasts := s.methods[path.Base(fullMethod)].blocks
	return func(service any, ctx context.Context, own func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
		ctx, leave, err := s.enter(ctx, fullMethod, lasts)
		if err != nil {
			return nil, err
		}
		defer leave()
		var held *place
		defer func() { held.leave() }()
		var request any
		resp, err := serve(service, ctx, func(req any) (err error) {
			request = req
			held, err = s.receive(ctx, req, own)
			if lasts {
				held.leave()
			}
			return err
		}, nil)
		s.audit(ctx, request, err)
		return resp, orRevoked(ctx, err)
	}
}

func (s *Server) admitStream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, serve grpc.StreamHandler) error {
	ctx, leave, err := s.enter(stream.Context(), info.FullMethod, true)
	if err != nil {
		return err
	}
	defer leave()
	stream = &admitted{ServerStream: stream, server: s, ctx: ctx, isClientStream: info.IsClientStream}
	// Attach needs no such wrapper, since it reads in a goroutine of its own.
	if info.IsClientStream && info.FullMethod != pb.AgentService_Attach_FullMethodName {
		stream = interruptible{stream}
	}
	return orRevoked(ctx, serve(service, stream))
}

func orRevoked(ctx context.Context, err error) error {
	if errors.Is(context.Cause(ctx), errUnknownToken) {
		return errUnknownToken
	}
	return err
}

// An admitted stream sends nothing once its token is revoked.
type admitted struct {
	grpc.ServerStream
	server         *Server
	ctx            context.Context
	isClientStream bool
	// release gives up the place of the last message, which has been served once the next is asked for.
	release func()
}

func (a *admitted) Context() context.Context { return a.ctx }

func (a *admitted) RecvMsg(m any) error {
	if a.release != nil {
		a.release()
	}
	held, err := a.server.receive(a.ctx, m, a.ServerStream.RecvMsg)
	if held == nil { // A small message takes no place.
		a.release = nil
		return err
	}
	stop := context.AfterFunc(a.ctx, held.leave)
	a.release = func() {
		stop()
		held.leave()
	}
	if !a.isClientStream {
		a.release()
	}
	return err
}

func (a *admitted) SendMsg(m any) error {
	if err := a.ctx.Err(); err != nil {
		return toStatus(err)
	}
	return a.ServerStream.SendMsg(m)
}

// An interruptible stream does not wait for a silent peer once its token is revoked.
type interruptible struct{ grpc.ServerStream }

func (i interruptible) RecvMsg(m any) error {
	received := make(chan error, 1)
	go func() { received <- i.ServerStream.RecvMsg(m) }() // It ends with the RPC at the latest.
	select {
	case err := <-received:
		return err
	case <-i.Context().Done():
		return toStatus(i.Context().Err())
	}
}
